"""The aids on a causal language model of transformers: attaching, restoring and folding them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ..checks import check_fingerprint, optional, require_ids
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..family import CodecFamily
from ..generation.ids import IdMap, read_id_map
from ..storage.serialization import fingerprint_of, vocabulary_fingerprint
from .aids import ModelAids
from .lm_hooks import AIDS_NAME as _NAME
from .lm_hooks import AttachedHooks

_HOOKS = "actioncodec2_hooks"
_WEIGHTS = "model.safetensors"


def attach_aids(
    model: Any,
    codec: ActionCodec2,
    id_map: IdMap,
    horizon: int | None = None,
    *,
    decoder_state: bool = True,
    fps: float | None = None,
) -> None:
    """Give a causal language model new `ModelAids`, which then train and are saved with it.

    Its embeddings are resized if they lack the action ids. Call this before making an optimizer.

    Args:
        horizon, fps: The frames in a chunk and their rate; by default, as the codec was fitted.
            Pass the dataset's if they differ.
        decoder_state: Whether each action id's embedding also holds the decoder's state after it.
            It helps most on long rows, but `fold_aids` cannot export it.
    """
    if hasattr(model, _NAME) or hasattr(getattr(model, "config", None), _NAME):
        raise ActionCodec2Error(
            "This model has aids. If you have just loaded it, use restore_aids."
        )
    require_ids(codec)
    if id_map is None:
        raise ActionCodec2Error("id_map is None; pass the collator's, or IdMap.appended's.")
    if decoder_state and isinstance(codec, Mapping):
        raise ActionCodec2Error(
            "The decoder's state depends on the robot, so a family has none. Pass "
            "decoder_state=False, or one member of the family."
        )
    fit = getattr(codec, "fit_summary", None)
    if decoder_state and horizon is None and fit is None:
        raise ActionCodec2Error("The decoder's state needs the horizon; pass it, or fit the codec.")
    if fit is not None:
        horizon, fps = fit.horizon if horizon is None else horizon, fit.fps if fps is None else fps
    ids = read_id_map(codec, 0, id_map)
    aids = _new_aids(model, codec, horizon if decoder_state else None, fps)
    needed = ids.token_offset + ids.vocab_size
    if len(model.get_input_embeddings().weight) < needed:
        model.resize_token_embeddings(needed)
    # A pretrained head reads long vectors, so random output weights would start it far off.
    for parameter in aids.outputs[-1].parameters():
        nn.init.zeros_(parameter)
    _install(model, aids, ids, are_new=True)
    settings = {
        "fingerprint": codec.fingerprint,
        "id_map": asdict(ids),
        "horizon": int(horizon) if decoder_state and horizon else None,
        "fps": fps and float(fps),
    }
    setattr(model.config, _NAME, settings)


def restore_aids(
    model: Any,
    codec: ActionCodec2,
    source: str | os.PathLike[str] | None = None,
    **hub_options: Any,
) -> None:
    """Put back the aids that a model was saved with. `from_pretrained` alone leaves them out.

    Args:
        codec: What `attach_aids` was given. If that was a family, any member will do.
        source: The model's folder or Hub repository; by default, the one that it came from.
        hub_options: Such as `revision`, `subfolder` and `token`, as the model was loaded with.
    """
    settings = getattr(getattr(model, "config", None), _NAME, None)
    if settings is None or hasattr(model, _NAME):
        state = "was not saved with aids; use attach_aids" if settings is None else "has its aids"
        raise ActionCodec2Error(f"This model {state}.")
    require_ids(codec)
    given = _as_attached(codec, settings["fingerprint"])
    aids = _new_aids(model, given, settings["horizon"], settings["fps"])
    where = os.fspath(model.name_or_path if source is None else source)
    if source is None:  # A branch may have moved since the model was loaded.
        hub_options.setdefault("revision", getattr(model.config, "_commit_hash", None))
    ids = IdMap(**settings["id_map"])
    weights = _saved_weights(model, ids, where, hub_options)
    if weights.keys() != aids.state_dict().keys():
        raise ActionCodec2Error(
            f"{where} lacks the weights of the model's aids. Pass the folder that the model's own "
            "save_pretrained wrote, with safetensors."
        )
    if weights["features"].shape != aids.features.shape:
        raise ActionCodec2Error(
            "The saved aids read other features than this codec gives. Pass the codec, or the "
            "whole family, that attach_aids was given."
        )
    aids.load_state_dict(weights)
    _install(model, aids, ids, are_new=False)


@torch.no_grad()
def fold_aids(model: Any) -> None:
    """Write the aids into the model's own embeddings and head, and remove them.

    The model gives the same logits, and whatever serves its architecture can serve it. If its head
    shared the embeddings' weights, it gets its own.
    """
    _refuse_peft(model, "Call merge_and_unload first, and fold what it returns.")
    hooks: AttachedHooks | None = getattr(model, _HOOKS, None)
    if hooks is None:
        raise ActionCodec2Error("This model has no aids to fold; see restore_aids.")
    if hooks.aids.decoder_state is not None:
        raise ActionCodec2Error(
            "The decoder's state depends on the whole row, so no table can hold it. To export "
            "plain weights, train with attach_aids(..., decoder_state=False)."
        )
    hooks.remove()
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if head.weight is embedding.weight:
        head.weight = nn.Parameter(head.weight.clone())
        for config in (model.config, model.config.get_text_config()):
            config.tie_word_embeddings = False
    added = hooks.in_model_order(hooks.aids.embeddings()) / _scale(embedding)
    embedding.weight[hooks.rows] += added.to(embedding.weight)
    head.weight[hooks.rows] += hooks.in_model_order(hooks.aids.output_weights()).to(head.weight)
    for owner, name in ((model, _NAME), (model, _HOOKS), (model.config, _NAME)):
        delattr(owner, name)


def _as_attached(codec: ActionCodec2, fingerprint: str) -> Any:
    """The codec or family with this fingerprint, if `codec` has its ids."""
    given: Any = codec
    definition = codec.engine.definition
    if fingerprint == vocabulary_fingerprint(definition):
        given = codec if isinstance(codec, Mapping) else CodecFamily({"robot": codec})
    elif fingerprint == fingerprint_of(unended := replace(definition, ends_rows=False)):
        # A checkpoint of version 0.1 knows an unfitted preset without its end id.
        given = codec.with_definition(unended)
    check_fingerprint(given, fingerprint)
    return given


def _refuse_peft(model: Any, remedy: str) -> None:
    """What is set on PEFT's wrapper is not saved with it."""
    if hasattr(type(model), "get_base_model"):
        raise ActionCodec2Error(f"A {type(model).__name__} wraps the model. {remedy}")


def _new_aids(model: Any, codec: ActionCodec2, horizon: int | None, fps: float | None) -> ModelAids:
    _refuse_peft(
        model, f"Add the aids before get_peft_model, with {_NAME!r} among its modules_to_save."
    )
    head = getattr(model, "get_output_embeddings", lambda: None)()
    if head is None or getattr(model.config, "is_encoder_decoder", False):
        raise ActionCodec2Error(
            f"A {type(model).__name__} is no causal language model of transformers. Load one with "
            "AutoModelForCausalLM, or build ModelAids into your own."
        )
    width = model.get_input_embeddings().weight.shape[1]
    return ModelAids(codec, width, horizon, fps=fps, output_width=head.weight.shape[1])


def _install(model: Any, aids: ModelAids, id_map: IdMap, are_new: bool) -> None:
    model.add_module(_NAME, aids.to(model.get_input_embeddings().weight))
    setattr(model, _HOOKS, AttachedHooks(model, id_map, are_new))


def _scale(embedding: nn.Embedding) -> float:
    """What the module multiplies its weights by, as Gemma's does."""
    longest = embedding.weight.norm(dim=1).argmax()
    given, stored = embedding(longest.view(1, 1)).double(), embedding.weight[longest].double()
    return float(given.norm() / stored.norm())


def _saved_weights(
    model: Any, ids: IdMap, source: str, hub_options: dict[str, Any]
) -> dict[str, Tensor]:
    """The aids' weights, from files whose embeddings must be the model's own."""
    table, prefix = model.get_input_embeddings().weight, f"{_NAME}."
    table_name = next(name for name, own in model.named_parameters() if own is table)
    rows = slice(ids.token_offset, ids.token_offset + ids.vocab_size)
    weights: dict[str, Tensor] = {}
    for path in _files(source, hub_options, [prefix, table_name]):
        with safe_open(path, "pt") as file:
            keys = file.keys()
            weights |= {k.partition(prefix)[2]: file.get_tensor(k) for k in keys if prefix in k}
            if table_name in keys and not _is_copy(table[rows], file.get_slice(table_name)[rows]):
                raise ActionCodec2Error(
                    f"{source} holds other embeddings than the model's, so its aids are those of "
                    "another checkpoint. Pass the subfolder= or revision= that the model was "
                    "loaded with, and call restore_aids before changing the model."
                )
    return weights


def _files(source: str, hub_options: dict[str, Any], wanted: list[str]) -> list[str]:
    """The model's files that may hold a weight with one of these texts in its name."""
    find = optional("transformers.utils", "restore_aids").cached_file
    options, names = {**hub_options, "_raise_exceptions_for_missing_entries": False}, {_WEIGHTS}
    try:
        if index := find(source, f"{_WEIGHTS}.index.json", **options):
            shards = json.loads(Path(index).read_bytes())["weight_map"]
            names = {shard for key, shard in shards.items() if any(text in key for text in wanted)}
        return list(filter(None, (find(source, name, **options) for name in names)))
    except OSError as error:
        raise ActionCodec2Error(
            f"Cannot read the model's aids from {source!r}; pass its folder as source=. {error}"
        ) from error


def _is_copy(loaded: Tensor, saved: Tensor) -> bool:
    """Whether loading, at any precision, gives this. Offloaded or quantised weights pass."""
    precisions = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
    if loaded.is_meta or loaded.dtype not in precisions or type(loaded) is not Tensor:
        return True
    return any(torch.equal(saved.to(each).to(loaded), loaded) for each in precisions)
