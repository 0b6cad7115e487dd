"""Named arrays that hold one episode or many, as NumPy, zarr and flat HDF5 files do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error, warn
from .. import fields
from ..bookkeeping import SAMPLE_ROWS, Keys, flags_among, judge
from ..layout import Table
from .tables import runs

_BLOCK_ROWS = 1 << 16
# The most values that one frame of a robot's action may have, and the most rows of them.
_MOST_VALUES, _MOST_PARTS = 256, 32


def widths(arrays: Mapping[str, Any], is_episode: bool = False) -> dict[str, int]:
    """The arrays that are (frames, ...) or (episodes, frames, columns), and their frames' sizes."""
    first = 1 if is_episode or _frames_come_first(arrays) else 2
    shapes = {key: a.shape for key, a in arrays.items() if a.shape and a.dtype.kind in "fiub"}
    return {
        name: shape[1] if len(shape) == 2 else math.prod(shape[first:])
        for name, shape in shapes.items()
        if len(shape) < 3
        or (len(shape) == 3 and (first == 2 or math.prod(shape[1:]) <= _MOST_VALUES))
    }


def unfit(place: object, arrays: Mapping[str, Any], widths: Mapping[str, int]) -> dict[str, str]:
    """As for `Layout`."""
    return {
        name: f"numbers of shape {tuple(array.shape)} in {place}"
        for name, array in arrays.items()
        if name not in widths and fields.is_action(name) and len(array.shape or ()) > 2
    }


def rate(arrays: Mapping[str, Any]) -> float | None:
    """From a clock among them."""
    times = [k for k in widths(arrays, True) if fields.is_time(k) and _is_vector(arrays[k])]
    return judge(times, {k: arrays[k][:SAMPLE_ROWS] for k in times[:1] if arrays[k].shape[0]}).fps


def flat(place: object, key: str, values: NDArray[Any]) -> NDArray[Any]:
    """Frames such as (frames, arms, joints), with each one's values side by side."""
    if values.ndim != 3:
        return values
    warn(
        f"{key!r} in {place} has {values.shape[1:]} values in each frame, which are read side by "
        "side. If its first axis counts episodes, save them with numpy.savez(path, *episodes)."
    )
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _frames_come_first(arrays: Mapping[str, Any]) -> bool:
    """Whether three axes are (frames, arms, joints), and not (episodes, frames, columns)."""
    named = [array for name, array in arrays.items() if fields.is_action(name)] or arrays.values()
    array = next((array for array in named if len(array.shape or ()) == 3), None)
    if _marker(arrays) or array is None or array.dtype.kind not in "fiub":
        return bool(_marker(arrays))
    count, parts, columns = array.shape
    if not 0 < parts < min(count, _MOST_PARTS + 1) or not 0 < parts * columns <= _MOST_VALUES:
        return False
    values = np.asarray(array[:SAMPLE_ROWS], np.float64)
    if parts < 4:  # Two or three frames are no episode.
        return True
    # Motion is smooth in time. Scripted episodes may be all alike, but then are smooth within too.
    down, across, bends = (
        np.abs(np.diff(values, order, axis)).mean() for order, axis in ((1, 0), (1, 1), (2, 1))
    )
    return bool(2 * down < across and (parts < 8 or 2 * bends > across))


def episodes(
    place: object, arrays: Mapping[str, Any], keys: Sequence[str]
) -> Iterator[tuple[str, Table]]:
    """`arrays` need only have `shape`, `dtype` and slices along their first axis."""
    shapes, by_frame = {key: tuple(arrays[key].shape) for key in keys}, _frames_come_first(arrays)
    if len({(shape[0], by_frame or len(shape) == 3) for shape in shapes.values()}) > 1:
        raise ActionCodec2Error(
            f"The arrays in {place} have unequal numbers of frames: {shapes}. "
            "Choose fields that have a row for each frame."
        )
    shape = shapes[keys[0]]
    if not shape[0]:
        yield "episode_0", {}
    elif len(shape) == 3 and not by_frame:
        step = max(1, _BLOCK_ROWS // max(1, shape[1]))
        for first in range(0, shape[0], step):
            block = {key: arrays[key][first : first + step] for key in keys}
            for index in range(min(step, shape[0] - first)):
                yield f"episode_{first + index}", {key: block[key][index] for key in keys}
    else:
        yield from _cut(place, arrays, keys, _ends(place, arrays, shape[0]))


def _cut(
    place: object, arrays: Mapping[str, Any], keys: Sequence[str], ends: list[int]
) -> Iterator[tuple[str, Table]]:
    # Blocks of whole episodes, since a compressed chunk is dear to read once for each of them.
    block: Table = {}
    first = last = 0
    for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > last:
            reach = int(np.searchsorted(ends[index : index + 4096], start + _BLOCK_ROWS))
            first, last = start, ends[index + max(reach, 1) - 1]
            block = {key: flat(place, key, arrays[key][first:last]) for key in keys}
        yield f"episode_{index}", {key: block[key][start - first : end - first] for key in block}


def _marker(arrays: Mapping[str, Any]) -> str | None:
    """The array that says where episodes end."""
    lists = [name for name, array in arrays.items() if _is_vector(array)]
    for name in ("episode_ends", "episode_lengths", "episode_starts"):
        if name in lists:
            return name
    lists = [name for name in lists if arrays[name].shape[0] != 1]  # One value is a file's note.
    return fields.find(fields.EPISODE, lists) or next(iter(flags_among(lists)), None)


def _is_vector(array: Any) -> bool:
    return bool(array.shape) and tuple(array.shape[1:]) in ((), (1,))


def _ends(place: object, arrays: Mapping[str, Any], frames: int) -> list[int]:
    name = _marker(arrays)
    if name is None:
        return [frames]
    values = np.asarray(arrays[name][:]).reshape(-1)
    if name == "episode_ends":
        ends = values
    elif name == "episode_lengths":
        ends = np.cumsum(values)
    elif name == "episode_starts":
        is_flags = len(values) == frames and values.max() <= 1
        starts = np.flatnonzero(values) if is_flags else values
        ends = np.append(starts[starts != 0], frames)
    elif len(values) != frames:
        ends = np.array([len(values)])
    else:
        if not fields.find(fields.EPISODE, [name]):
            flags = flags_among(k for k, a in arrays.items() if _is_vector(a) and a.shape[0] != 1)
            values = next(Keys(flags=flags).labelled([{key: arrays[key][:] for key in flags}]))[0]
        ends = np.array([rows.stop for _, rows in runs(values)])
        if len(ends) != len(np.unique(values)):
            raise ActionCodec2Error(
                f"The episodes in {place} are mixed: a value of {name!r} comes back after "
                "another. Keep each episode's frames together."
            )
    last = ends[-1] if len(ends) else 0
    if last != frames or (ends % 1).any() or (np.diff(ends.astype(np.int64), prepend=0) < 0).any():
        raise ActionCodec2Error(
            f"{name!r} in {place} does not divide its {frames} frames into episodes: the ends must "
            f"be whole numbers that rise to {frames}, and the last is {last}. Write it again."
        )
    return [int(end) for end in ends]
