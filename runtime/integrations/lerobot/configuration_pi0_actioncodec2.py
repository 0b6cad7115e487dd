"""The configuration of the policy `pi0_actioncodec2`."""

# LeRobot's parser reads the annotations, so they are not postponed.
from dataclasses import dataclass

from lerobot.configs import PreTrainedConfig
from lerobot.policies.pi0_fast.configuration_pi0_fast import PI0FastConfig


@PreTrainedConfig.register_subclass("pi0_actioncodec2")
@dataclass
class PI0ActionCodec2Config(PI0FastConfig):  # type: ignore[misc]
    """pi0_fast's configuration, with a saved `FastAdapter` as its action tokenizer.

    Attributes:
        action_tokenizer_fingerprint: Filled in when the policy is first built. From then on, an
            adapter with any other is refused.
        on_cut: As in `FastAdapter`.
        token_features: Add the training kit's embeddings and output weights, which are made from
            each id's motion.
        fps: The robot's rate, which training fills in. Real-time chunking times its plans by it.
    """

    action_tokenizer_name: str = ""
    action_tokenizer_fingerprint: str | None = None
    on_cut: str = "raise"
    token_features: bool = False
    fps: float | None = None
