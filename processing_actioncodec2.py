# ActionCodec2 entry file: saving a codec beside it may replace it.
"""The `AutoProcessor` and `AutoModel` entry points, and the loader of the code beside them.

transformers copies only this file into its module cache, and cannot follow imports into folders or
copy C++. So this file copies the library there itself, as a package named by its contents, and
hands over to it. It must have no relative imports.
"""

from __future__ import annotations

import glob
import hashlib
import importlib
import json
import os
import re
import sys
import uuid
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError
from transformers.utils.hub import HF_MODULES_CACHE

_INNER_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_MANIFEST = "processor_config.json"
_DOWNLOAD_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
# The project's own repository lists no code in its manifest. These cover it.
_CHECKOUT_PATTERNS = (
    "runtime/*",
    "actioncodec2_kernels/*",
    "*_actioncodec2.py",
    "setup.py",
    "pyproject.toml",
    "MANIFEST.in",
    "LICENSE",
    "tests/test_self_check.py",
    "sparse_bpe*.json",
    "primitives.safetensors",
)
# What the Auto classes add, and what callers pass to every processor or model out of habit.
_IGNORED_OPTIONS = frozenset(
    {
        "adapter_kwargs",
        "attn_implementation",
        "code_revision",
        "dtype",
        "low_cpu_mem_usage",
        "name_or_path",
        "resume_download",
        "torch_dtype",
        "use_fast",
        "use_safetensors",
    }
)


class _EntryPoint:
    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: the codec saves its own code."""


class ActionCodec2Processor(_EntryPoint):
    """Loads an `ActionCodec2`, a `CodecFamily` or a `FastAdapter`, whichever was saved."""

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str], **options: Any) -> Any:
        """The codec in `source`. The options are those of `ActionCodec2.from_pretrained`."""
        folder, options = _locate(source, options)
        library = _import_library(folder)
        kind = library.FastAdapter if _holds(folder, "adapter") else library.ActionCodec2
        if _holds(folder, "robots") and options.get("robot") is None:
            kind, options = library.CodecFamily, {k: v for k, v in options.items() if k != "robot"}
        return kind.from_pretrained(source, **_codec_options(options))


class ActionCodec2Model(_EntryPoint):
    """Loads the codec as a `PreTrainedModel` that returns torch tensors."""

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str], **options: Any) -> Any:
        """The model in `source`. It takes `device_map` beside the processor's options."""
        folder, options = _locate(source, options)
        library = _import_library(folder)
        module = importlib.import_module(f"{library.__name__}.integrations.model")
        return module.ActionCodec2Model.from_pretrained(source, **_codec_options(options))


class ActionCodec2Policy(_EntryPoint):
    """Loads a `Policy`, with the library that lies beside its codec."""

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str], **options: Any) -> Any:
        """The policy in `source`. The options are those of `Policy.from_pretrained`."""
        inner = options.get("subfolder") or ""
        folder, found = _locate(source, {**options, "subfolder": str(PurePath(inner, "codec"))})
        module = importlib.import_module(f"{_import_library(folder).__name__}.policy")
        own = {k: v for k, v in _codec_options(found).items() if k not in ("config", "subfolder")}
        own |= {
            k: options[k] for k in ("dtype", "attn_implementation", "subfolder") if k in options
        }
        return module.Policy.from_pretrained(source, **own)


def _codec_options(options: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k not in _IGNORED_OPTIONS and not k.startswith("_")}


def _holds(folder: Path, field: str) -> bool:
    description = json.loads((folder / _MANIFEST).read_bytes()).get("codec")
    return isinstance(description, dict) and field in description


def _import_library(folder: Path) -> ModuleType:
    files = _read_library(folder)
    name = "actioncodec2_" + hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    if name not in sys.modules:
        for file_name, data in files.items():
            # The layout of an installed wheel: see runtime/kernels/project_files.py.
            is_runtime = file_name.startswith("runtime/")
            inner = file_name.removeprefix("runtime/") if is_runtime else f"_project/{file_name}"
            _place(Path(HF_MODULES_CACHE, name, inner), data)
        # Spawned workers inherit sys.path, and so can unpickle the codec.
        if str(HF_MODULES_CACHE) not in sys.path:
            sys.path.append(str(HF_MODULES_CACHE))
        importlib.invalidate_caches()
    return importlib.import_module(name)


def _locate(source: str | os.PathLike[str], options: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """The folder of the codec's code, and the options that get its data from the same commit."""
    variant = options.get("variant")
    inner = PurePath(
        options.get("subfolder") or "", "" if variant is None else f"variants/{variant}"
    )
    if inner.anchor or ".." in inner.parts:
        raise ValueError(f"{inner} is not inside {source}; check subfolder= and variant=.")
    missing = f"{source} holds no codec at {inner / _MANIFEST}; check variant= and subfolder="
    if os.path.isdir(top := os.path.expanduser(source)):
        if not os.path.lexists(Path(top, inner, _MANIFEST)):
            raise ValueError(f"{missing}.")
        return Path(top, inner), options
    try:
        folder, commit = _download_library(str(source), inner, options)
    except EntryNotFoundError as error:
        raise ValueError(f"{missing}. If you are offline, load it once online.") from error
    return folder, {**options, "revision": commit}


def _download_library(repo_id: str, inner: PurePath, options: dict[str, Any]) -> tuple[Path, str]:
    access = {key: options[key] for key in _DOWNLOAD_OPTIONS if options.get(key) is not None}
    name = (inner / _MANIFEST).as_posix()
    path = Path(hf_hub_download(repo_id, name, revision=options.get("revision"), **access))
    folder, commit = path.parent, path.parents[len(inner.parts)].name
    try:
        names = list(json.loads(path.read_bytes()).get("code", _CHECKOUT_PATTERNS))
        is_cached = all((folder / name).is_file() for name in names)
    except (ValueError, TypeError, AttributeError):
        return folder, commit  # Reading the library reports the damage.
    if access.get("force_download") or not is_cached:
        prefix = "".join(f"{glob.escape(part)}/" for part in inner.parts)
        patterns = [prefix + name for name in names]
        snapshot_download(repo_id, revision=commit, allow_patterns=patterns, **access)
    return folder, commit


def _read_library(folder: Path) -> dict[str, bytes]:
    """The library's files, by their names in the folder."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if "code" not in manifest:
            return {name: path.read_bytes() for name, path in _checkout_files(folder).items()}
        staging = f".actioncodec2-save-{manifest['save_id']}"
        files = {}
        for name in manifest["code"]:
            if not _INNER_PATH.fullmatch(name) or not _INNER_PATH.fullmatch(manifest["save_id"]):
                raise ValueError(f"processor_config.json names a path outside the folder: {name!r}")
            # An interrupted save leaves files in its staging folder. Only code is indispensable.
            for path in (folder / staging / name, folder / name):
                try:
                    files[name] = path.read_bytes()
                    break
                except FileNotFoundError:
                    if path == folder / name and name.startswith("runtime/"):
                        raise
        return files
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"The codec in {folder} is incomplete or damaged ({error}). Copy the whole folder "
            "again, with its runtime/ and actioncodec2_kernels/."
        ) from error


def _checkout_files(folder: Path) -> dict[str, Path]:
    """The project's repository lists no code in its manifest, so ask the library itself."""
    path = folder / "runtime" / "kernels" / "project_files.py"
    namespace: dict[str, Any] = {"__file__": str(path)}
    exec(compile(path.read_bytes(), path, "exec"), namespace)
    return dict(namespace["code_files"]())


def _place(path: Path, data: bytes) -> None:
    """Write by rename, so that processes that start together never import half a file."""
    if not path.is_file() or path.read_bytes() != data:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
        temporary.write_bytes(data)
        temporary.replace(path)
