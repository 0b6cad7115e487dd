"""pi0_fast's processor pipelines, with our step in place of FAST's."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lerobot.policies.pi0_fast.processor_pi0_fast import (
    make_pi0_fast_pre_post_processors,
    make_pi0_fast_pre_post_processors_from_pretrained,
)
from lerobot.processor import ActionTokenizerProcessorStep, load_pretrained_policy_processors

from ...checks import check_fingerprint
from ...errors import ActionCodec2Error
from .checkpoint import Checkpoint
from .configuration_pi0_actioncodec2 import PI0ActionCodec2Config
from .loading import adapter_for, naming_a_blank_tokenizer
from .step import ActionCodec2ProcessorStep

_FAST_STEP = "action_tokenizer_processor"


def make_pi0_actioncodec2_pre_post_processors(
    config: PI0ActionCodec2Config, dataset_stats: Any = None
) -> tuple[Any, Any]:
    step = _step(config, None)
    with naming_a_blank_tokenizer(config):
        return _replacing(step, *make_pi0_fast_pre_post_processors(config, dataset_stats))


def make_pi0_actioncodec2_pre_post_processors_from_pretrained(
    config: PI0ActionCodec2Config,
    pretrained_path: str | Path,
    *,
    dataset_stats: Any = None,
    dataset_meta: Any = None,
    **options: Any,
) -> tuple[Any, Any]:
    """A pi0_fast checkpoint brings FAST's step, which would train ids that we cannot decode."""
    checkpoint = Checkpoint(str(pretrained_path), {"revision": options.get("revision")})
    step = _step(config, checkpoint)
    saved = checkpoint.read(options["preprocessor_config_filename"])
    if any(entry.get("registry_name") == _FAST_STEP for entry in saved["steps"]):
        # Handing that step an object keeps it from fetching and running FAST's code.
        unused = {
            "action_tokenizer_input_object": step.action_tokenizer,
            "paligemma_tokenizer_name": config.text_tokenizer_name,
            "trust_remote_code": config.trust_remote_code,
        }
        overrides = (options.pop("preprocessor_overrides", None) or {}) | {_FAST_STEP: unused}
        pipelines = make_pi0_fast_pre_post_processors_from_pretrained(
            config, str(pretrained_path), preprocessor_overrides=overrides, **options
        )
    else:
        pipelines = load_pretrained_policy_processors(
            pretrained_path, trust_remote_code=config.trust_remote_code, **options
        )
    return _replacing(step, *pipelines)


def _step(
    config: PI0ActionCodec2Config, checkpoint: Checkpoint | None
) -> ActionCodec2ProcessorStep:
    options: dict[str, Any] = {
        "action_tokenizer_name": config.action_tokenizer_name,
        "action_tokenizer_input_object": adapter_for(config, checkpoint),
        "trust_remote_code": config.trust_remote_code,
        "max_action_tokens": config.max_action_tokens,
        "fast_skip_tokens": config.fast_skip_tokens,
        "paligemma_tokenizer_name": config.text_tokenizer_name,
    }
    step: ActionCodec2ProcessorStep = ActionCodec2ProcessorStep(**options)
    return step


def _replacing(step: ActionCodec2ProcessorStep, before: Any, after: Any) -> tuple[Any, Any]:
    """The policy decodes by its configuration, so the step that encodes must come from it too."""
    if not any(isinstance(old, ActionTokenizerProcessorStep) for old in before.steps):
        raise ActionCodec2Error(
            "The checkpoint's preprocessor has no action tokenizer step; name a pi0_fast or "
            "pi0_actioncodec2 checkpoint."
        )
    for old in before.steps:
        if isinstance(old, ActionCodec2ProcessorStep):
            check_fingerprint(step.action_tokenizer, old.fingerprint)
    before.steps = [
        step if isinstance(old, ActionTokenizerProcessorStep) else old for old in before.steps
    ]
    return before, after
