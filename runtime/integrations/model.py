"""The codec as a transformers model, which is what `AutoModel` returns."""

from __future__ import annotations

import os
from typing import Any, SupportsIndex

import torch
from transformers import PretrainedConfig, PreTrainedModel

from ..codec import ActionCodec2
from ..policy.devices import device_of
from ..remote import importable

# `Trainer` and accelerate pass these to every model. This one has no weights for them to concern.
_WEIGHT_OPTIONS = ("state_dict", "safe_serialization", "max_shard_size", "save_function")


class ActionCodec2Model(PreTrainedModel):
    """An `ActionCodec2` whose arrays come back as tensors on the model's device.

    Whatever is not defined here is the codec's own. The work is done on the CPU wherever the model
    is, and the tables are not buffers, so `.to(torch.bfloat16)` cannot round them.
    """

    config_class = PretrainedConfig
    main_input_name = "actions"

    def __init__(self, codec: ActionCodec2, config: PretrainedConfig | None = None) -> None:
        super().__init__(PretrainedConfig() if config is None else config)
        self.codec = codec
        # `.device` and `.dtype` are read from the first parameter.
        self.placement = torch.nn.Parameter(torch.empty(0), requires_grad=False)
        self.post_init()  # type: ignore[no-untyped-call]

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        source: str | os.PathLike[str],
        *,
        config: PretrainedConfig | None = None,
        device_map: Any = None,
        **options: Any,
    ) -> ActionCodec2Model:
        """Load as `ActionCodec2.from_pretrained` does, onto the device that `device_map` names."""
        device = device_of(device_map)
        model = cls(ActionCodec2.from_pretrained(source, **options), config)
        torch.nn.Module.to(model, device)
        model.train(False)
        return model

    def save_pretrained(  # type: ignore[override]
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **options: Any
    ) -> list[str]:
        """Save the codec. The folder loads as a model and as a processor alike."""
        options = _without_weight_options(options)
        return self.codec.save_pretrained(save_directory, **options) if is_main_process else []

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Push the codec. The repository loads as a model and as a processor alike."""
        return self.codec.push_to_hub(repo_id, **_without_weight_options(options))

    def fit(self, *args: Any, **options: Any) -> ActionCodec2Model:
        """Fit the codec in place, and return the model."""
        self.codec.fit(*args, **options)
        return self

    def forward(self, actions: Any, *args: Any, **options: Any) -> dict[str, Any]:
        """Encode (B, T, D) actions into `input_ids` and `attention_mask`, each (B, L)."""
        # Rows of unequal length fit no tensor.
        options.setdefault("return_tensors", "pt" if options.setdefault("padding", True) else None)
        batch = self.codec(actions, *args, **options)
        return {
            key: value.to(self.device) if isinstance(value, torch.Tensor) else value
            for key, value in batch.items()
        }

    def decode(self, *args: Any, **options: Any) -> torch.Tensor:
        """Decode rows into (B, T, D) actions: float32 unless `dtype=` says otherwise."""
        if isinstance(options.get("dtype"), torch.dtype):
            options["dtype"] = str(options["dtype"]).removeprefix("torch.")
        return torch.from_numpy(self.codec.decode(*args, **options)).to(self.device)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or "codec" not in vars(self):
                raise
            return getattr(self.codec, name)

    def __dir__(self) -> list[str]:
        public = (name for name in dir(self.codec) if not name.startswith("_"))
        return sorted({*object.__dir__(self), *public})


def _without_weight_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in _WEIGHT_OPTIONS}
