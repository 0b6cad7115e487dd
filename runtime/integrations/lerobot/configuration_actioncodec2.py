"""The configuration of the policy `actioncodec2`."""

# LeRobot's parser reads the annotations, so they are not postponed.
from dataclasses import dataclass
from typing import Any

from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.optim import AdamWConfig, CosineDecayWithWarmupSchedulerConfig
from lerobot.policies import RTCConfig
from lerobot.utils.constants import ACTION

from ...checks import whole_number
from ...errors import ActionCodec2Error
from .policy_source import codec_named, saved_terms


@PreTrainedConfig.register_subclass("actioncodec2")
@dataclass
class ActionCodec2Config(PreTrainedConfig):  # type: ignore[misc]
    """How LeRobot's commands make, train and run a `Policy`.

    Attributes:
        codec, backbone: What a new policy is made from. A saved one brings its own.
        robot: The member to use, of a policy that was made with a family.
        chunk_size: The frames in a plan; by default the codec's, or the saved policy's.
        n_action_steps: How many of them `select_action` plays; by default all.
        samples, temperature: As for `Policy.act`.
        state_noise: As for `ChunkDataset`.
        margin, max_clamped_ticks: As for `codec.executor`.
        action_feature_names: LeRobot records these, and puts a robot's joints in their order.
        rtc_config: LeRobot sets this for real-time chunking.
    """

    codec: str | None = None
    backbone: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    robot: str | None = None
    chunk_size: int | None = None
    n_action_steps: int | None = None
    samples: int = 16
    temperature: float | None = None
    state_noise: float = 1.0
    margin: float | None = 0.1
    max_clamped_ticks: int | None = 50
    gradient_checkpointing: bool = False
    optimizer_lr: float = 5e-5
    scheduler_warmup_steps: int = 1_000
    scheduler_decay_steps: int = 100_000
    action_feature_names: list[str] | None = None
    rtc_config: RTCConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # LeRobot cuts its dataset and checks its simulator before it makes the policy.
        if self.pretrained_path and not (self.chunk_size and self.action_feature):
            horizon, space = saved_terms(self.pretrained_path, self.pretrained_revision, self.robot)
            self.chunk_size = self.chunk_size or horizon
            self.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (space.width,))}
            self.action_feature_names = list(space.names) if space.names else None
        if self.chunk_size is None:
            if (fit := codec_named(self.codec).fit_summary) is None:
                raise ActionCodec2Error(f"The codec {self.codec} was not fitted, so fit it first.")
            self.chunk_size = fit.horizon
        if self.n_action_steps is None:
            self.n_action_steps = self.chunk_size
        whole_number("n_action_steps", self.n_action_steps, 1, self.chunk_size)

    def validate_features(self) -> None:
        """The policy checks each observation against those that it was trained with."""

    def get_optimizer_preset(self) -> AdamWConfig:
        return AdamWConfig(lr=self.optimizer_lr, weight_decay=0.0, grad_clip_norm=1.0)

    def get_scheduler_preset(self) -> CosineDecayWithWarmupSchedulerConfig:
        return CosineDecayWithWarmupSchedulerConfig(
            num_warmup_steps=self.scheduler_warmup_steps,
            num_decay_steps=self.scheduler_decay_steps,
            peak_lr=self.optimizer_lr,
            decay_lr=self.optimizer_lr / 10,
        )

    @property
    def normalization_mapping(self) -> dict[str, Any]:
        """None, since a codec's tolerances and bounds are in the robot's own units."""
        return {}

    @property
    def action_delta_indices(self) -> list[int]:
        """A codec that was fitted without states counts from the action before the chunk."""
        return list(range(-1, self.chunk_size or 0))

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def reward_delta_indices(self) -> None:
        return None
