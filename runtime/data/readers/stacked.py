"""Named arrays that hold one episode or many, as NumPy, zarr and flat HDF5 files do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import ActionCodec2Error
from .. import fields
from ..layout import Table
from .rows import runs

_BLOCK_ROWS = 1 << 16
_END_FLAGS = ("terminals", "timeouts", "dones", "done", "is_last")


def widths(arrays: Mapping[str, Any]) -> dict[str, int]:
    """The arrays that are (frames,), (frames, columns) or (episodes, frames, columns)."""
    most = 2 if _marker(arrays) else 3
    return {
        name: array.shape[-1] if len(array.shape) > 1 else 1
        for name, array in arrays.items()
        if 1 <= len(array.shape or ()) <= most and array.dtype.kind in "fiub"
    }


def episodes(
    place: object, arrays: Mapping[str, Any], keys: Sequence[str]
) -> Iterator[tuple[str, Table]]:
    """`arrays` need only have `shape`, `dtype` and slices along their first axis."""
    shapes = {key: tuple(arrays[key].shape) for key in keys}
    if len({(shape[0], len(shape) == 3) for shape in shapes.values()}) > 1:
        raise ActionCodec2Error(
            f"The arrays in {place} have unequal numbers of frames: {shapes}. "
            "Choose fields that have a row for each frame."
        )
    shape = shapes[keys[0]]
    if not shape[0]:
        yield "episode_0", {}
    elif len(shape) == 3:
        step = max(1, _BLOCK_ROWS // max(1, shape[1]))
        for first in range(0, shape[0], step):
            block = {key: arrays[key][first : first + step] for key in keys}
            for index in range(min(step, shape[0] - first)):
                yield f"episode_{first + index}", {key: block[key][index] for key in keys}
    else:
        yield from _cut(arrays, keys, _ends(place, arrays, shape[0]))


def _cut(
    arrays: Mapping[str, Any], keys: Sequence[str], ends: list[int]
) -> Iterator[tuple[str, Table]]:
    # Blocks of whole episodes, since a compressed chunk is dear to read once for each of them.
    block: Table = {}
    first = last = 0
    for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > last:
            reach = int(np.searchsorted(ends[index : index + 4096], start + _BLOCK_ROWS))
            first, last = start, ends[index + max(reach, 1) - 1]
            block = {key: arrays[key][first:last] for key in keys}
        yield f"episode_{index}", {key: block[key][start - first : end - first] for key in block}


def _marker(arrays: Mapping[str, Any]) -> str | None:
    """The array that says where episodes end."""
    lists = [name for name, array in arrays.items() if _is_vector(array)]
    for name in ("episode_ends", "episode_lengths", "episode_starts"):
        if name in lists:
            return name
    return fields.find(fields.EPISODE, lists) or next((n for n in _END_FLAGS if n in lists), None)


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
    elif name in _END_FLAGS:
        present = [flag for flag in _END_FLAGS if flag in arrays]
        flags = np.any([np.asarray(arrays[flag][:]).reshape(-1) for flag in present], axis=0)
        # Some recorders keep the flag up from the moment of success to the episode's end.
        ends = np.append(np.flatnonzero(flags[:-1] & ~flags[1:]) + 1, frames)
    else:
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
