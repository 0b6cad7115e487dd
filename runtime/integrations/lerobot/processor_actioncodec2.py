"""The pipelines of the policy `actioncodec2`. A `Policy` prepares and moves its own inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lerobot.processor import (
    AddBatchDimensionProcessorStep,
    RenameObservationsProcessorStep,
    load_pretrained_policy_processors,
    make_policy_processor_pipelines,
)

from .checkpoint import Checkpoint
from .configuration_actioncodec2 import ActionCodec2Config
from .policy_source import policy_folder

_RENAME = "rename_observations_processor"


def make_actioncodec2_pre_post_processors(
    config: ActionCodec2Config, dataset_stats: Any = None, **renaming: Any
) -> Any:
    steps = [RenameObservationsProcessorStep(**renaming), AddBatchDimensionProcessorStep()]
    return make_policy_processor_pipelines(steps, [])


def make_actioncodec2_pre_post_processors_from_pretrained(
    config: ActionCodec2Config,
    pretrained_path: str | Path,
    *,
    revision: str | None,
    preprocessor_overrides: dict[str, Any] | None,
    preprocessor_config_filename: str,
    postprocessor_config_filename: str,
    **_: Any,
) -> Any:
    """LeRobot's commands also override a normaliser and a device step, and there are none."""
    renaming = (preprocessor_overrides or {}).get(_RENAME, {})
    if not policy_folder(Checkpoint(str(pretrained_path), {"revision": revision})):
        return make_actioncodec2_pre_post_processors(config, **renaming)
    return load_pretrained_policy_processors(
        pretrained_path,
        revision=revision,
        preprocessor_overrides={_RENAME: renaming},
        preprocessor_config_filename=preprocessor_config_filename,
        postprocessor_config_filename=postprocessor_config_filename,
    )
