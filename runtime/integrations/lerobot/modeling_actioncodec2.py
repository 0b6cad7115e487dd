"""A `Policy` behind LeRobot's interface. Its commands pass through the codec's executor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.distributed import is_main_process
from lerobot.policies import ExecutionMode, PreTrainedPolicy
from torch import Tensor

from ...arrays import Reals
from ...control.controller import PlanTerms
from ...control.executor import Executor
from ...errors import ActionCodec2Error
from ...keys import ANCHOR, STEP
from ...policy import Policy
from ...policy.rules import members
from ...policy.sampling import TEMPERATURE, temperature_for
from ...storage.hub import DOWNLOAD_OPTIONS
from .attempts import WARM_UP, Attempts, Batch, is_blank, warm_up
from .checkpoint import Checkpoint
from .configuration_actioncodec2 import ActionCodec2Config
from .items import observations, sensed, training_items
from .policy_source import SUBFOLDER, codec_named, of_robot, policy_folder
from .relay import Observation, Relay, ask_for_whole_left_overs, begin, left_overs, new_executor


class ActionCodec2Policy(PreTrainedPolicy):  # type: ignore[misc]
    """Observations and actions are in the robot's own units, and actions are on the CPU.

    Attributes:
        policy: The `Policy`.
    """

    config_class = ActionCodec2Config
    name = "actioncodec2"

    def __init__(
        self,
        config: ActionCodec2Config,
        policy: Policy | None = None,
        dataset_meta: Any = None,
        **_: Any,
    ) -> None:
        super().__init__(config)
        fps = getattr(dataset_meta, "fps", None)
        if policy is None:
            codec, dtype = codec_named(config.codec), config.dtype or torch.float32
            sizes: dict[str, Any] = {"horizon": config.chunk_size, "fps": fps}
            policy = Policy.from_backbone(config.backbone, codec, dtype=dtype, **sizes)
        self.policy, spec = policy, of_robot(policy.specs, config.robot)
        inputs = policy.settings.inputs.get(config.robot or "")
        codec = of_robot(members(policy.codec), config.robot)
        self._terms = PlanTerms(codec, spec.horizon, spec.fps, None)
        self._width = codec.action_space.width
        # Whether a plan depends on the commands before it, which an observation does not tell.
        self._needs_history = bool(inputs and {ANCHOR, STEP} & dict(inputs.numbers).keys())
        action, names = config.action_feature, list(codec.action_space.names or ())
        theirs = config.action_feature_names or ()
        for name, given, own in (
            ("chunk_size", config.chunk_size, spec.horizon),
            ("The action's width", action and action.shape[0], self._width),
            ("The order of the columns", set(theirs) == set(names) and theirs, names),
            ("The dataset's fps", spec.fps and fps, spec.fps),
        ):
            if given and given != own:
                raise ActionCodec2Error(
                    f"{name} is {given}, and the policy's is {own}. Fit a codec on this dataset, "
                    "and train a new policy with it."
                )
        if config.gradient_checkpointing:
            policy.gradient_checkpointing_enable()  # type: ignore[no-untyped-call]
        self._attempts = Attempts()
        self.init_rtc_processor()
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: Any = None, **options: Any
    ) -> ActionCodec2Policy:
        """From a checkpoint of LeRobot's, or from a folder or repository that a `Policy` saved."""
        source = str(pretrained_name_or_path)
        access = {name: options[name] for name in DOWNLOAD_OPTIONS if name in options}
        subfolder = policy_folder(Checkpoint(source, access))
        if config is None and subfolder:
            config = PreTrainedConfig.from_pretrained(source, **access)
        elif config is None:
            place: dict[str, Any] = {"pretrained_path": source}
            place["pretrained_revision"] = access.get("revision")
            config = cls.config_class(**place)
        loading = {"subfolder": subfolder, "device_map": config.device, "dtype": config.dtype}
        policy = Policy.from_pretrained(source, **loading, **access)
        wrapped: ActionCodec2Policy = cls(config, policy, options.get("dataset_meta")).eval()
        return wrapped

    def _save_pretrained(self, save_directory: Path) -> None:
        if is_main_process():
            self.policy.save_pretrained(save_directory / SUBFOLDER)
            self.config.save_pretrained(save_directory)

    def wrap_with_peft(self, *_: Any, **__: Any) -> Any:
        raise ActionCodec2Error(
            "LeRobot's PEFT would freeze the action module. Call add_adapter on a Policy, save it, "
            "and name that with --policy.pretrained_path."
        )

    def get_optim_params(self) -> list[torch.nn.Parameter]:
        return [own for own in self.parameters() if own.requires_grad]

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        """The mean loss of an id. The action is (B, T, D), or begins with the frame before that."""
        items = training_items(batch, self.config, self._terms, self.training)
        return self.policy(**self.policy.collate(items)).loss, {}

    def reset(self) -> None:
        self._executors: list[Executor] = []
        self._relays: list[Relay] = []
        self._queued = 0

    def count_queued_actions(self) -> int:
        return self._queued

    def drop_queued_actions(self) -> None:
        self._queued = 0
        for executor in self._executors:
            executor.drop_plans()

    def select_action(self, batch: Batch, **_: Any) -> Tensor:
        """This tick's commands, (B, D). Every `n_action_steps` ticks, it waits for a new plan."""
        if not self._queued:
            items = observations(batch, self.config)
            terms = self.policy.terms(items[0])
            self._executors = self._executors or [
                new_executor(terms, item, **self._bounds) for item in items
            ]
            pairs = zip(self._executors, items, strict=True)
            plans, seen = zip(*(begin(own, terms, item) for own, item in pairs), strict=True)
            for plan, chunk in zip(plans, self._chunks(seen), strict=True):
                plan.play(chunk)
            self._queued = self.config.n_action_steps
        self._queued -= 1
        return torch.from_numpy(np.array([own.next_frame() for own in self._executors]))

    def predict_action_chunk(
        self,
        batch: Batch,
        inference_delay: int | None = None,
        prev_chunk_left_over: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        """The commands (B, T, D) from this observation on, which take over from those left over."""
        items = observations(batch, self.config)
        if items[0].get("task") == WARM_UP and is_blank(batch, sensed(batch, self.config)):
            at_rest = dict.fromkeys((ANCHOR, STEP), np.zeros(self._width))
            generate = partial(self._act, [at_rest | item for item in items], slice(None), False)
            return warm_up(generate, (len(items), self._terms.horizon, self._width))
        if len(self._relays) != len(items):
            self._relays = [Relay(self.policy.terms(item), **self._bounds) for item in items]
        elif self._needs_history and inference_delay is None:
            raise ActionCodec2Error(
                "This policy's chunks count from the commands before them, and plain chunks do not "
                "tell which were played. Use select_action or real-time chunking, or call reset()."
            )
        olds = left_overs(prev_chunk_left_over, len(items), self._width)
        robots = list(zip(self._relays, items, olds, strict=True))
        seen = [relay.begin(item, old, self.config.n_action_steps) for relay, item, old in robots]
        pairs = zip(self._relays, self._chunks(seen), strict=True)
        return torch.from_numpy(np.array([own.finish(new, inference_delay) for own, new in pairs]))

    def supports_rtc(self) -> bool:
        return True

    def init_rtc_processor(self) -> None:
        ask_for_whole_left_overs(self.config)

    def chunk_inference_spec(self) -> Any:
        spec = super().chunk_inference_spec()
        return replace(spec, modes=(ExecutionMode.RTC_GUIDED,)) if self._needs_history else spec

    def validate_chunk_input_features(self, features: Any) -> None:
        """A policy that LeRobot did not train has no `input_features`, and checks for itself."""
        if self.config.input_features:
            super().validate_chunk_input_features(features)

    @property
    def _bounds(self) -> dict[str, Any]:
        return {"margin": self.config.margin, "max_clamped_ticks": self.config.max_clamped_ticks}

    def _chunks(self, seen: Sequence[Observation]) -> Reals:
        return self._attempts.chunks(partial(self._act, seen), len(seen))

    def _act(self, seen: Sequence[Observation], part: slice, is_retry: bool) -> Reals:
        samples, given = self.config.samples, self.config.temperature
        usual = temperature_for(samples) if given is None else given
        return self.policy.act(seen[part], samples, temperature=max(usual, TEMPERATURE * is_retry))
