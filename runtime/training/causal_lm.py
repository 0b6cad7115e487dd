"""The aids on a causal language model of transformers: attaching, restoring and folding them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ..checks import check_fingerprint, optional
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..generation.ids import IdMap, read_id_map
from .aids import ModelAids
from .lm_hooks import Hooks

# The name of the aids among a model's modules, and of their settings in its config.
_NAME = "actioncodec2_aids"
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
        decoder_state: Whether each action id's embedding also holds the decoder's state after it.
            It helps most on long rows, but `fold_aids` cannot export it.
    """
    if hasattr(model, _NAME) or hasattr(getattr(model, "config", None), _NAME):
        raise ActionCodec2Error(
            "This model has aids. If you have just loaded it, use restore_aids."
        )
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
    ids = read_id_map(codec.vocab_size, 0, id_map)
    aids = _new_aids(model, codec, horizon if decoder_state else None, fps)
    needed = ids.token_offset + ids.vocab_size
    if len(model.get_input_embeddings().weight) < needed:
        model.resize_token_embeddings(needed)
    # A pretrained head reads long vectors, so random output weights would start it far off.
    for parameter in aids.outputs[-1].parameters():
        nn.init.zeros_(parameter)
    _install(model, aids, ids)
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
        source: The model's folder or Hub repository; by default, the one that it came from.
        hub_options: Such as `revision`, `subfolder` and `token`, as the model was loaded with.
    """
    settings = getattr(getattr(model, "config", None), _NAME, None)
    if settings is None or hasattr(model, _NAME):
        state = "was not saved with aids; use attach_aids" if settings is None else "has its aids"
        raise ActionCodec2Error(f"This model {state}.")
    check_fingerprint(codec, settings["fingerprint"])
    aids = _new_aids(model, codec, settings["horizon"], settings["fps"])
    where = os.fspath(model.name_or_path if source is None else source)
    weights = _saved_weights(where, hub_options)
    if weights.keys() != aids.state_dict().keys():
        raise ActionCodec2Error(
            f"{where} lacks the weights of the model's aids. Pass the folder that the model's own "
            "save_pretrained wrote, with safetensors."
        )
    aids.load_state_dict(weights)
    _install(model, aids, IdMap(**settings["id_map"]))


@torch.no_grad()
def fold_aids(model: Any) -> None:
    """Write the aids into the model's own embeddings and head, and remove them.

    The model gives the same logits, and whatever serves its architecture can serve it. If its head
    shared the embeddings' weights, it gets its own.
    """
    hooks: Hooks | None = getattr(model, _HOOKS, None)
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


def _new_aids(model: Any, codec: ActionCodec2, horizon: int | None, fps: float | None) -> ModelAids:
    head = getattr(model, "get_output_embeddings", lambda: None)()
    if head is None or getattr(model.config, "is_encoder_decoder", False):
        raise ActionCodec2Error(
            f"A {type(model).__name__} is no causal language model of transformers. Load one with "
            "AutoModelForCausalLM, or build ModelAids into your own."
        )
    width = model.get_input_embeddings().weight.shape[1]
    return ModelAids(codec, width, horizon, fps=fps, output_width=head.weight.shape[1])


def _install(model: Any, aids: ModelAids, id_map: IdMap) -> None:
    model.add_module(_NAME, aids.to(model.get_input_embeddings().weight))
    setattr(model, _HOOKS, Hooks(model, aids, id_map))


def _scale(embedding: nn.Embedding) -> float:
    """What the module multiplies its weights by, as Gemma's does."""
    longest = embedding.weight.norm(dim=1).argmax()
    given, stored = embedding(longest.view(1, 1)).double(), embedding.weight[longest].double()
    return float(given.norm() / stored.norm())


def _saved_weights(source: str, hub_options: dict[str, Any]) -> dict[str, Tensor]:
    find = optional("transformers.utils", "restore_aids").cached_file
    options = {**hub_options, "_raise_exceptions_for_missing_entries": False}
    prefix, names = f"{_NAME}.", {_WEIGHTS}
    if index := find(source, f"{_WEIGHTS}.index.json", **options):
        shards = json.loads(Path(index).read_bytes())["weight_map"]
        names = {shard for key, shard in shards.items() if prefix in key}
    weights: dict[str, Tensor] = {}
    for path in filter(None, (find(source, name, **options) for name in names)):
        with safe_open(path, "pt") as file:
            keys = [key for key in file.keys() if prefix in key]  # noqa: SIM118
            weights |= {key.partition(prefix)[2]: file.get_tensor(key) for key in keys}
    return weights
