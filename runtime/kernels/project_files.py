"""Where the project's own files are, however the library got here.

A checkout and a saved codec have the entry files and `actioncodec2_kernels/` beside `runtime/`.
A wheel and a remote-code copy are one package, and keep them in its `_project/`. Only a checkout
has the bundled codec at its top level; the others keep it in the package's `_bundled/`.

setup.py loads this file alone, so it imports nothing but the standard library.
"""

from __future__ import annotations

from pathlib import Path

# Not resolved: in a Hub snapshot every file is a symlink into a flat store.
PACKAGE = Path(__file__).absolute().parent.parent

_TOP_LEVEL_PATTERNS = (
    "configuration_actioncodec2.py",
    "processing_actioncodec2.py",
    "actioncodec2_kernels/*.[ch]pp",
    "setup.py",
    "pyproject.toml",
    "MANIFEST.in",
    "LICENSE",
    "tests/test_self_check.py",
)
# By suffix, so that no build product or editor's backup is ever published with a codec.
_PACKAGE_SUFFIXES = ("py", "pyi", "typed", "html", "css", "js", "svg", "json", "md", "txt")
_DATA_PATTERNS = ("processor_config.json", "sparse_bpe*.json", "primitives.safetensors")


def project_root() -> Path:
    """The folder that holds the entry files, setup.py and the kernel sources."""
    inner = PACKAGE / "_project"
    return inner if inner.is_dir() else PACKAGE.parent


def kernel_sources() -> Path:
    """The folder of the C++ sources."""
    return project_root() / "actioncodec2_kernels"


def bundled_folder() -> Path:
    """The folder of the codec that comes with the library."""
    inner = PACKAGE / "_bundled"
    return inner if inner.is_dir() else project_root()


def code_files() -> dict[str, Path]:
    """Every file of the library: its name in a saved folder, and where it is now."""
    files = _matching(project_root(), _TOP_LEVEL_PATTERNS)
    for name, path in _matching(PACKAGE, ("**/*.*",)).items():
        if path.suffix[1:] in _PACKAGE_SUFFIXES and not name.startswith("_project/"):
            files[f"runtime/{name}"] = path
    for name, path in _matching(bundled_folder(), _DATA_PATTERNS).items():
        files[f"runtime/_bundled/{name}"] = path
    return dict(sorted(files.items()))


def installed_name(name: str) -> str:
    """Where a file of `code_files` goes inside an installed package."""
    return name.removeprefix("runtime/") if name.startswith("runtime/") else f"_project/{name}"


def _matching(folder: Path, patterns: tuple[str, ...]) -> dict[str, Path]:
    found = {
        path.relative_to(folder).as_posix(): path
        for pattern in patterns
        for path in folder.glob(pattern)
    }
    # Hidden names are editors' and file managers' leftovers, such as macOS's `._codec.py`.
    return {name: path for name, path in found.items() if "/." not in f"/{name}"}
