"""Named arrays that hold one episode or many, as NumPy, zarr and HDF5 files do.

An array need only have `shape`, `dtype` and slices along its first axis.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ...arrays import Flags
from ...errors import ActionCodec2Error
from .. import clocks, fields
from ..division import Division, Table
from ..fields import EXACT
from ..layout import SAMPLE_ROWS, Layout, ShardPlan
from ..text import frame_rate, natural_order
from .tables import runs

Arrays = Mapping[str, Any]
_BLOCK_ROWS = 1 << 16
# The most values that one frame of a robot's action may have, and the most rows of them.
_MOST_VALUES, _MOST_PARTS = 256, 32
_LISTS = ("episode_ends", "episode_lengths", "episode_starts")
_LENGTHS = re.compile(r"len|lens|lengths?|sizes?|steps|frames")
_BOUNDS = re.compile(r"lens?|lengths?|ends?|starts?|splits?|offsets?|bound\w*")
_MASK = re.compile(r"masks?|pad\w*|valid")
_NUMBER = re.compile(r"(?:episode|ep|demo|traj|trajectory|rollout|trial|run)[_-]?\d+|\d+\)?$|^\d+")
_AXES = (
    " (if each frame has a chunk, save the first action of each; if the second axis counts arms, "
    "reshape it to (frames, columns); if an axis counts episodes, save each as an array of its own)"
)


def describe(arrays: Arrays, shard: ShardPlan, is_episode: bool = False) -> Layout:
    """`is_episode` says that these are the arrays of the first of the file's episodes."""
    layout, place, rate = Layout({}, [shard]), shard.files[0], arrays.get("fps")
    if rate is not None and math.prod(rate.shape) == 1:
        layout.fps = frame_rate(np.asarray(rate[...]).item())
    if not is_episode and (groups := _numbered(arrays)):
        arrays, is_episode = max(groups.values(), key=len), True
    main, axis = _main(arrays), _first_axis(place, arrays, is_episode)
    for name, array in arrays.items():
        size = math.prod((shape := tuple(array.shape or ()))[1:])
        is_small = len(shape) < 2 or shape[0] < 3 or fields.has(fields.SETTING, name)
        if is_small and 2 * sum(shape[:1]) <= main.shape[0] and not fields.is_a(name, EXACT):
            continue  # It has no value for each frame, so it is a note.
        if array.dtype.kind not in "fiub":
            layout.unfit[name] = f"text or pickled objects, which are never loaded, in {place}"
        elif axis == "episodes" and (len(shape) == 3 or shape == tuple(main.shape[:2])):
            layout.fields[name] = math.prod(shape[2:])
        elif len(shape) in (1, 2) or (len(shape) == 3 and axis and size <= _MOST_VALUES):
            layout.fields[name] = size
            if size == 1 and not layout.fps and fields.is_a(name, fields.TIME, fields.DOUBTFUL):
                head = np.ravel(array[:SAMPLE_ROWS])
                layout.fps = clocks.rate_of(name, head, np.zeros(len(head)))
        else:
            layout.unfit[name] = f"numbers of shape {shape} in {place}{_AXES}"
    if not is_episode and axis == "frames" and not _ends(place, arrays, main.shape[0]):
        layout.division = Division(is_divided=False)
    return layout


def _main(arrays: Arrays) -> Any:
    """The array that is likeliest to be the action, which says what the axes are."""

    def rank(key: str) -> tuple[bool, ...]:
        is_named = fields.is_action(key) and not fields.has(fields.SETTING, key)
        return (
            fields.is_a(key, EXACT),
            arrays[key].shape[0] > 2 or len(arrays[key].shape) > 2,  # Two rows are bounds.
            is_named,
            not fields.is_seen(key),
            arrays[key].shape[1:] != (),
        )

    names = [k for k, a in arrays.items() if 0 < len(a.shape or ()) < 4 and a.dtype.kind in "fiub"]
    return arrays[max(names, key=rank)] if names else np.zeros(0)


def _first_axis(place: object, arrays: Arrays, is_episode: bool) -> str | None:
    """What the first of three axes counts: "frames" of two arms, "episodes", or None if unclear."""
    if len((main := _main(arrays)).shape) < 3 or main.shape[1] == 1:
        return "frames"
    count, parts, columns = main.shape
    is_framed = is_episode or (_lengths(arrays, main) is None and _ends(place, arrays, count))
    is_few = 1 < parts <= min(count - 1, _MOST_PARTS)
    if not parts * columns or (not is_few and (is_framed or count < 20)):
        return None if is_framed else "episodes"
    values = np.asarray(main[:SAMPLE_ROWS, :_MOST_PARTS], np.float64)
    # Motion is smooth in time. Scripted episodes may be all alike, but then are smooth within too.
    down, across = (np.abs(np.diff(values, axis=axis)).mean() for axis in (0, 1))
    is_rough = parts < 8 or 2 * np.abs(np.diff(values, 2, 1)).mean() > across
    runs_down = 2 * down < across and is_rough
    if not is_few:  # Simulators that run side by side save (frames, episodes, columns).
        return None if runs_down and np.abs(np.diff(values, 2, 0)).mean() < down else "episodes"
    has_twin = any(array.shape == (count, parts * columns) for array in arrays.values())
    overlaps = np.array_equal(values[1:, 0], values[:-1, 1])
    if (has_twin and not overlaps) or (runs_down and (parts == 2 or columns == 1)):
        return "frames"
    return None if is_framed or runs_down or parts < 4 else "episodes"


def _numbered(arrays: Arrays) -> dict[str, dict[str, Any]]:
    """Episodes that the arrays' names number, as arr_0 does, or actions_3 beside states_3."""
    groups: dict[str, dict[str, Any]] = {}
    names = [k for k in sorted(arrays, key=natural_order) if arrays[k].shape and k != "fps"]
    for name in names:
        number = re.sub(r"\D", "", "".join(_NUMBER.findall(name)[:1]))
        stem = re.sub(r"^[\W_]+|[\W_]+$", "", _NUMBER.sub("", name, 1))
        groups.setdefault(number, {})[stem or "action"] = arrays[name]
    stems = {stem for number, group in groups.items() if number for stem in group}
    # The first may lack its number, as in actions, actions_1 and "actions (2)".
    shared = {} if stems & {*groups.get("", ())} else groups.pop("", {})
    shapes = {_main(group).shape for group in groups.values()}
    is_episodes = {len(shape) for shape in shapes} == {2} or len(shapes) > 1
    # Beside an array that has as many frames, the numbered ones are cameras or arms.
    frames = max(shapes, default=(0,))[0]
    if not is_episodes or any(
        a.shape[0] >= frames or fields.is_a(k, EXACT) or k in _LISTS for k, a in shared.items()
    ):
        return {}
    if len(stems) == 1 and len(groups) == len(names):
        return {name: {"action": arrays[name]} for name in names}
    return {f"episode_{number or 0}": group for number, group in groups.items()}


def grouped(
    place: object, groups: Mapping[str, Arrays], keys: Sequence[str]
) -> Iterator[tuple[str, Table]]:
    """The episodes of a file that keeps the arrays of each apart."""
    for name, group in groups.items():
        if len(group) and (missing := [key for key in keys if key not in group]):
            raise ActionCodec2Error(
                f"{name} in {place} has no {missing[0]!r}, which other episodes have. "
                "Repair or remove that episode."
            )
        yield name, {key: _flat(group[key][:]) for key in keys if key in group}


def _flat(values: Any) -> Any:
    return values.reshape(len(values), math.prod(values.shape[1:])) if values.ndim == 3 else values


def episodes(place: object, arrays: Arrays, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    """Each one's label and rows."""
    if groups := _numbered(arrays):
        yield from grouped(place, groups, keys)
        return
    shapes = {key: tuple(arrays[key].shape) for key in keys}
    is_stack, count = _first_axis(place, arrays, False) == "episodes", shapes[keys[0]][0]
    if not is_stack and not (ends := _ends(place, arrays, count)):
        yield "episode_0", {key: _flat(arrays[key][:]) for key in keys}
    elif len({shape[: 1 + is_stack] for shape in shapes.values()}) > 1:
        raise ActionCodec2Error(
            f"The arrays in {place} have unequal numbers of frames: {shapes}. "
            "Choose fields that have a row for each frame."
        )
    elif is_stack:
        yield from _unstacked(arrays, keys)
    else:
        # Blocks of whole episodes, since a compressed chunk is dear to read once for each of them.
        first = last = 0
        for index, (start, end) in enumerate(pairwise([0, *ends])):
            if end > last or not index:
                first, last = start, max(end, start + _BLOCK_ROWS)
                block = {key: _flat(arrays[key][first:last]) for key in keys}
            yield f"episode_{index}", {key: block[key][start - first : end - first] for key in keys}


def _unstacked(arrays: Arrays, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    """The episodes of (episodes, frames, columns), without their padding."""
    main = _main(arrays)
    (count, frames), lengths = main.shape[:2], _lengths(arrays, main)
    masks = [a for k, a in arrays.items() if a.shape == (count, frames) and fields.has(_MASK, k)]
    for first in range(0, count, step := max(1, _BLOCK_ROWS // max(1, frames))):
        rows = slice(first, first + step)
        if lengths is not None:
            kept = np.arange(frames) < lengths[rows, None]
        elif masks:
            mask = masks[0][rows] > 0  # An episode that fills its row shows which value is real.
            kept = mask == mask[(mask == mask[:, :1]).all(axis=1).argmax(), 0]
        else:
            kept = ~_padding(main[rows])
        block = {key: arrays[key][rows] for key in keys}
        for index, own in enumerate(kept):
            yield f"episode_{first + index}", {key: block[key][index][own] for key in keys}


def _lengths(arrays: Arrays, main: Any) -> Any:
    """Those of a stack's episodes, if an array's name says so or they stand still after them."""
    for name, array in arrays.items():
        is_listed = array.shape in (main.shape[:1], (main.shape[0], 1))
        lengths = np.ravel(array[:]) if is_listed and array.dtype.kind in "fiu" else np.zeros(0)
        if len(lengths) and not (lengths % 1).any() and lengths.max() <= main.shape[1]:
            if fields.has(_LENGTHS, name):
                return lengths
            tails = [own[int(n) :] for own, n in zip(main[:_MOST_PARTS], lengths, strict=False)]
            is_padded = all((tail == tail[:1]).all() for tail in tails)
            if is_padded and lengths.min() > 1 and max(map(len, tails)) > 1:
                return lengths
    return None


def _padding(block: Any) -> Flags:
    """The last frames (episodes, frames) that only one number fills, or none.

    A rest at zero is no padding. It comes inside episodes too, or the motion slows down into it.
    """

    def tails(flags: Flags) -> Flags:
        return np.logical_and.accumulate(flags[:, ::-1], axis=1)[:, ::-1]

    filled = (block[:, -2:] == block[:, -1:, :1]).all(axis=(1, 2)) | ~block[:, -1].any(axis=1)
    if not block.size or not filled.any() or np.isnan(block).any():
        return tails(np.isnan(block).all(axis=2))
    blank = (block == (fill := np.median(block[filled, -1, 0]))).all(axis=2)
    tail = tails(blank)
    entries = tail[:, 1:] & ~tail[:, :-1]
    if not entries.any() or (blank & ~tail)[:, 1:].any():
        return tail & False
    sizes = np.abs(block - fill).max(axis=2)
    return tail & bool(np.median(sizes[:, :-1][entries]) > np.median(sizes[~tail]) / 4)


def _ends(place: object, arrays: Arrays, frames: int) -> list[int]:
    """From a list of the episodes, if its values bear its name out, or from each frame's label."""
    sizes = {k: a.shape[0] for k, a in arrays.items() if a.shape and a.shape[1:] in ((), (1,))}
    lists = [name for name in _LISTS if sizes.get(name, frames) < frames]
    hinted = [k for k in sizes if 1 < sizes[k] < frames / 2 and fields.has(_BOUNDS, k)]
    for name in lists or [key for key in hinted if arrays[key].dtype.kind in "fiu"]:
        values = np.ravel(arrays[name][:])
        readings = values, np.cumsum(values), np.append(values[values != 0], frames)
        for kind, ends in zip(_LISTS, readings, strict=True):
            rises = not (ends % 1).any() and (np.diff(ends.astype(int), prepend=0) >= 0).all()
            is_meant = kind == name if lists else ("start" in kind) == ("start" in name)
            if is_meant and rises and ends[-1:].tolist() == [frames]:
                return [int(end) for end in ends if end or lists]
    if key := fields.episode_among([name for name in sizes if sizes[name] == frames > 1]):
        labels = np.ravel(arrays[key][:])
        if len(found := [rows.stop for _, rows in runs(labels)]) == len(np.unique(labels)):
            return found if 1 < len(found) < frames else []
    if culprit := next(iter(lists), key):
        raise ActionCodec2Error(
            f"{culprit!r} in {place} does not divide its {frames} frames into episodes. Each one's "
            f"frames must lie together, and their ends must be whole numbers that rise to {frames}."
        )
    return []
