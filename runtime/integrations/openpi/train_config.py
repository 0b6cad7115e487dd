"""The three parts of a `TrainConfig` that change together: model, data and weight loader."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from typing import Any

from openpi.models.pi0_fast import Pi0FASTConfig
from openpi.training.config import TrainConfig
from openpi.transforms import ExtractFASTActions, Group, TokenizeFASTInputs

from ...checks import show, whole_number
from ...errors import ActionCodec2Error
from .carrying import ENTRY
from .model import AdaptedConfig
from .transforms import Writer, read_actions

# A configuration that is not wrapped would drop the adapter, and read the ids as FAST's. It fails
# to find the checkpoint's statistics in this subfolder, whose name tells why.
_STATISTICS = "needs_actioncodec2_with_adapter"


def adapted(config: Any, adapter: Any, max_decoding_steps: int | None) -> Any:
    """What `with_adapter` returns. It opens no file, as openpi builds every config on import."""
    if not isinstance(config, TrainConfig):
        raise ActionCodec2Error(f"config is {show(config)}; pass one of openpi's TrainConfigs.")
    # A subclass would lose what it overrides.
    if type(config.model) not in (Pi0FASTConfig, AdaptedConfig):
        raise ActionCodec2Error(
            f"The model of {config.name!r} is a {type(config.model).__name__}; it must be a "
            "Pi0FASTConfig. For a token model of your own, use OpenPiTokenizer."
        )
    if not isinstance(adapter, str | os.PathLike):
        raise ActionCodec2Error(
            f"adapter is {show(adapter)}; save it, and pass its folder or Hub repository."
        )
    if max_decoding_steps is not None:
        whole_number("max_decoding_steps", max_decoding_steps, 1, 2**24)
    settings = {own.name: getattr(config.model, own.name) for own in fields(Pi0FASTConfig)}
    settings |= {"adapter": os.fspath(adapter), "max_decoding_steps": max_decoding_steps}
    return replace(
        config,
        model=AdaptedConfig(**settings),
        data=_mixed_in(AdaptedData, config.data),
        weight_loader=_mixed_in(AdaptedLoader, config.weight_loader),
    )


def _mixed_in(mixin: type, original: Any) -> Any:
    """A copy with more behaviour. A wrapper would rename its command-line options."""
    if isinstance(original, mixin):
        return original
    kind = type(original)
    own: Any = object.__new__(type(kind.__name__, (mixin, kind), {}))
    vars(own).update(vars(original))
    return own


class AdaptedLoader:
    """Loads all the weights but the adapter, so a run may start from any checkpoint."""

    def load(self, params: Any) -> Any:
        weights = {key: value for key, value in params.items() if key != ENTRY}
        loaded = super().load(weights)  # type: ignore[misc]
        return {**loaded, ENTRY: params[ENTRY]}


class AdaptedData:
    """The same data, with the adapter's two transforms in place of FAST's."""

    def create(self, assets_dirs: Any, model_config: Any) -> Any:
        if not isinstance(model_config, AdaptedConfig):
            raise ActionCodec2Error(
                "The model was replaced after with_adapter; call that on the finished config."
            )
        # With no tokenizer named, openpi would download FAST.
        bare = replace(model_config, fast_model_tokenizer=_no_tokenizer)  # type: ignore[call-arg]
        data = super().create(assets_dirs, bare)  # type: ignore[misc]
        given, writer = data.model_transforms, TokenizeFASTInputs(Writer(model_config))
        inputs = _swapped(given.inputs, TokenizeFASTInputs, writer)
        outputs = _swapped(given.outputs, ExtractFASTActions, read_actions)
        # The statistics are loaded by now, so this names only their place in a checkpoint.
        asset_id = data.asset_id and f"{data.asset_id}/{_STATISTICS}"
        return replace(data, model_transforms=Group(inputs, outputs), asset_id=asset_id)


def _no_tokenizer(*_: Any, **__: Any) -> None:
    return None


def _swapped(transforms: Any, kind: Any, new: Any) -> list[Any]:
    if (count := sum(type(each) is kind for each in transforms)) != 1:
        raise ActionCodec2Error(
            f"The data's model_transforms hold {count} {kind.__name__}, and with_adapter replaces "
            "exactly one. Make them with openpi's ModelTransformFactory."
        )
    return [new if type(each) is kind else each for each in transforms]
