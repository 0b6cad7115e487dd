"""Rebuild the bundled vocabulary for ramps. Unfitted codecs depend on its ids, so it never changes.

    python -m scripts.build_bundled_ramps FOLDER_OF_CORPORA

It is a family of imagined robots. Each episode of one takes some columns of a real corpus, in a new
order and with new signs and tolerances, so that the vocabulary is not tied to any real robot.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from actioncodec2 import ActionSpace, CodecFamily, Episode, Levels, Linear
from actioncodec2.storage.bundled import RAMPS_PATH
from actioncodec2.storage.serialization import to_artifact

from .build_bundled_codec import Corpus, load

# The corpus, how many of its columns, at what rate, whether with a gripper's levels, and a weight.
ROBOTS = [
    ("aloha_cube", 6, 25, True, 1),
    ("aloha_cube", 6, 17, False, 2),
    ("aloha_cube", 7, 50, False, 1),
    ("aloha_cube", 8, 12, False, 1),
    ("cr5_joints", 6, 10, False, 2),
    ("franka_pose", 6, 20, False, 1),
    ("g1_humanoid", 6, 30, False, 1),
    ("g1_humanoid", 8, 15, False, 1),
    ("pusht", 2, 10, False, 0.4),
    ("robosuite_delta", 6, 20, True, 1.5),
]
# Hosts leave room for 2,048 ids, and an adapter needs one to end a row.
VOCAB_SIZE, EPISODES, SECONDS = 2047, 1000, 2


def imagined(corpus: Corpus, width: int, fps: int, has_gripper: bool) -> Iterator[Episode]:
    """Short episodes, in tolerances. Half have an observed state that lags."""
    random, skip = np.random.default_rng([width, fps]), round(corpus.fps / fps)
    firsts, length = np.append(0, corpus.ends[:-1]), (SECONDS * fps + 1) * skip
    for episode in random.choice(np.flatnonzero(corpus.ends - firsts > length), EPISODES):
        start = int(random.integers(firsts[episode], corpus.ends[episode] - length))
        frames = np.arange(start, start + length, skip)
        first = random.integers(corpus.positions.shape[1] - width + 1)
        columns = first + random.permutation(width)
        gains = random.choice([-1, 1], width) * np.exp(
            random.normal(0, 0.35) + random.normal(0, 0.25, width)
        )
        paths = [corpus.positions[frames[1:]], corpus.positions[frames[:-1]]]
        if corpus.states is not None and random.random() < 0.5:
            paths[1] = corpus.states[frames[1:]]
        paths = [(path - paths[0][0])[:, columns] * gains for path in paths]
        if has_gripper and corpus.gripper is not None:
            paths = [np.c_[path, abs(corpus.gripper[frames[1:]] - start % 2)] for path in paths]
        yield Episode(str(episode), *paths)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the bundled vocabulary for ramps.")
    parser.add_argument("corpora", type=Path, help="a folder of NAME.npz and NAME.json")
    parser.add_argument("--out", type=Path, default=RAMPS_PATH)
    options, robots = parser.parse_args(), {}
    for name, width, fps, has_gripper, weight in ROBOTS:
        space = ActionSpace([Linear(range(width), 1), *[Levels([width], [0, 1])] * has_gripper])
        episodes = list(imagined(load(options.corpora, name), width, fps, has_gripper))
        robot = {"action_space": space, "episodes": episodes, "states": episodes, "fps": fps}
        robots[f"{name}_{width}_{fps}"] = robot | {"weight": weight}
    family = CodecFamily.fit(robots, VOCAB_SIZE, primitives="ramp", max_memory=2**30)
    saved = to_artifact(family.engine.definition)
    text = json.dumps(
        [saved.description["vocabularies"], saved.vocabularies], separators=(",", ":")
    )
    options.out.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
