"""Keeps modules that were built on first use, so that each is built once."""

from __future__ import annotations

import atexit
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from .compiler import BUILD_TIMEOUT_SECONDS, Recipe, Toolchain, compile_module, find_module


def cached_module(recipe: Recipe, toolchain: Toolchain) -> Path:
    """The module's file, from the first cache folder that has it or can take it."""
    name = recipe.module_name(toolchain)
    for folder in _cache_folders():
        with suppress(OSError):
            return find_module(folder, name) or _build_once(recipe, toolchain, name, folder)
    folder = Path(tempfile.mkdtemp(prefix="actioncodec2-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return _build_aloud(recipe, toolchain, name, folder)


def _cache_folders() -> Iterator[Path]:
    with suppress(RuntimeError):  # A container's user may have no home at all.
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        chosen = os.environ.get("ACTIONCODEC2_CACHE") or Path(base, "actioncodec2")
        yield Path(chosen).expanduser().absolute()
    if hasattr(os, "getuid"):
        with suppress(OSError):
            folder = Path(tempfile.gettempdir(), f"actioncodec2-{os.getuid()}")
            folder.mkdir(mode=0o700, exist_ok=True)
            if _is_private(folder):
                yield folder


def _is_private(folder: Path) -> bool:
    """Anyone can make a folder in /tmp, and what we find in this one gets run."""
    status = folder.lstat()
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return is_ours and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _build_once(recipe: Recipe, toolchain: Toolchain, name: str, folder: Path) -> Path:
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # The lock only saves work, so a file system without locks may go without it.
        is_locked = False
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(folder / f"{name}.lock", timeout=BUILD_TIMEOUT_SECONDS))
            is_locked = True
        if found := find_module(folder, name):
            return found
        # Builds of this name take turns, so any other folder of one was left by a killed build.
        for abandoned in folder.glob(f".build-{name}-*") if is_locked else ():
            shutil.rmtree(abandoned, ignore_errors=True)
        return _build_aloud(recipe, toolchain, name, folder)


def _build_aloud(recipe: Recipe, toolchain: Toolchain, name: str, folder: Path) -> Path:
    began = time.monotonic()

    def report(done: int, total: int) -> None:
        _say(f"compiled {done} of {total} files, after {time.monotonic() - began:.0f} s")

    _say(f"compiling the C++ kernels, once, into {folder}; this takes about 20 s")
    return compile_module(recipe, toolchain, name, folder, report)


def _say(message: str) -> None:
    if sys.stderr is not None:
        print(f"actioncodec2: {message}", file=sys.stderr, flush=True)
