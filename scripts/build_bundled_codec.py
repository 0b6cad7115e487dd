"""Rebuild the codec at the repository's top level.

    python scripts/build_bundled_codec.py FOLDER_OF_CORPORA

It reads only corpora whose JSON says `may_fit_shipped_vocabulary`. Cells count in steps of the
tolerance and carry no unit, so many imagined robots can be made of a few real ones: each draw
takes some columns of one corpus, in a new order, with new signs, tolerances and rate.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from actioncodec2 import ActionSpace, Levels, Linear, Rotation
from actioncodec2.arrays import Cells, Floats, Integers
from actioncodec2.engine.backends import make_engine
from actioncodec2.engine.definition import Seating
from actioncodec2.fitting.planning import TRACK_WIDTH, blank_seating, over_seating
from actioncodec2.spaces import so3
from actioncodec2.spaces.component import Component, Start
from actioncodec2.spaces.presets import resolve_space
from actioncodec2.storage import save_artifact
from actioncodec2.storage.sealing import sealed
from actioncodec2.tokens.backends import train_vocabulary
from actioncodec2.tokens.shortest import SEARCH_LOOKAHEAD, usual_shares

# 1,871 steps: over 2,000 tolerances even for a rotation, whose steps are the shortest.
RADICES = (12, 12, 13)
LEVELS = 32
# Hosts leave room for 2,048 ids. One more ends a track, and an adapter needs one to end a row.
TOKENS = 2046
DRAWS, WINDOWS_PER_DRAW = 3000, 32
WIDTHS = {2: 0.04, 3: 0.04, 5: 0.04, 6: 0.42, 7: 0.28, 8: 0.18}
# Arms are what most users have, so the two-column pusher is drawn less often.
SHARES = {
    "aloha_cube": 0.27,
    "cr5_joints": 0.15,
    "franka_pose": 0.1,
    "g1_humanoid": 0.3,
    "pusht": 0.03,
    "robosuite_delta": 0.15,
}


@dataclass(frozen=True)
class Corpus:
    """Positions (N, D) in units of a usual tolerance, and perhaps a gripper's levels (N,)."""

    positions: Floats
    states: Floats | None
    gripper: Floats | None
    ends: Integers
    fps: float


def load(folder: Path, name: str) -> Corpus:
    card = json.loads((folder / f"{name}.json").read_text())
    if card["may_fit_shipped_vocabulary"] is not True:
        raise SystemExit(f"{name} is not marked may_fit_shipped_vocabulary.")
    with np.load(folder / f"{name}.npz") as arrays:
        values, ends = arrays["actions"].astype(np.float64), arrays["episode_ends"]
        states, gripper = arrays.get("state"), None
    if name == "robosuite_delta":
        # The tolerances of the end-effector presets, in the controller's units.
        gripper = (values[:, 6] > 0) * 1.0
        return Corpus(
            values[:, :6].cumsum(axis=0) / np.repeat([0.1, 0.04], 3), None, gripper, ends, 20
        )
    if name == "franka_pose":
        turns = so3.log(so3.between(values[:-1, 3:], values[1:, 3:], "right"))
        turned = np.concatenate([np.zeros((1, 3)), turns.cumsum(axis=0)])
        # Its rate is not recorded; a demonstration has 1,000 frames and lasts some ten seconds.
        return Corpus(np.c_[values[:, :3] / 0.5, turned / 0.02], None, None, ends, 100)
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    unit = 0.01 * np.maximum(high - low, np.median((high - low)[high > low]) / 4)
    if name == "aloha_cube":
        gripper = (values[:, 6] > 0.5) * 1.0
    return Corpus(
        values / unit, None if states is None else states / unit, gripper, ends, card["fps"]
    )


def draw(corpus: Corpus, seating: Seating, random: np.random.Generator) -> Cells:
    """The cells of a few windows of one imagined robot."""
    available = corpus.positions.shape[1]
    width = min(available, random.choice(list(WIDTHS), p=list(WIDTHS.values())))
    columns = random.integers(available - width + 1) + np.arange(width)
    if random.random() < 0.7:
        columns = random.permutation(columns)
    factors = random.choice([-1, 1], width) * np.exp(
        random.normal(0, 0.35) + random.normal(0, 0.25, width)
    )
    skip = max(1, round(corpus.fps / random.choice([10, 15, 20, 30, 50])))
    horizon = int(random.choice([10, 16, 30]))
    firsts = np.append(0, corpus.ends[:-1])
    roomy = np.flatnonzero(corpus.ends - firsts > (horizon + 1) * skip)
    episodes = random.choice(roomy, WINDOWS_PER_DRAW)
    starts = random.integers(firsts[episodes], corpus.ends[episodes] - horizon * skip)
    frames = starts[:, None] + skip * np.arange(horizon + 1)
    paths = corpus.positions[frames][:, :, columns] * factors
    if corpus.states is not None and random.random() < 0.5:
        paths[:, 0] = corpus.states[frames[:, 1]][:, columns] * factors
    paths -= paths[:, :1].copy()

    components: list[Component] = [Linear(range(width), 1.0, "offset")]
    if width == 6 and corpus.states is None and random.random() < 0.4:
        turn = Rotation(range(3, 6), 0.02, "offset", scale=0.02)
        components = [Linear(range(3), 1.0, "offset"), turn]
    if corpus.gripper is not None and width < TRACK_WIDTH and random.random() < 0.7:
        components.append(Levels([width], [0, 1]))
        paths = np.dstack([paths, abs(corpus.gripper[frames] - random.integers(2))])
    definition = over_seating(ActionSpace(components), seating, None, False)
    return make_engine(definition, "auto").quantize(paths[:, 1:].copy(), Start(), 1)


def batches(folder: Path, seating: Seating) -> Iterator[Cells]:
    random = np.random.default_rng(0)
    for name, share in SHARES.items():
        corpus = load(folder, name)
        for _ in range(round(share * DRAWS)):
            yield draw(corpus, seating, random)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the bundled codec.")
    parser.add_argument("corpora", type=Path, help="a folder of NAME.npz and NAME.json")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent)
    options = parser.parse_args()
    blank = blank_seating([RADICES] * TRACK_WIDTH, [LEVELS])
    cells, sizes = list(batches(options.corpora, blank)), (blank.vocabulary.size, TOKENS)
    vocabulary, uses = train_vocabulary(
        blank.vocabulary.layout, cells, sizes, SEARCH_LOOKAHEAD, "auto", 1, int
    )
    seating = replace(blank, vocabulary=vocabulary, weights=tuple(usual_shares(vocabulary, uses)))
    definition = over_seating(resolve_space("single_eef_delta"), seating, None, False)
    save_artifact(sealed(make_engine(definition, "auto")), options.out, code=False)


if __name__ == "__main__":
    main()
