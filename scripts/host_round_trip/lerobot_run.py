"""Runs the commands of docs/hosts/lerobot.md in the real LeRobot, and checks the motion."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.inference import ChunkRequest, ExecutionMode, ObservationSnapshot
from lerobot.inference import RemoteInferenceConfig as ClientConfig
from lerobot.policies import ActionQueue, RTCConfig
from lerobot.remote_inference import RemoteClient

from actioncodec2 import ActionCodec2, FastAdapter, load_episodes
from examples.pixel_world import PIXELS, tiny_backbone

from . import page
from .lerobot_stand_ins import CAMERA, RECORDING, SENT, save_text_tokenizer

# The steps in which each type learns the stretches by heart.
STEPS = {"actioncodec2": 600, "pi0_actioncodec2": 1000}
FRAMES, STRETCHES, TASK = 30, 2, "Pick up the cube."
_STATE, _PICTURE = "observation.state", f"observation.images.{CAMERA}"
_ENDPOINT = "tcp/127.0.0.1:7447"
_ARM = {"so101_follower": "replay"}
# The stretches are slowed to this rate, so that a busy CPU can plan in real time.
_FPS = 10
_ROLLOUT = [f"--fps={_FPS}", "--duration=8"]
_ROLLOUT += ["--return_to_initial_position=false", "--play_sounds=false"]
_TRAINING = ["--policy.device=cpu", "--policy.optimizer_lr=0.004", "--trackio.enable=false"]
_TRAINING += ["--batch_size=16", "--num_workers=0", "--log_freq=100"]
_STARTING_SECONDS = 300


@dataclass
class Stretch:
    """FRAMES of an episode, with a picture for each that tells it from all the others."""

    actions: Any
    states: Any
    pictures: Any

    def chunk(self, first: int) -> Any:
        """Past the end, the robot holds still."""
        return self.actions[np.minimum(first + np.arange(FRAMES), FRAMES - 1)]


def write_lessons(source: Path, work: Path) -> list[Stretch]:
    """`data/arm`, with the stretch of each first episode in which the robot gets farthest."""
    info, stats = (json.loads((source / f"meta/{n}.json").read_text()) for n in ("info", "stats"))
    features = {key: info["features"][key] for key in ("action", _STATE)}
    features = {key: own | {"shape": tuple(own["shape"])} for key, own in features.items()}
    axes = ["height", "width", "channels"]
    features[_PICTURE] = {"dtype": "image", "shape": (PIXELS, PIXELS, 3), "names": axes}
    folder, random, stretches = work / "data/arm", np.random.default_rng(0), []
    dataset = LeRobotDataset.create("my-lab/arm", _FPS, features, folder, use_videos=False)
    for episode in list(load_episodes(source))[:STRETCHES]:
        actions, states = (np.array(own, np.float32) for own in (episode.actions, episode.states))
        first = int(np.abs(actions[FRAMES:] - actions[:-FRAMES]).sum(axis=1).argmax())
        blocks = random.integers(0, 256, (FRAMES, 4, 4, 3), np.uint8)
        pictures = blocks.repeat(PIXELS // 4, 1).repeat(PIXELS // 4, 2)
        parts = actions[first : first + FRAMES], states[first : first + FRAMES], pictures
        stretches.append(Stretch(*parts))
        for action, state, picture in zip(*parts, strict=True):
            dataset.add_frame({"action": action, _STATE: state, _PICTURE: picture, "task": TASK})
        dataset.save_episode()
    dataset.finalize()
    # LeRobot must normalise as it would for the whole dataset, which the adapter is fitted on.
    own = json.loads((path := folder / "meta/stats.json").read_text())
    path.write_text(json.dumps(own | {key: stats[key] for key in ("action", _STATE)}))
    names = features["action"]["names"]
    np.savez(work / RECORDING, **vars(stretches[0]), names=names, task=TASK)
    return stretches


def server_settings(changes: Mapping[str, str]) -> str:
    """The page's `server.json`, for a CPU and the small pictures."""
    text = (page.ROOT / "docs/hosts/lerobot.md").read_text("utf-8")
    (settings,) = re.findall(r"^```json\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    for old, new in {"cuda": "cpu", "480, 640": f"{PIXELS}, {PIXELS}", **changes}.items():
        settings = settings.replace(old, new)
    return str(settings)


class RoundTrip:
    """One policy type, in a working folder of its own."""

    def __init__(self, source: Path, work: Path) -> None:
        self._source, self._work = source, work
        work.mkdir(parents=True)
        self._stretches = write_lessons(source, work)
        self.has_failed = False

    def train_policy(self, steps: int) -> None:
        for part in tiny_backbone():
            part.save_pretrained(self._work / "backbone")
        changes = {"HuggingFaceTB/SmolVLM-256M-Instruct": "backbone"}
        changes["fit data/arm"] = f"fit '{self._source}'"
        fitting, training = page.commands(page.block("lerobot", "--policy.codec", changes))
        self._run(fitting)
        # With noise there would be no end of rows to learn by heart.
        self._run([*training, *_TRAINING, f"--steps={steps}", "--policy.state_noise=0"])
        codec = ActionCodec2.from_pretrained(self._work / "my_codec")
        self._tolerances = codec.action_space.tolerances

    def train_pi0(self, steps: int) -> None:
        save_text_tokenizer(self._work / "text")
        changes = {"adapter data/arm": f"adapter '{self._source}'", "50": str(FRAMES)}
        changes["--policy.pretrained_path=my-lab/pi0-fast-base"] = "--output_dir=run"
        changes["--policy.repo_id=my-lab/arm-policy"] = "--policy.push_to_hub=false"
        code = page.block("lerobot", "--policy.type=pi0_actioncodec2", changes)
        fitting, training = page.commands(code)
        self._run([*fitting, "--vocab-size=512"])
        small = {"text_tokenizer_name": "text", "image_resolution": [28, 28]}
        sizes = {"n_action_steps": FRAMES, "tokenizer_max_length": 36, "max_action_tokens": 72}
        settings = [f"--policy.{name}={value}" for name, value in (small | sizes).items()]
        self._run([*training, *_TRAINING, *settings, f"--steps={steps}"])
        stats = json.loads((self._source / "meta/stats.json").read_text())
        adapter = FastAdapter.from_pretrained(self._work / "my-tokenizer")
        self._tolerances = adapter.tolerance * np.array(stats["action"]["std"])

    def serve(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        address = {_ENDPOINT: f"tcp/127.0.0.1:{port}"}
        rate = {'"action_fps": 30': f'"action_fps": {_FPS}'}
        (self._work / "server.json").write_text(server_settings(address | rate))
        code = page.block("lerobot", "lerobot-policy-server", _ARM | address)
        serving, driving = page.commands(code)
        halfway = f"--inference.refill_seconds={FRAMES / 2 / _FPS}"
        with self._serving(serving, port):
            self._ask_for_chunks(address[_ENDPOINT])
            self._drive("remote rollout, in real time", [*driving, *_ROLLOUT, halfway], True)

    def roll_out(self) -> None:
        (words,) = page.commands(page.block("lerobot", "--inference.type=rtc", _ARM))
        self._drive("rollout, in real time", [*words, *_ROLLOUT], True)
        waiting = [word for word in words if not word.startswith("--inference.")]
        self._drive("rollout, waiting for each plan", [*waiting, *_ROLLOUT])

    def evaluate(self) -> None:
        (words,) = page.commands(page.block("lerobot", "lerobot-eval", {"aloha": "replay"}))
        self._drive("evaluation", [*words, "--eval.n_episodes=1", "--eval.batch_size=1"])

    def _ask_for_chunks(self, endpoint: str) -> None:
        config = ClientConfig(
            endpoint=endpoint, deployment="arm", semantics="so101", chunk_merge="append"
        )
        client = RemoteClient.connect(config)
        errors: list[Any] = []
        try:
            offered = vars(client.capabilities)
            terms = {key: offered[key] for key in ("features", "action_feature", "action_interval")}
            client.admit(**terms, semantics=config.semantics, mode=config.mode)
            for stretch in self._stretches:
                for first in range(0, FRAMES, 10):
                    features = {_STATE: stretch.states[first], _PICTURE: stretch.pictures[first]}
                    seen = ObservationSnapshot(features, time.monotonic(), TASK, 0, "frame")
                    nothing, name = ActionQueue(RTCConfig()).snapshot(), f"request{len(errors)}"
                    request = ChunkRequest(seen, nothing, name, 0, ExecutionMode.CHUNK, 0, 0.0)
                    chunk = client.infer(request).canonical_actions.numpy()
                    errors.append(np.abs(chunk - stretch.chunk(first)))
        finally:
            client.close()
        self._judge(f"client, {len(errors)} chunks", np.array(errors))

    def _drive(self, name: str, words: list[str], overlaps: bool = False) -> None:
        """The stand-in shows the first stretch, and must be sent its actions.

        If it `overlaps` plans, the motion must go on unbroken for longer than one lasts. A command
        may then be a frame early or late, since another thread begins a plan at any time in a tick.
        """
        (self._work / SENT).unlink(missing_ok=True)
        self._run(words)
        sent, actions = np.load(self._work / SENT), self._stretches[0].actions
        if len(sent) < FRAMES + overlaps:
            raise SystemExit(f"{name}: the robot stalled after {len(sent)} commands.")
        ticks = np.arange(len(sent))[:, None] + ([-1, 0, 1] if overlaps else [0])
        due = actions[ticks.clip(0, FRAMES - 1)]
        errors = np.abs(sent - sent.clip(due.min(axis=1), due.max(axis=1)))
        self._judge(f"{name}, {len(sent)} commands", errors)

    def _judge(self, name: str, errors: Any) -> None:
        worst = float((errors / self._tolerances).max())
        self.has_failed |= not worst <= 1
        print(f"{self._work.name}: {name}: at worst {worst:.3f} tolerances off", flush=True)

    def _start(self, words: list[str]) -> subprocess.Popen[bytes]:
        module = f"{__package__}.lerobot_stand_ins"
        command = words if words[0] == "actioncodec2" else [module, *words]
        paths = os.pathsep.join([*filter(None, [os.environ.get("PYTHONPATH")]), str(page.ROOT)])
        environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
        environment["HF_HOME"] = str(self._work / "home")
        with self._log(words).open("ab") as log:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                [sys.executable, "-m", *command], cwd=self._work, env=environment, **streams
            )

    def _log(self, words: list[str]) -> Path:
        return self._work / f"{words[0]}.log"

    def _failure(self, words: list[str]) -> SystemExit:
        return SystemExit(f"{self._log(words).read_text()[-3000:]}\n{' '.join(words)} failed.")

    def _run(self, words: list[str]) -> None:
        if self._start(words).wait():
            raise self._failure(words)

    @contextmanager
    def _serving(self, words: list[str], port: int) -> Iterator[None]:
        with self._start(words) as server:
            try:
                deadline = time.monotonic() + _STARTING_SECONDS
                while not _is_listening(port):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise self._failure(words)
                    time.sleep(1)
                time.sleep(1)  # It listens a moment before it answers.
                yield
            finally:
                server.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.host_round_trip lerobot")
    parser.add_argument("dataset", type=Path, help="an SO-101's, in LeRobot's format 3.0")
    parser.add_argument("--type", choices=STEPS, help="by default both")
    parser.add_argument("--steps", type=int, help=f"of training; by default {STEPS}")
    parser.add_argument("--work", type=Path, help="a folder in which to keep the files and logs")
    options, has_failed = parser.parse_args(argv), False
    with tempfile.TemporaryDirectory() as scratch:
        for kind in [options.type] if options.type else STEPS:
            trip = RoundTrip(
                options.dataset.resolve(), Path(options.work or scratch, kind).resolve()
            )
            steps = options.steps or STEPS[kind]
            (trip.train_policy if kind == "actioncodec2" else trip.train_pi0)(steps)
            trip.serve()
            trip.roll_out()
            trip.evaluate()
            has_failed |= trip.has_failed
    if has_failed:
        raise SystemExit("Some motion was not within the tolerance.")
