"""The page's commands for the type `actioncodec2`, for a few steps and in this process.

scripts/host_round_trip trains until the motion can be checked, and serves over a socket.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from threading import Event

import numpy as np
import pytest

from actioncodec2.cli import main
from scripts.host_round_trip.page import commands
from tests.integrations.pages import snippet
from tests.motion import episodes_of

pytest.importorskip("lerobot")

import draccus
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.remote_inference import ServerConfig, load_deployment

from examples.pixel_world import PIXELS, tiny_backbone
from scripts.host_round_trip.lerobot_run import TASK, server_settings
from scripts.host_round_trip.lerobot_stand_ins import RECORDING, SENT

SETTINGS = json.loads(server_settings({}))
NAMES = SETTINGS["action_feature"]["names"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs one of LeRobot's commands, in a folder where the page's policy has been trained."""

    def command(*words):
        patcher.setattr(sys, "argv", list(words))
        import_module(f"lerobot.scripts.{words[0].replace('-', '_')}").main()

    with pytest.MonkeyPatch.context() as patcher:
        patcher.chdir(tmp_path_factory.mktemp("page"))
        patcher.setattr("lerobot.scripts.lerobot_rollout.ProcessSignalHandler", Unsignalled)
        record()
        for part in tiny_backbone():
            part.save_pretrained("backbone")
        fitting, training = commands(snippet("lerobot", "--policy.codec"))
        assert main([*fitting[1:], "--horizon=8", "--vocab-size=400", "--primitives=ramp"]) == 0
        training += ["--policy.backbone=backbone", "--policy.device=cpu", "--policy.samples=2"]
        command(
            *training, "--steps=2", "--batch_size=2", "--num_workers=0", "--trackio.enable=false"
        )
        yield command


class Unsignalled:
    """LeRobot's own would keep this process's Ctrl-C."""

    def __init__(self, **_):
        self.shutdown_event = Event()


def record():
    vector = {"dtype": "float32", "shape": (6,), "names": NAMES}
    picture = {"dtype": "image", "shape": (PIXELS, PIXELS, 3), "names": ["h", "w", "channels"]}
    features = {"action": vector, "observation.state": vector, "observation.images.top": picture}
    dataset = LeRobotDataset.create("my-lab/arm", 30, features, "data/arm", use_videos=False)
    (episode,) = episodes_of(6, count=1, frames=61)
    pictures = np.full((60, *picture["shape"]), 99, np.uint8)
    for values in zip(episode[1:], episode[:-1], pictures, strict=True):
        dataset.add_frame(dict(zip(features, values, strict=True)) | {"task": TASK})
    dataset.save_episode()
    dataset.finalize()
    np.savez(RECORDING, states=episode[:12], pictures=pictures, names=NAMES, task=TASK)


def test_it_resumes_and_is_evaluated(run):
    run(
        "lerobot-train",
        "--config_path=run/checkpoints/last/pretrained_model/train_config.json",
        "--resume=true",
        "--steps=3",
    )
    (words,) = commands(snippet("lerobot", "lerobot-eval").replace("aloha", "replay"))
    run(*words, "--eval.n_episodes=1", "--eval.batch_size=1")
    assert np.load(SENT).shape == (12, 6)


def test_a_policys_own_folder_drives_a_robot(run):
    code = snippet("lerobot", "--inference.type=rtc").replace("so101_follower", "replay")
    ((program, path, *words),) = commands(code)
    own = "--policy.type=actioncodec2", f"{path.replace('path', 'pretrained_path')}/policy"
    waiting = [word for word in words if not word.startswith("--inference.")]
    Path(SENT).unlink(missing_ok=True)
    robot = "--robot.calibration_dir=calibration", "--return_to_initial_position=false"
    run(program, *own, *waiting, *robot, "--duration=0.3", "--play_sounds=false", "--device=cpu")
    assert np.load(SENT).shape[1] == 6


def test_the_servers_file_loads_it(run):
    assert "server.json" in snippet("lerobot", "lerobot-policy-server")
    runner, _ = load_deployment(draccus.decode(ServerConfig, SETTINGS))
    assert runner.capabilities.rtc_horizon == 8
