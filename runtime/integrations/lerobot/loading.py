"""Finds the adapter that a policy was trained with, and loads it as data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

from lerobot.utils.hub import split_hub_reference
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from ...adapter.fast import FastAdapter
from ...checks import check_fingerprint, show
from ...errors import ActionCodec2Error
from .checkpoint import Checkpoint
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config

_COPY = "action_tokenizer"  # Where LeRobot's step saves its tokenizer.


def load_adapter(name: str | None, fingerprint: str | None) -> FastAdapter:
    """`name` is a folder, or LeRobot's `owner/name` or `owner/name@revision`."""
    if not name:
        raise ActionCodec2Error(
            "action_tokenizer_name is missing; name the folder or repository of a saved "
            "FastAdapter."
        )
    source, revision = split_hub_reference(name)
    return FastAdapter.from_pretrained(source, revision=revision, fingerprint=fingerprint)


def adapter_for(config: PI0ActionCodec2Config, checkpoint: Checkpoint | None) -> FastAdapter:
    """The adapter that agrees with the configuration, and with each checkpoint in play."""
    saved = [] if checkpoint is None else [(checkpoint, checkpoint.read("config.json"))]
    # With PEFT or sharded weights, only the configuration names the trained checkpoint. It may
    # also name a parent that is long gone.
    if config.pretrained_path and not (
        checkpoint and checkpoint.source == str(config.pretrained_path)
    ):
        named = Checkpoint(str(config.pretrained_path), {"revision": config.pretrained_revision})
        with suppress(ActionCodec2Error):
            saved.append((named, named.read("config.json")))
    adapter = _saved_copy(config, saved) or load_adapter(config.action_tokenizer_name, None)
    check_fingerprint(adapter, config.action_tokenizer_fingerprint)
    for _, settings in saved:
        check_fingerprint(adapter, settings.get("action_tokenizer_fingerprint"))
        _check_skip(config, adapter, settings)
    return adapter


def _check_skip(config: PI0ActionCodec2Config, adapter: FastAdapter, settings: Any) -> None:
    """Shifted ids spoil an opening. With none, the grammar would make other motion of them."""
    trained = settings.get("fast_skip_tokens", config.fast_skip_tokens)
    has_opening = adapter.openings.frames is None
    if has_opening or not settings.get("action_tokenizer_fingerprint"):
        return
    if trained != config.fast_skip_tokens:
        raise ActionCodec2Error(
            f"fast_skip_tokens is {config.fast_skip_tokens}, but the checkpoint was trained with "
            f"{show(trained)}, so its ids would mean other motion. Use that value."
        )


def _saved_copy(
    config: PI0ActionCodec2Config, saved: list[tuple[Checkpoint, Any]]
) -> FastAdapter | None:
    """A saved name is often a folder on another machine. A name that the caller chose stands."""
    name, is_pinned = config.action_tokenizer_name, bool(config.action_tokenizer_fingerprint)
    for checkpoint, settings in saved:
        fingerprint = settings.get("action_tokenizer_fingerprint")
        is_inherited = is_pinned and name == settings.get("action_tokenizer_name")
        if fingerprint and (is_inherited or not name):
            # A policy that was saved without its processors has no copy.
            with suppress(ActionCodec2Error):
                return FastAdapter.from_pretrained(
                    checkpoint.source,
                    subfolder=_COPY,
                    fingerprint=fingerprint,
                    **checkpoint.options,
                )
    return None


@contextmanager
def naming_a_blank_tokenizer(config: PI0ActionCodec2Config) -> Iterator[None]:
    """Gives pi0_fast's constructors an action tokenizer to load that the caller then replaces.

    They load it through `AutoProcessor`, which for an adapter would run the code in its folder.
    """
    name = config.action_tokenizer_name
    with TemporaryDirectory() as folder:
        PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE())).save_pretrained(folder)
        config.action_tokenizer_name = folder
        try:
            yield
        finally:
            config.action_tokenizer_name = name
