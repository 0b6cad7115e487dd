"""Reading a policy's folder as data. Whatever is missing, or is another's, is an error."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from torch import Tensor

from ..checks import UPGRADE, check_fingerprint, optional
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..family import CodecFamily
from ..storage.hub import hub_errors
from . import migration
from .assembling import Parts, adapted, digest_of
from .backbone import hub_options, load_model, load_processor
from .rules import ONLY_ROBOT, members
from .saving import (
    CODEC,
    CONFIG,
    FORMAT_VERSION,
    MODEL_TYPE,
    PROCESSOR,
    WEIGHTS,
    base_weights,
    is_base,
)
from .settings import Settings

_DATA = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]


def load(source: str, codec: Any, options: dict[str, Any]) -> tuple[Parts, dict[str, Tensor]]:
    """The parts, with the backbone's own weights in place, and the weights that are still due."""
    access = hub_options(options)
    options = {name: value for name, value in options.items() if name not in access}
    folder = _folder(source, access)
    access = {name: access[name] for name in access if name not in ("revision", "subfolder")}
    try:
        config = json.loads((folder / CONFIG).read_bytes()) if (folder / CONFIG).exists() else {}
        if config.get("model_type") != MODEL_TYPE:
            return migration.migrated(folder, config, codec, options | access)
        if config["format_version"] != FORMAT_VERSION:
            raise ActionCodec2Error(f"{source} has format {config['format_version']}. {UPGRADE}")
        settings = Settings.from_dict(config["settings"])
        weights = safetensors.torch.load_file(folder / WEIGHTS)
        backbone = _backbone(config, settings, weights, options, access)
        processor = load_processor(str(folder / PROCESSOR), backbone.config)
    except (OSError, KeyError, json.JSONDecodeError, SafetensorError) as error:
        raise ActionCodec2Error(
            f"The policy in {source} is incomplete or damaged ({error!r:.300}). Copy all of it."
        ) from error
    kind: Any = ActionCodec2 if ONLY_ROBOT in settings.chunks else CodecFamily
    saved = kind.from_pretrained(folder / CODEC)
    for each in (saved, saved if codec is None else codec):
        check_fingerprint(each, settings.fingerprint)
    for robot, chunk in settings.chunks.items():
        check_fingerprint(members(saved).get(robot, saved), chunk["fingerprint"])
    due = {name: tensor for name, tensor in weights.items() if not is_base(name)}
    return Parts(backbone, processor, saved, settings), due


def fill(policy: Any, weights: Mapping[str, Tensor], source: object) -> None:
    """Put in the weights that `load` left."""
    wanted = {name: own.shape for name, own in policy.state_dict().items() if not is_base(name)}
    given = {name: own.shape for name, own in weights.items()}
    if odd := sorted({name for name, _ in wanted.items() ^ given.items()}):
        raise ActionCodec2Error(
            f"The weights in {source} are incomplete, or are those of another policy or codec: "
            f"{', '.join(odd[:3])} of {len(odd)} do not match."
        )
    policy.load_state_dict(weights, strict=False)


def _folder(source: str, access: Mapping[str, Any]) -> Path:
    inner = access.get("subfolder") or ""
    if os.path.isdir(top := os.path.expanduser(source)):
        return Path(top, inner)
    given = {k: v for k, v in access.items() if k not in ("subfolder", "trust_remote_code")}
    prefix = f"{inner.strip('/')}/" if inner else ""
    with hub_errors(source, access.get("revision")):
        top = snapshot_download(
            source,
            allow_patterns=[prefix + pattern for pattern in _DATA],
            ignore_patterns=[f"{prefix}checkpoint-*/*"],
            **given,
        )
    return Path(top, inner)


def _backbone(
    config: Mapping[str, Any],
    settings: Settings,
    weights: Mapping[str, Tensor],
    options: dict[str, Any],
    access: Mapping[str, Any],
) -> Any:
    saved_dtype = getattr(torch, config["backbone_dtype"])
    dtype = saved_dtype if (asked := options.pop("dtype", "auto")) in ("auto", None) else asked
    moved = options.pop("base", None)
    if (base := settings.base) is not None:
        if moved is not None:
            source = os.path.abspath(moved) if os.path.isdir(moved) else os.fspath(moved)
            base |= {"source": source, "revision": None, "subfolder": ""}
        place = {"revision": base["revision"], "subfolder": base["subfolder"], "dtype": saved_dtype}
        try:
            backbone = load_model(base["source"], **place, **options, **access).base_model
        except (OSError, ValueError) as error:
            raise ActionCodec2Error(
                f"This policy is an adapter for {base['source']}, which cannot be loaded "
                f"({error!r:.300}). Pass that model's folder or repository as base=."
            ) from error
        if digest_of(backbone.state_dict()) != base["digest"]:
            raise ActionCodec2Error(
                f"{base['source']} no longer holds the weights that this policy's adapter was "
                "trained on. Pass their folder or repository as base=."
            )
        backbone.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    else:
        own = transformers.AutoConfig.for_model(**config["backbone"])
        kind: Any = transformers.MODEL_MAPPING[type(own)]
        backbone, found = kind.from_pretrained(
            None,
            config=own,
            state_dict=base_weights(weights),
            dtype=dtype,
            output_loading_info=True,
            **options,
        )
        if missing := sorted(found["missing_keys"]):
            raise KeyError(f"{len(missing)} of the backbone's weights, such as {missing[0]}")
    if config["adapter"] is None:
        return backbone
    peft = optional("peft", "This policy's adapter")
    return adapted(backbone, peft.PeftConfig.from_peft_type(**config["adapter"]))
