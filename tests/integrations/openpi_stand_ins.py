"""As little of openpi and Flax as `with_adapter` touches. The round trip runs the real ones.

The language model knows a table of logits by position, so a loop that miscounts writes other ids.
"""

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp

from tests.text_tokenizers import CharacterPieces


@dataclass(frozen=True)
class Pi0FASTConfig:
    action_dim: int = 32
    action_horizon: int = 32
    max_token_len: int = 250
    fast_model_tokenizer: Any = None
    fast_model_tokenizer_kwargs: Any = None

    def load(self, params):
        model = self.create(None)
        model.table = params["PaliGemma"]
        return model


class Pi0FAST:
    def __init__(self, config, rngs):
        self.PaliGemma = SimpleNamespace(llm=self._language)

    def embed_inputs(self, seen):
        return seen.tokens, seen.mask, seen.mask

    def _language(self, positions=None, pre_logits=None, return_prelogits=False, **_):
        if pre_logits is not None:
            return self.table[pre_logits], None
        return positions if return_prelogits else self.table[positions], (), None


@dataclass(frozen=True)
class TrainConfig:
    name: str
    model: Any
    data: Any
    weight_loader: Any


@dataclass(frozen=True)
class TokenizeFASTInputs:
    tokenizer: Any


@dataclass(frozen=True)
class ExtractFASTActions(TokenizeFASTInputs):
    pass


@dataclass(frozen=True)
class Group:
    inputs: Any
    outputs: Any


@dataclass(frozen=True)
class DataConfig:
    model_transforms: Any = None
    asset_id: str | None = None
    prompt_from_task: bool = False


@dataclass(frozen=True)
class LeRobotLiberoDataConfig:
    repo_id: str
    base_config: Any

    def create(self, assets_dirs, model):
        tokenizer = model.fast_model_tokenizer(model.max_token_len)
        transforms = Group([TokenizeFASTInputs(tokenizer)], [ExtractFASTActions(tokenizer)])
        return DataConfig(transforms, self.repo_id)


@dataclass(frozen=True)
class CheckpointWeightLoader:
    path: str

    def load(self, params):
        (key,) = params  # openpi refuses weights that the checkpoint lacks.
        return {key: self.path}


class Variable:
    def __init__(self, value):
        self.value = value


def make_attn_mask(is_given, is_causal):
    return is_given[:, None] & is_given[..., None]


def preprocess_observation(rng, observation, image_keys):
    return observation


def maybe_download(url, gs):
    return SimpleNamespace(read_bytes=bytes)


def observation(tokens, mask):
    return SimpleNamespace(
        tokens=jnp.asarray(tokens)[None], mask=jnp.asarray(mask)[None], images={}
    )


nnx = SimpleNamespace(Variable=Variable, Dict=dict, Rngs=lambda rng: rng)
pi0_fast = weight_loaders = sys.modules[__name__]
_MODULES = "models.model", "models.pi0_fast", "shared.download", "training.config", "transforms"


def install(monkeypatch):
    for name in ["flax", *(f"openpi.{name}" for name in _MODULES)]:
        monkeypatch.setitem(sys.modules, name, sys.modules[__name__])
    pieces = SimpleNamespace(SentencePieceProcessor=lambda model_proto: CharacterPieces())
    monkeypatch.setitem(sys.modules, "sentencepiece", pieces)
