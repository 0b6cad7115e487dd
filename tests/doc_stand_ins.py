"""What the manual's examples take for granted: a dataset, a robot, a model and a Hub.

Any page may use the names in `SHARED` and the folder `my_dataset`. `STAND_INS` holds what only one
page needs, under the stem of its file name. All of them run in the page's own empty folder.
"""

import json
import re
import shutil
import sys
import threading
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear
from actioncodec2.control.worker import THREAD_NAME
from tests.integrations.pages import DOCS
from tests.loopback_hub import LoopbackHub
from tests.text_tokenizers import transformers_tokenizer

FPS = 30
NAMES = ["shoulder", "elbow", "wrist", "gripper"]


@cache
def hub():
    """The only Hub that the page's process knows. The page is logged in to it."""
    return LoopbackHub()


@cache
def recordings():
    """Twenty episodes of three joints and a gripper: actions (150, 4), and the states that lag."""
    random, time = np.random.default_rng(0), np.arange(150)[:, None] / FPS
    pairs = []
    for _ in range(20):
        joints = 0.5 * np.sin(time * random.uniform(0.5, 1.5, 3) + random.uniform(0, 6, 3))
        actions = np.hstack([joints, time > random.uniform(1, 4)]).astype(np.float32)
        robot, states = Robot(actions[0]), []
        for action in actions:
            states.append(robot.state())
            robot.send(action)
        pairs.append((actions, np.float32(states)))
    return pairs


class Robot:
    """The arm of `recordings`. In each tick its joints cover half of the way to their command."""

    def __init__(self, state=(0, 0, 0, 0)):
        self._state, self.sent, self.stopped = np.array(state, float), [], False

    def state(self):
        return self._state.copy()

    def camera(self):
        return np.zeros((8, 8, 3), np.uint8)

    def observe(self):
        seen = {"observation.state": self.state(), "observation.images.top": self.camera()}
        return seen | {"task": "Pick up the cube."}

    @property
    def is_done(self):
        return len(self.sent) >= 10

    def send(self, command):
        self.sent.append(command)
        self._state = np.append((self._state[:3] + command[:3]) / 2, command[3])

    def wait_for_next_tick(self):
        """Time stands still while a policy generates, so a slow machine makes no tick late."""
        for thread in threading.enumerate():
            if thread.name == THREAD_NAME:
                thread.join()

    def stop(self):
        self.stopped = True


def save_dataset(folder="my_dataset"):
    """`recordings` as a LeRobot dataset."""
    import pyarrow.parquet

    root = Path(folder)
    (root / "data/chunk-000").mkdir(parents=True)
    (root / "meta").mkdir()
    field = {"dtype": "float32", "shape": [len(NAMES)], "names": NAMES}
    features = {"action": field, "observation.state": field}
    info = {"codebase_version": "v3.0", "fps": FPS, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    frames = [
        {
            "action": a.tolist(),
            "observation.state": s.tolist(),
            "episode_index": e,
            "frame_index": f,
        }
        for e, pair in enumerate(recordings())
        for f, (a, s) in enumerate(zip(*pair, strict=True))
    ]
    table = pyarrow.Table.from_pylist(frames)
    pyarrow.parquet.write_table(table, root / "data/chunk-000/file-000.parquet")
    return root


def language_model(vocab_size=4800):
    """It has random weights, and room for the text tokenizer's 2,400 ids and a codec's 2,048."""
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=vocab_size, num_attention_heads=1, pad_token_id=0, eos_token_id=1, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


SHARED = {
    "episodes": lambda: [actions for actions, _ in recordings()],
    "states": lambda: [states for _, states in recordings()],
    "robot": Robot,
    "model": language_model,
    "tokenizer": transformers_tokenizer,
}


class _Variables(dict):
    """Makes a shared stand-in when it is first read, since a model is slow to import."""

    def __missing__(self, name):
        self[name] = SHARED[name]()
        return self[name]


def variables_for(page, codes):
    if any("my_dataset" in code for code in codes):
        save_dataset()
    return _Variables(STAND_INS.get(page.stem, dict)())


def fitted_codec():
    actions, states = zip(*recordings(), strict=True)
    space = ActionSpace([Linear(range(3), tolerance=0.01), Levels([3], values=[0, 1])])
    return ActionCodec2(space).fit(actions, FPS, vocab_size=256, states=states, progress=False)


def lerobot_frames(repo_id, delta_timestamps):
    """The items of a `LeRobotDataset` of the first recording."""
    actions, states = recordings()[0]
    ahead = np.rint(np.multiply(delta_timestamps["action"], FPS)).astype(int)
    return [
        {
            "action": actions.take(at + ahead, axis=0, mode="clip"),
            "action_is_pad": at + ahead >= len(actions),
            "observation.state": state,
            "observation.images.top": np.zeros((3, 8, 8), np.float32),
            "task": "Pick up the cube.",
        }
        for at, state in enumerate(states)
    ]


def save_backbone(kind, name):
    """A tiny model in a folder with the name of a page's model."""
    from tests.policy.backbones import backbone

    for part in backbone(kind):
        part.save_pretrained(name)


def for_training():
    """A codec, a backbone, a LeRobot dataset, and two steps of training."""
    import transformers

    fitted_codec().save_pretrained("my_codec")
    save_backbone("smolvlm", "HuggingFaceTB/SmolVLM-256M-Instruct")
    short = partial(transformers.TrainingArguments, max_steps=2, use_cpu=True, report_to=[])
    sys.modules["transformers"].TrainingArguments = short
    sys.modules["lerobot.datasets.lerobot_dataset"] = SimpleNamespace(LeRobotDataset=lerobot_frames)
    return {}


def for_the_policys_reference():
    fitted_codec().save_pretrained("my_codec")
    save_backbone("llama", "HuggingFaceTB/SmolLM2-135M")
    old = Path(__file__).parent / "fixtures" / "checkpoints_with_aids"
    shutil.copytree(old / "plain", "old_policy")
    shutil.copytree(old / "codec", "old_policy/codec")
    return {}


def for_running():
    """The folder that the training page saves. Its policy is not trained, so it gets clamped."""
    from tests.policy.backbones import new_policy

    new_policy("smolvlm", fitted_codec()).save_pretrained("policy")
    return {}


def for_a_family():
    """The page's own `robots.json`, and a dataset for each of its robots."""
    text = re.search(r"```json\n(.*?)```", (DOCS / "families.md").read_text("utf-8"), re.S)[1]
    Path("robots.json").write_text(text)
    for robot in json.loads(text).values():
        save_dataset(robot["data"])
    return {}


def for_the_adapter():
    import torch

    return {"input_ids": torch.tensor([[2, 3]]), "eos_token_id": 1, "first_id": 10}


def the_loaded_policy_has_its_codec_and_acted(variables):
    assert variables["policy"].codec.fingerprint == variables["codec"].fingerprint
    assert variables["chunk"].shape == (FPS, len(NAMES))


def the_robot_moved_and_was_stopped(variables):
    robot = variables["robot"]
    assert np.ptp(robot.sent, axis=0).any()
    assert robot.stopped


STAND_INS = {
    "train": for_training,
    "policy": for_the_policys_reference,
    "README": for_running,
    "run": for_running,
    "serve": for_running,
    "fast": for_the_adapter,
    "families": for_a_family,
}
# What must hold of a page's variables once it has run.
CHECKS = {
    "train": the_loaded_policy_has_its_codec_and_acted,
    "run": the_robot_moved_and_was_stopped,
}
