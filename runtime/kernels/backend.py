"""The one place where the backend is chosen."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType

from ..errors import ActionCodec2Error, warn
from .cache import cached_module
from .compiler import BuildError, Recipe, Toolchain, find_module
from .project_files import kernel_sources

_BACKENDS = ("auto", "native", "numpy")
_PREBUILT_FOLDER = Path(__file__).absolute().parent

_lock = threading.Lock()
_outcome: ModuleType | str | None = None  # The module, or why there is none; None until tried.
_warned = False


def load_native(backend: str) -> ModuleType | None:
    """The native module, or None where NumPy is to do the work.

    Args:
        backend: "numpy" gives None. "native" gives the module or raises. "auto" gives the module,
            or None with one warning a process that says why.
    """
    global _outcome, _warned
    if not isinstance(backend, str) or backend not in _BACKENDS:
        choices = ", ".join(map(repr, _BACKENDS))
        raise ActionCodec2Error(f"backend={backend!r} is unknown; choose one of {choices}.")
    if backend == "numpy":
        return None
    with _lock:
        if _outcome is None:
            try:
                _outcome = _find_or_build()
            except (BuildError, OSError) as error:
                _outcome = str(error)
        if isinstance(_outcome, ModuleType):
            return _outcome
        if backend == "native":
            raise ActionCodec2Error(
                f"backend='native' needs the C++ kernels, but {_outcome}. "
                "backend='numpy' gives the same ids without them."
            )
        is_first, _warned = not _warned, True
    if is_first:
        warn(
            f"Using the NumPy backend, which gives the same ids more slowly, because {_outcome}. "
            "Pass backend='numpy' to choose it without this warning."
        )
    return None


def _find_or_build() -> ModuleType:
    recipe = Recipe.read(kernel_sources())
    if prebuilt := find_module(_PREBUILT_FOLDER, recipe.module_name()):
        with suppress(BuildError):  # A wheel from a newer system may not load on this one.
            return _import(prebuilt)
    return _import(cached_module(recipe, Toolchain.find()))


def _import(path: Path) -> ModuleType:
    name = path.name.partition(".")[0]
    # Two copies of the library may share a build, whose classes can be registered only once.
    if name not in sys.modules:
        loader = ExtensionFileLoader(name, str(path))
        try:
            module = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=str(path)))
            loader.exec_module(module)
        except ImportError as error:
            raise BuildError(
                f"the compiled module does not load ({error}); set CXX to a compiler that suits "
                "this Python, or ACTIONCODEC2_CACHE to a folder that allows running code"
            ) from None
        module.__file__ = str(path)
        sys.modules[name] = module
    return sys.modules[name]


def _renew_lock() -> None:
    """A thread that held the lock at a fork does not exist in the child to release it."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
