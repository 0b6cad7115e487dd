"""A policy as one folder. docs/policy.md describes it."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from huggingface_hub import HfApi
from torch import Tensor

from ..errors import ActionCodec2Error
from ..files import write_atomically
from ..storage.hub import hub_errors
from ..storage.pushing import head_of, open_repository
from .assembling import Parts, digest_of
from .backbone import unwrapped

MODEL_TYPE, FORMAT_VERSION = "actioncodec2_policy", 1
CONFIG, WEIGHTS, CODEC, PROCESSOR = "config.json", "model.safetensors", "codec", "processor"
_AUTO_MAP = {
    "AutoConfig": "configuration_actioncodec2.ActionCodec2PolicyConfig",
    "AutoModel": "processing_actioncodec2.ActionCodec2Policy",
}
# How PEFT names an adapter's own weights, and what it puts into the names of the others.
_ADAPTER = re.compile(r"\.default(\.|$)")
_WRAPPING = re.compile(r"^backbone\.(base_model\.model\.)?|(base_layer|original_module)\.")


def base_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The backbone's own among a policy's, under the names that it has alone."""
    return {_WRAPPING.sub("", name): own for name, own in weights.items() if is_base(name)}


def is_base(name: str) -> bool:
    """Whether a policy's weight is the backbone's own."""
    return name.startswith("backbone.") and not _ADAPTER.search(name)


def save(
    parts: Parts,
    weights: Mapping[str, Tensor],
    folder: str | os.PathLike[str],
    may_name: bool = True,
) -> None:
    """With `may_name`, an unchanged backbone under an adapter is left out."""
    top, settings = Path(folder).expanduser(), asdict(parts.settings)
    if (top / CONFIG).exists():
        _check_is_policy((top / CONFIG).read_bytes(), top)
    adapter, base = getattr(parts.backbone, "peft_config", {}), parts.settings.base
    if set(adapter) - {"default"}:
        raise ActionCodec2Error(
            f"The backbone has the adapters {list(adapter)}; keep just 'default'."
        )
    if not any(map(_ADAPTER.search, weights)):  # `merge_and_unload` leaves PEFT's wrapper behind.
        adapter = {}
    elif any(getattr(module, "merged_adapters", None) for module in parts.backbone.modules()):
        raise ActionCodec2Error(
            "The adapter is merged into the backbone, so once loaded it would count twice. First "
            "call policy.backbone.unmerge_adapter(), or policy.backbone.merge_and_unload()."
        )
    if may_name and adapter and base and base["digest"] == digest_of(base_weights(weights)):
        weights = {name: own for name, own in weights.items() if not is_base(name)}
    else:
        settings["base"] = None
    backbone = unwrapped(parts.backbone)
    config = {
        "model_type": MODEL_TYPE,
        "format_version": FORMAT_VERSION,
        "auto_map": _AUTO_MAP,
        "settings": settings,
        "backbone": backbone.config.to_dict() | {"_name_or_path": ""},
        "backbone_dtype": str(backbone.dtype).removeprefix("torch."),
        "adapter": adapter["default"].to_dict() | {"base_model_name_or_path": None}
        if adapter
        else None,
    }
    try:
        top.mkdir(parents=True, exist_ok=True)
        # The weights take longest, so they are whole before anything of an older save is touched.
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=top) as staging:
            safetensors.torch.save_file(_apart(weights), Path(staging, WEIGHTS), {"format": "pt"})
            parts.codec.save_pretrained(top, subfolder=CODEC)
            parts.processor.save_pretrained(top / PROCESSOR)
            Path(staging, WEIGHTS).replace(top / WEIGHTS)
        write_atomically(top / CONFIG, json.dumps(config, indent=2, default=sorted).encode())
    except OSError as error:
        raise ActionCodec2Error(
            f"Cannot save into {top}: {error}. Name a writable folder with free space."
        ) from error


def push(
    parts: Parts,
    weights: Mapping[str, Tensor],
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str = "Upload an ActionCodec2 policy",
    commit_description: str | None = None,
    create_pr: bool = False,
) -> Any:
    """The commit. Nobody else could load a backbone from a folder here, so it is then copied."""
    api, base = HfApi(token=token), parts.settings.base
    with tempfile.TemporaryDirectory() as folder, hub_errors(repo_id, revision):
        save(parts, weights, folder, may_name=not (base and os.path.isabs(base["source"])))
        name = open_repository(api, repo_id, private)
        head = head_of(api, name, revision)
        if CONFIG in api.list_repo_files(name, revision=head):
            _check_is_policy(
                Path(api.hf_hub_download(name, CONFIG, revision=head)).read_bytes(), name
            )
        return api.upload_folder(
            repo_id=name,
            folder_path=folder,
            revision=revision,
            commit_message=commit_message,
            commit_description=commit_description,
            create_pr=create_pr,
            delete_patterns=[f"{CODEC}/*", f"{PROCESSOR}/*"],
        )


def _check_is_policy(config: bytes, where: object) -> None:
    if f'"{MODEL_TYPE}"'.encode() not in config:
        raise ActionCodec2Error(
            f"{where} holds another model or a codec, which a policy would overwrite. Name a new "
            "folder or repository."
        )


def _apart(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory."""
    apart, seen = {}, set()
    for name, tensor in weights.items():
        memory = tensor.untyped_storage().data_ptr()
        apart[name] = (tensor.clone() if memory in seen else tensor).contiguous()
        seen.add(memory)
    return apart
