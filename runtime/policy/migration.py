"""A language model that version 0.1 saved with aids, as the parts of a policy with the same rows.

Its action ids lay in the model's own vocabulary, and hooks added the aids to those rows of its
embeddings and head. The rows become the action module's own weights.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ..checks import check_fingerprint, optional
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..family import CodecFamily
from ..generation.ids import IdMap
from ..storage.serialization import vocabulary_fingerprint
from ..training.aids import ModelAids
from .assembling import Parts, chunks_for, mark_of
from .backbone import after_head, load_model, load_processor
from .prompts import tokenizer_of
from .rules import members
from .settings import Settings

_AIDS = "actioncodec2_aids"
_ADAPTER_CONFIG = "adapter_config.json"


def migrated(
    folder: Path, config: Mapping[str, Any], codec: Any, options: dict[str, Any]
) -> tuple[Parts, dict[str, Tensor]]:
    """As `loading.load`. PEFT saved no settings, so `options` may have them."""
    noted = dict(config.get(_AIDS) or {})
    if not noted and not (folder / _ADAPTER_CONFIG).exists():
        raise ActionCodec2Error(
            f"{folder} holds no policy. To start one from a model, use Policy.from_backbone."
        )
    if codec is None:
        raise ActionCodec2Error(
            f"{folder} holds a model of version 0.1, which lacks its codec. Pass the one that it "
            "was trained with, as codec=."
        )
    codec, given = (
        _as_it_was(codec),
        {k: options.pop(k, None) for k in ("horizon", "fps", "id_map")},
    )
    processor, base = options.pop("processor", None), options.pop("base", None)
    if noted and noted["fingerprint"] != vocabulary_fingerprint(codec.engine.definition):
        check_fingerprint(codec, noted["fingerprint"])
    noted |= {name: value for name, value in given.items() if value is not None}
    saved = _saved(folder, _AIDS)
    if not saved:
        raise ActionCodec2Error(f"{folder} lacks the weights of the aids, in safetensors.")
    if _AIDS not in config:
        base = (
            base or json.loads((folder / _ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
        )
    model = load_model(str(base or folder), **options)
    has_tokenizer = (folder / "tokenizer_config.json").exists()
    processor = processor or load_processor(
        str(folder if has_tokenizer else base or folder), model.config
    )
    ids = noted.get("id_map") or IdMap.appended(codec, tokenizer_of(processor))
    ids = IdMap(**ids) if isinstance(ids, Mapping) else ids
    chunk = {"horizon": noted.get("horizon"), "fps": noted.get("fps"), "max_tokens": None}
    chunks, has_state = chunks_for(codec, chunk), any("states." in name for name in saved)
    table, first = model.get_input_embeddings().weight, next(iter(chunks.values()))
    aids = ModelAids(
        codec, table.shape[1], first["horizon"] if has_state else None, fps=first["fps"]
    )
    features = aids.features.clone()
    for name in (name for name in saved if name.endswith("features")):
        if saved[name].shape != features.shape or (saved[name] - features).abs().max() > 0.1:
            raise ActionCodec2Error(
                f"The aids in {folder} were made for another codec. Pass the codec, or the whole "
                "family, that attach_aids was given."
            )
    if _AIDS in config:
        aids.load_state_dict({name.partition(f"{_AIDS}.")[2]: own for name, own in saved.items()})
    else:
        model = _with_adapter_merged(model, aids, folder, ids)
        aids = getattr(model, _AIDS)
    gain, cap = after_head(model)
    settings = Settings(codec.fingerprint, chunks, has_state, None, 0, [1.0, gain, *cap])
    weights = _action_weights(model, aids, ids, tokenizer_of(processor).eos_token_id)
    weights["actions.bias"] = gain * weights["actions.bias"]
    parts = Parts(model.base_model, processor, codec, settings)
    vars(model.config).pop(_AIDS, None)
    return parts, weights | {"codec_mark": mark_of(settings, codec)}


def _as_it_was(codec: Any) -> Any:
    """An unfitted preset has since gained an end id."""
    old = {
        name: ActionCodec2.from_definition(replace(own.engine.definition, ends_rows=False), "auto")
        for name, own in members(codec).items()
    }
    return CodecFamily(old) if isinstance(codec, Mapping) else old.popitem()[1]


def _saved(folder: Path, text: str) -> dict[str, Tensor]:
    """The weights in the folder's files that have this text in their names."""
    weights: dict[str, Tensor] = {}
    for path in folder.glob("*model*.safetensors"):
        with safe_open(path, "pt") as file:
            names = file.keys()
            weights |= {name: file.get_tensor(name) for name in names if text in name}
    return weights


def _with_adapter_merged(model: Any, aids: ModelAids, folder: Path, ids: IdMap) -> Any:
    table = model.get_input_embeddings().weight
    if len(table) < ids.token_offset + ids.vocab_size:
        name = next(name for name, own in model.named_parameters() if own is table)
        if not _saved(folder, name.removesuffix(".weight")):
            raise ActionCodec2Error(
                f"{folder} lacks the embeddings of the action ids, which were drawn at random. "
                "Pass the resized model's folder as base=."
            )
        model.resize_token_embeddings(ids.token_offset + ids.vocab_size, mean_resizing=False)
    model.add_module(_AIDS, aids)
    peft = optional("peft", "This model's adapter")
    return peft.PeftModel.from_pretrained(model, folder).merge_and_unload()


@torch.no_grad()
def _action_weights(model: Any, aids: ModelAids, ids: IdMap, end: int) -> dict[str, Tensor]:
    rows, head = (
        torch.tensor([*ids.to_model(range(ids.vocab_size)), end]),
        model.get_output_embeddings(),
    )
    weights = {
        # Called and not indexed, since some models scale their embeddings. The last is never read.
        "inputs": model.get_input_embeddings()(torch.cat([rows, rows[-1:]])),
        "outputs": head.weight[rows],
        "bias": torch.zeros(len(rows)) if head.bias is None else head.bias[rows],
    }
    for name, tensor in aids.state_dict().items():
        weights[name if name.startswith("states.") else f"aids.{name}"] = tensor
    return {f"actions.{name}": tensor for name, tensor in weights.items()}
