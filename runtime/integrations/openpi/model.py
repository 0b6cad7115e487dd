"""openpi's pi0-FAST, with an adapter among its weights and a loop that keeps to its grammar."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
from flax import nnx
from openpi.models.model import preprocess_observation
from openpi.models.pi0_fast import Pi0FAST, Pi0FASTConfig, make_attn_mask

from ...adapter.fitting import HOST_STEPS
from ...storage.loading import load_adapter_artifact
from .carrying import ENTRY, Carried
from .jax_loop import Generated, generate
from .tokenizer import OpenPiTokenizer


@dataclass(frozen=True)
class AdaptedConfig(Pi0FASTConfig):  # type: ignore[misc]
    """The model of `with_adapter`, whose arguments these fields are."""

    adapter: str = ""
    max_decoding_steps: int | None = None

    @cached_property
    def carried(self) -> Carried:
        """It is read late, since the statistics that it is fitted on need this configuration."""
        return Carried(load_adapter_artifact(self.adapter), self.action_horizon, self.action_dim)

    @property
    def steps(self) -> int:
        if self.max_decoding_steps is None:
            return max(HOST_STEPS, int(self.max_token_len))
        return self.max_decoding_steps

    def tokenizer(self) -> OpenPiTokenizer:
        return OpenPiTokenizer(
            self.max_token_len,
            adapter=self.carried.adapter,
            fingerprint=self.carried.adapter.fingerprint,
            action_dim=self.carried.width,
            max_decoding_steps=self.steps,
        )

    def create(self, rng: Any) -> AdaptedModel:
        return AdaptedModel(self, nnx.Rngs(rng))

    def load(self, params: Any, **options: Any) -> Any:
        """The model has the adapter that is in `params`, whatever `adapter` holds by now."""
        own = replace(self)
        found = Carried.among(params, self.action_horizon, self.action_dim)
        object.__setattr__(own, "carried", found)
        # Another zlib may pack the same adapter into another length, which openpi would refuse.
        entry = {found.name: found.signs()}
        return Pi0FASTConfig.load(own, {**params, ENTRY: entry}, **options)


class Constant(nnx.Variable):  # type: ignore[misc]
    """It is saved with the weights, but is no `nnx.Param`, so it is never trained."""


class AdaptedModel(Pi0FAST):  # type: ignore[misc]
    def __init__(self, config: AdaptedConfig, rngs: Any) -> None:
        carried, self._config = config.carried, config
        super().__init__(config, rngs)
        setattr(self, ENTRY, nnx.Dict({carried.name: Constant(jnp.asarray(carried.signs()))}))

    def sample_actions(self, rng: Any, observation: Any, *, temperature: Any = 0.0) -> Generated:
        """Each id has the position that it had in training, where openpi's own loop skips one."""
        config, language = self._config, self.PaliGemma.llm
        seen = preprocess_observation(None, observation, image_keys=list(observation.images))
        embedded, is_given, is_causal = self.embed_inputs(seen)
        (batch, size), steps = is_given.shape, config.steps
        places = jnp.broadcast_to(jnp.arange(size), (batch, size))
        last = jnp.where(is_given, places, 0).max(-1)

        # The cache is as long as the mask. It holds the prompt, its padding, and then the output.
        mask = jnp.pad(make_attn_mask(is_given, is_causal), ((0, 0), (0, 0), (0, steps)))
        hidden, cache, _ = language(
            embedded_prefix=embedded,
            positions=places,
            mask=mask,
            decode=True,
            return_prelogits=True,
        )
        logits, _ = language(pre_logits=hidden[jnp.arange(batch), last])

        def advance(tokens: Any, at: Any, cache: Any) -> tuple[Any, Any]:
            is_written = jnp.broadcast_to(jnp.arange(steps) <= at, (batch, steps))
            logits, cache, _ = language(
                tokens=tokens[:, None],
                positions=(last + 1 + at)[:, None],
                mask=jnp.concatenate([is_given, is_written], -1)[:, None],
                decode=True,
                kv_cache=cache,
            )
            return logits[:, 0], cache

        shape = config.action_horizon, config.action_dim
        return generate(
            config.tokenizer(), shape, (logits, cache), advance, steps, rng, temperature
        )
