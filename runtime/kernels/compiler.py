"""Turns the C++ sources into a module file, at install and on first use alike.

setup.py loads this file alone, so it imports nothing from the package.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from subprocess import DEVNULL, PIPE

MODULE_PREFIX = "_actioncodec2_native_"
EXTENSION_SUFFIX = EXTENSION_SUFFIXES[0]
BUILD_TIMEOUT_SECONDS = 900

_TRANSLATION_UNIT = "bindings.cpp"
# Most of a build goes on pybind11's glue, which gains nothing from more optimisation.
_GLUE_LEVEL, _KERNEL_LEVEL = "-O1", "-O3"
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden")
# These follow the user's flags, because a fused multiply-add would give other ids than NumPy.
_ARITHMETIC_FLAGS = ("-ffp-contract=off", "-fno-math-errno")
_LINK_FLAGS = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()


class BuildError(Exception):
    """There is no native module. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class Toolchain:
    """A compiler that runs, and the headers that it needs."""

    command: list[str]
    includes: list[str]
    identity: str

    @classmethod
    def find(cls) -> Toolchain:
        """Use `CXX` if it is set, and otherwise the first usual compiler on the PATH."""
        command = _words_of("CXX") or [c for c in ("c++", "g++", "clang++") if shutil.which(c)][:1]
        if not command:
            raise BuildError("no C++ compiler was found; install g++ or clang++, or set CXX")
        try:
            version = _run([*command, "--version"])
        except BuildError as error:
            raise BuildError(
                f"the compiler {shlex.join(command)!r} does not run ({error}); "
                "set CXX to a C++17 compiler"
            ) from None
        try:
            import pybind11
        except ImportError:
            raise BuildError(
                "pybind11 is missing; install pybind11 (pip install pybind11)"
            ) from None
        includes = [pybind11.get_include(), *map(sysconfig.get_path, ("include", "platinclude"))]
        # Machines that share a home folder may differ in their C library.
        identity = repr((command, version, pybind11.__version__, platform.libc_ver()))
        return cls(command, includes, identity)


@dataclass(frozen=True)
class Recipe:
    """The sources, read once so that an edit during the build cannot slip past the hash."""

    sources: dict[str, bytes]
    flags: list[str]

    @classmethod
    def read(cls, folder: Path) -> Recipe:
        """Read the sources in `folder`, and the extra flags in `ACTIONCODEC2_CXXFLAGS`."""
        sources = {path.name: path.read_bytes() for path in sorted(folder.glob("[!.]*.[ch]pp"))}
        if _TRANSLATION_UNIT not in sources:
            raise BuildError(f"{folder / _TRANSLATION_UNIT} is missing; reinstall the library")
        extra = _words_of("ACTIONCODEC2_CXXFLAGS")
        return cls(sources, [*_FLAGS, *extra, *_ARITHMETIC_FLAGS, *_LINK_FLAGS])

    def module_name(self, toolchain: Toolchain | None = None) -> str:
        """A name that changes with the build's inputs. A prebuilt one leaves out the toolchain."""
        inputs = (self.sources, self.flags, EXTENSION_SUFFIX, toolchain and toolchain.identity)
        return MODULE_PREFIX + _digest(repr(inputs).encode())


def compile_module(
    recipe: Recipe,
    toolchain: Toolchain,
    name: str,
    folder: Path,
    report: Callable[[int, int], object] = lambda done, total: None,
) -> Path:
    """Build the module `name` into `folder`. It appears there whole or not at all.

    `report` is told how many of the sources are compiled, and how many there are.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_builds(folder)
    with tempfile.TemporaryDirectory(prefix=f".build-{name}-", dir=folder.absolute()) as scratch:
        for file_name, text in recipe.sources.items():
            Path(scratch, file_name).write_bytes(text)
        output = Path(scratch, "module.so")
        flags = [*recipe.flags, f"-DACTIONCODEC2_MODULE={name}"]
        flags += [f"-I{include}" for include in toolchain.includes]
        units = [Path(scratch, unit) for unit in recipe.sources if unit.endswith(".cpp")]
        try:
            parts = _compiled_together(toolchain, flags, units, report)
            _run([*toolchain.command, *flags, *parts, "-o", str(output)])
            if not output.is_file():
                raise BuildError("it wrote no file")
        except BuildError as error:
            remedy = "set CXX to a C++17 compiler"
            if "Python.h" in str(error):
                remedy = "install the Python headers (python3-dev)"
            compiler = shlex.join(toolchain.command)
            raise BuildError(f"the build with {compiler!r} failed ({error}); {remedy}") from None
        return output.replace(folder / _file_name(name, output))


def _compiled_together(
    toolchain: Toolchain, flags: list[str], units: list[Path], report: Callable[[int, int], object]
) -> list[str]:
    """What to link: the objects of several sources, compiled at once, or else the one source."""
    if len(units) == 1:
        return [str(units[0])]

    def compile_unit(unit: Path) -> None:
        # The level comes first, so that the user's flags can replace it.
        level = _GLUE_LEVEL if unit.name == _TRANSLATION_UNIT else _KERNEL_LEVEL
        _run([*toolchain.command, level, *flags, "-c", str(unit), "-o", f"{unit}.o"])

    # Of a function that several objects hold, the linker keeps the first, so the glue goes last.
    objects = [f"{unit}.o" for unit in sorted(units, key=lambda u: u.name == _TRANSLATION_UNIT)]
    with ThreadPoolExecutor(len(units)) as pool:
        for done, job in enumerate(as_completed(pool.submit(compile_unit, u) for u in units), 1):
            job.result()
            report(done, len(units))
    return objects


def _remove_abandoned_builds(folder: Path) -> None:
    """A build that was killed leaves its folder. No live one is older than its time limits."""
    for scratch in folder.glob(".build-*"):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime > 2 * BUILD_TIMEOUT_SECONDS:
                shutil.rmtree(scratch)


def find_module(folder: Path, name: str) -> Path | None:
    """An intact build of `name` in `folder`. Loading a damaged one could crash the process."""
    try:
        candidates = sorted(folder.glob(f"{name}.*{EXTENSION_SUFFIX}"))
        return next((path for path in candidates if path.name == _file_name(name, path)), None)
    except OSError:
        return None


def _file_name(name: str, module: Path) -> str:
    # With the digest in the name, one rename publishes both the module and its checksum.
    return f"{name}.{_digest(module.read_bytes())}{EXTENSION_SUFFIX}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f"{variable} cannot be split into words ({error}); correct it") from None


def _run(command: list[str]) -> str:
    """Return a command's output, or raise the line of it that best explains its failure."""
    try:
        with _spawning:
            process = subprocess.Popen(
                command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, errors="replace"
            )
    except OSError as error:
        raise BuildError(error.strerror) from None
    with process:
        try:
            output, complaints = process.communicate(timeout=BUILD_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise BuildError(f"no result after {BUILD_TIMEOUT_SECONDS} s") from None
        finally:
            process.kill()
    if process.returncode != 0:
        lines = complaints.strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()]
        raise BuildError((errors or lines or [f"exit status {process.returncode}"])[0][:400])
    return output


# A fork while the compiler is being started would keep its pipes open, and the build would then
# wait for a child that is waiting for the build.
_spawning = threading.Lock()
if hasattr(os, "register_at_fork"):
    _release = _spawning.release
    os.register_at_fork(before=_spawning.acquire, after_in_parent=_release, after_in_child=_release)
