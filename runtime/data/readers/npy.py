"""NumPy's npy and npz files, read a block at a time and never through pickle."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ActionCodec2Error
from .. import fields
from ..discovery import files_under
from ..layout import Layout, ShardPlan, Table
from ..text import frame_rate, natural_order
from . import stacked

_MAPPED_BYTES = 1 << 26
_ONLY_FIELD = "action"


def describe(path: Path) -> Layout:
    with _opened(path) as arrays:
        has_rate = "fps" in arrays and math.prod(arrays["fps"].shape) == 1
        fps = frame_rate(arrays["fps"].whole().item()) if has_rate else stacked.rate(arrays)
        widths, is_list = stacked.widths(arrays), _is_list_of_episodes(arrays)
        for name, array in arrays.items():
            if name not in widths and (is_list or len(arrays) == 1 or fields.is_action(name)):
                array.refuse()
        if is_list:
            widths = {_ONLY_FIELD: next(iter(widths.values()))}
    files = _members(path) if path.is_dir() else [path]
    return Layout(widths, [ShardPlan("", files, partial(_read, path))], fps)


def _read(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    with _opened(path) as arrays:
        if not _is_list_of_episodes(arrays):
            yield from stacked.episodes(path, arrays, keys)
            return
        for name in sorted(set(arrays) - {"fps"}, key=natural_order):
            yield name, {_ONLY_FIELD: arrays[name][:]}


def _is_list_of_episodes(arrays: dict[str, _Stored]) -> bool:
    """As `numpy.savez(path, *episodes)` writes, or with names such as episode_0 and episode_1."""
    names = [name for name in arrays if name != "fps"]
    # The first may lack its number, as in actions, actions_1 and "actions (2)".
    stems = {re.sub(r"[\W_]*\d+\)?$", "", name) for name in names}
    is_numbered = len(stems) == 1 and stems != set(names)
    return is_numbered and any(len(arrays[name].shape) == 2 for name in names)


def _members(folder: Path) -> list[Path]:
    return [file for file in files_under(folder, ".npy") if file.parent == folder]


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Stored]]:
    with ExitStack() as stack:
        if path.suffix.lower() == ".npz" and not path.is_dir():
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            streams = {name: stack.enter_context(archive.open(name)) for name in names}
            arrays = {name[:-4]: _Stored(streams[name], f"{name} in {path}") for name in names}
        else:
            files = {f.stem: f for f in _members(path)} if path.is_dir() else {_ONLY_FIELD: path}
            arrays = {
                name: _Stored(stack.enter_context(file.open("rb")), str(file), file)
                for name, file in files.items()
            }
        yield dict(sorted(arrays.items(), key=lambda item: item[0] == "fps"))


class _Stored:
    """An array in an open npy stream, sliced along its first axis."""

    def __init__(self, stream: IO[bytes], place: str, path: Path | None = None) -> None:
        self._stream, self._place, self._path = stream, place, path
        npy: Any = np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(stream)
        self._start = stream.tell()
        self._transposed: NDArray[Any] | None = None
        if path and not self.dtype.hasobject:
            self._require(path.stat().st_size - self._start, math.prod(self.shape))

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, last, _ = rows.indices(self.shape[0])
        size = math.prod(self.shape[1:])
        is_large = (last - first) * size * self.dtype.itemsize > _MAPPED_BYTES
        if self._path and size and last and (is_large or self._is_fortran):
            return np.asarray(np.load(self._path, mmap_mode="r", allow_pickle=False)[rows])
        if self._is_fortran:
            if self._transposed is None:
                self._transposed = self.whole()
            return self._transposed[rows]
        values = self._values(first * size, (last - first) * size)
        return values.reshape(last - first, *self.shape[1:])

    def whole(self) -> NDArray[Any]:
        values = self._values(0, math.prod(self.shape))
        return values.reshape(self.shape, order="F" if self._is_fortran else "C")

    def refuse(self) -> None:
        if self.dtype.hasobject:
            raise ActionCodec2Error(
                f"{self._place} holds pickled objects, which can run code and are never loaded. "
                "Save episodes of unequal lengths with numpy.savez(path, *episodes)."
            )
        raise ActionCodec2Error(
            f"{self._place} holds {self.dtype} values of shape {self.shape}; it must hold numbers, "
            "as (frames, columns) or, with no list of episode ends, (episodes, frames, columns)."
        )

    def _values(self, first: int, count: int) -> NDArray[Any]:
        if self.dtype.hasobject:
            self.refuse()
        self._stream.seek(self._start + first * self.dtype.itemsize)
        data = self._stream.read(count * self.dtype.itemsize)
        self._require(len(data), count)
        return np.frombuffer(data, self.dtype).copy()

    def _require(self, size: int, count: int) -> None:
        if size < count * self.dtype.itemsize:
            raise ActionCodec2Error(
                f"{self._place} is cut short: it lacks part of its shape {self.shape}. "
                "Copy it again."
            )
