"""What LeRobot's commands get in place of a robot, a simulator and large networks.

Run as a module, it takes one of those commands and runs it with these in place.
"""

import string
import sys
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tokenizers
import transformers
from lerobot.envs import EnvConfig
from lerobot.policies.pi0_fast import modeling_pi0_fast
from lerobot.robots import Robot, RobotConfig

# Files in the working folder: what the stand-ins show, and the commands that they were sent.
RECORDING, SENT = "recording.npz", "sent.npy"
CAMERA = "top"
_TEXT_SIZE = 2400


class Replay:
    """Shows a recording's next frame after each command, whatever the command was."""

    def __init__(self) -> None:
        self.recording = dict(np.load(RECORDING))
        self.names: list[str] = self.recording["names"].tolist()
        self.sent: list[Any] = []

    def frame(self, key: str) -> Any:
        frames = self.recording[key]
        return frames[min(len(self.sent), len(frames) - 1)]

    def send(self, command: Any) -> None:
        self.sent.append(np.array(command))
        np.save(SENT, self.sent)


@RobotConfig.register_subclass("replay")
@dataclass
class ReplayArmConfig(RobotConfig):  # type: ignore[misc]
    port: str = ""


class ReplayArm(Robot):  # type: ignore[misc]
    config_class, name = ReplayArmConfig, "replay"
    is_calibrated = supports_command_hold = True
    is_connected = _has_stalled = False

    def __init__(self, config: ReplayArmConfig) -> None:
        super().__init__(config)
        self._replay = Replay()

    @property
    def action_features(self) -> dict[str, Any]:
        return dict.fromkeys(self._replay.names, float)

    @property
    def observation_features(self) -> dict[str, Any]:
        return self.action_features | {CAMERA: self._replay.frame("pictures").shape}

    def get_observation(self) -> dict[str, Any]:
        joints = zip(self._replay.names, self._replay.frame("states").tolist(), strict=True)
        return dict(joints) | {CAMERA: self._replay.frame("pictures")}

    def send_action(self, action: dict[str, float]) -> dict[str, float]:
        if not self._has_stalled:
            self._replay.send([action[name] for name in self._replay.names])
        return action

    def connect(self, calibrate: bool = True) -> None:
        self.is_connected = True

    def disconnect(self) -> None:
        self.is_connected = False

    def hold(self) -> None:
        """Only unbroken motion is recorded, which shows whether plans did overlap."""
        self._has_stalled = bool(self._replay.sent)

    def configure(self) -> None:
        """It has no motors."""

    calibrate = configure


class ReplayWorld(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self) -> None:
        self._replay, spaces = Replay(), gymnasium.spaces
        self.action_space = joints = spaces.Box(-1e3, 1e3, (len(self._replay.names),))
        pixels = spaces.Dict({CAMERA: spaces.Box(0, 255, self.render().shape, np.uint8)})
        self.observation_space = spaces.Dict({"agent_pos": joints, "pixels": pixels})
        self.task_description = str(self._replay.recording["task"])

    def render(self) -> Any:
        return self._replay.frame("pictures")

    def reset(self, **_: Any) -> Any:
        self._replay = Replay()
        return self._seen(), {"is_success": False}

    def step(self, action: Any) -> Any:
        self._replay.send(action)
        return self._seen(), 0.0, False, False, {"is_success": False}

    def _seen(self) -> dict[str, Any]:
        return {"agent_pos": self._replay.frame("states"), "pixels": {CAMERA: self.render()}}


@EnvConfig.register_subclass("replay")
@dataclass
class ReplayWorldConfig(EnvConfig):  # type: ignore[misc]
    task: str = "Replay-v0"

    def sim_settings(self) -> dict[str, Any]:
        replay = Replay()
        if self.gym_id not in gymnasium.registry:
            frames = len(replay.recording["states"])
            gymnasium.register(self.gym_id, lambda **_: ReplayWorld(), max_episode_steps=frames)
        names = dict.fromkeys(("state_names", "action_names"), tuple(replay.names))
        settings: dict[str, Any] = super().sim_settings()
        return settings | names | {"control_mode": "position"}


def save_text_tokenizer(folder: Path) -> None:
    """Like PaliGemma's, its last ids are free for actions. A number of the state is one id."""
    words = ["Action", "Task", "State", *(f" {number}" for number in range(-1, 256))]
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    pieces = [*special.values(), *words, *string.printable]
    pieces += [f"<unused{index}>" for index in range(_TEXT_SIZE - len(pieces))]
    ids = {piece: at for at, piece in enumerate(pieces)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    pattern = tokenizers.Regex(r"Action|Task|State| -?\d+|[\s\S]")
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Split(pattern, "isolated")
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special).save_pretrained(folder)


def shrink_pi0() -> None:
    """pi0_fast has no setting for its size, so the sizes are changed on their way to PaliGemma."""
    build = modeling_pi0_fast.PaliGemmaForConditionalGenerationWithPiGemma

    def shrunk(config: Any) -> Any:
        for part in (config.text_config, config.vision_config):
            part.hidden_size, part.intermediate_size = 64, 128
            part.num_hidden_layers, part.num_attention_heads = 1, 2
        config.text_config.num_hidden_layers = 2
        config.text_config.head_dim, config.text_config.vocab_size = 32, _TEXT_SIZE
        config.vision_config.projection_dim, config.vision_config.image_size = 64, 28
        return build(config=config)

    modeling_pi0_fast.PaliGemmaForConditionalGenerationWithPiGemma = shrunk


if __name__ == "__main__":
    shrink_pi0()
    del sys.argv[0]
    (command,) = entry_points(group="console_scripts", name=sys.argv[0])
    sys.exit(command.load()())
