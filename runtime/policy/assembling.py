"""The parts of a new policy."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from ..checks import optional, show, whole_number
from ..errors import ActionCodec2Error
from ..training.pose import Pose
from .backbone import class_with_head, load_model, load_processor, usual_sizes
from .rules import members, spec_for
from .settings import Settings

# The action module's embeddings start at about a quarter of 1. They get half the words' size.
_INPUT_GAIN = 2.0
# The logits' spread for a head whose weights are about 1. The head is new, so it must learn faster
# than the backbone at the same rate.
_OUTPUT_GAIN = 16.0
_DIGESTED_RUNS = 16


class Parts(NamedTuple):
    """All of a policy but the modules that it makes from these."""

    backbone: Any
    processor: Any
    codec: Any
    settings: Settings


def chunks_for(codec: Any, chunk: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`Settings.chunks`, from any `horizon`, `fps` and `max_tokens` that were asked for."""
    chunks = {}
    for robot, own in members(codec).items():
        spec = spec_for(own, **chunk)
        sizes = {"horizon": spec.horizon, "fps": spec.fps, "max_tokens": spec.longest_row}
        chunks[robot] = sizes | {"fingerprint": own.fingerprint}
    return chunks


def mark_of(settings: Settings, codec: Any) -> Tensor:
    """A digest (32,) of all that decides what the policy's ids and poses mean."""
    meaning: list[Any] = [
        (robot, own["fingerprint"], own["horizon"]) for robot, own in settings.chunks.items()
    ]
    if settings.pose:
        meaning += [Pose(members(codec)[robot]).scaling for robot in settings.chunks]
    return torch.tensor(list(hashlib.sha256(json.dumps(meaning).encode()).digest()))


def new_parts(
    backbone: Any,
    processor: Any,
    codec: Any,
    chunk: Mapping[str, Any],
    decoder_state: bool,
    state_size: int,
    options: dict[str, Any],
) -> Parts:
    """The arguments are those of `Policy.from_backbone`."""
    chunks, base = chunks_for(codec, chunk), None
    whole_number("state_size", state_size, 1, 2**16)
    if isinstance(backbone, (str, os.PathLike)):
        source = os.path.abspath(backbone) if os.path.isdir(backbone) else os.fspath(backbone)
        backbone = load_model(source, **options)
        processor = processor or _one_tile(load_processor(source, backbone.config, **options))
        revision = getattr(backbone.config, "_commit_hash", None) or options.get("revision")
        base = {"source": source, "revision": revision, "subfolder": options.get("subfolder", "")}
        base["digest"] = digest_of(backbone.base_model.state_dict())
    elif processor is None or options or not hasattr(backbone, "save_pretrained"):
        raise ActionCodec2Error(
            f"backbone is {show(type(backbone).__name__)}. Pass a model's name, or a transformers "
            "model with its processor= and no options for loading it."
        )
    if hasattr(type(backbone), "get_base_model"):
        raise ActionCodec2Error("Pass the model without PEFT, and call policy.add_adapter(config).")
    class_with_head(backbone.config)
    if type(backbone.config) not in transformers.MODEL_MAPPING:
        raise ActionCodec2Error(
            f"transformers has no model of the type {backbone.config.model_type!r}, so a saved "
            "policy could not be loaded. Use a backbone that it has, or build on ActionModule."
        )
    backbone = backbone.base_model.eval()
    words, hidden = usual_sizes(backbone)
    width = backbone.get_input_embeddings().weight.shape[1]
    scales = [_INPUT_GAIN * words, _OUTPUT_GAIN / (hidden * width**0.5)]
    state_as = "numbers" if decoder_state else "text"
    settings = Settings(
        codec.fingerprint,
        chunks,
        decoder_state,
        state_as,
        state_size,
        scales,
        {},
        base,
        pose=decoder_state,
    )
    return Parts(backbone, processor, pickle.loads(pickle.dumps(codec)), settings)


def _one_tile(processor: Any) -> Any:
    """SmolVLM would enlarge each picture and cut it into 17 tiles, which suits pages of text."""
    images: Any = getattr(processor, "image_processor", None)
    if getattr(images, "do_image_splitting", False):
        images.do_image_splitting = False
        images.size = type(images.size)(**dict(images.max_image_size))
    return processor


def adapted(backbone: Any, config: Any) -> Any:
    """The backbone inside PEFT's wrapper."""
    if hasattr(backbone, "peft_config"):
        raise ActionCodec2Error("The backbone has an adapter already, and a policy keeps just one.")
    config = copy(config)
    config.task_type = None  # The backbone has no head for any task.
    if config.is_prompt_learning:
        raise ActionCodec2Error("A policy takes adapters of weights, such as LoRA, and no prompts.")
    return optional("peft", "An adapter").get_peft_model(backbone, config)


def digest_of(weights: Mapping[str, Tensor]) -> str:
    """Of each tensor's bits, summed in runs. It is far faster than hashing them all."""
    digests = []
    for tensor in weights.values():
        bits = tensor.detach().flatten().float().view(torch.int32)
        sums = torch.stack([run.sum() for run in bits.tensor_split(_DIGESTED_RUNS)])
        digests.append(hashlib.sha256(sums.cpu().numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
