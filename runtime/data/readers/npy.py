"""NumPy's npy and npz files, never read through pickle."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..discovery import entries
from ..division import Table
from ..layout import Layout, ShardPlan
from . import stacked


class _Stored:
    """An array that is loaded only when it is sliced, since most of a file may be pictures."""

    def __init__(self, stream: IO[bytes], load: Callable[[], Any]) -> None:
        npy: Any = np.lib.format
        with stream:
            is_first = npy.read_magic(stream) == (1, 0)
            header = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
        self.shape, self.dtype, self._load = header[0], header[2], load

    def __getitem__(self, rows: Any) -> Any:
        return np.array(self._load()[rows])


def describe(path: Path) -> Layout:
    with _opened(path) as arrays:
        return stacked.describe(arrays, ShardPlan("", _files(path), partial(_read, path)))


def _read(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, Table]]:
    with _opened(path) as arrays:
        yield from stacked.episodes(path, arrays, keys)


def _files(path: Path) -> list[Path]:
    return [f for f in entries(path) if f.suffix.lower() == ".npy"] if path.is_dir() else [path]


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Stored]]:
    if path.is_dir() or path.suffix.lower() != ".npz":
        files = {file.stem if path.is_dir() else "action": file for file in _files(path)}
        yield {k: _Stored(f.open("rb"), partial(np.load, f, "r")) for k, f in files.items()}
        return
    with zipfile.ZipFile(path) as archive:
        load = lru_cache(4)(lambda name: np.lib.format.read_array(archive.open(name)))
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name[:-4]: _Stored(archive.open(name), partial(load, name)) for name in names}
