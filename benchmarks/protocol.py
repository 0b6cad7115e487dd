"""What every benchmark measures on: the corpora, their split, chunks, anchors and tolerances.

A corpus is `NAME.npz`, with `actions` (N, D), `episode_ends` (one past each episode's last frame)
and perhaps `state` (N, D), beside `NAME.json`, with `fps` and `"benchmark": true`.
Run as a module, this prints the size of each split.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .command import Column, Table, argument_parser, publish

Array = NDArray[np.floating[Any]]

VOCAB_SIZE = 2048
HELD_OUT_EVERY = 5
# Frame 0 has no action before it, so it would be anchored on itself and cost nothing.
FIRST_TEST_FRAME = 1
TEST_STRIDE = 3
# A demonstration of this corpus has 1,000 frames, and lasts some ten seconds.
_UNRECORDED_RATES = {"franka_pose": 100}


@dataclass(frozen=True)
class Episode:
    actions: Array  # (frames, D)
    states: Array | None  # (frames, D), where the corpus records them

    def anchor(self, frame: int) -> Array:
        """The (D,) state at `frame`, or else the action before it (for frame 0, its own)."""
        row = self.actions[max(frame - 1, 0)] if self.states is None else self.states[frame]
        return np.asarray(row)


@dataclass(frozen=True)
class Chunks:
    actions: Array  # (B, T, D)
    anchors: Array  # (B, D)

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True)
class Split:
    name: str
    fps: int
    training: list[Episode]
    test: list[Episode]
    tolerance: NDArray[np.float64]  # (D,), in the corpus's units

    @property
    def horizon(self) -> int:
        """Frames in a chunk: one second's."""
        return self.fps

    @property
    def training_stride(self) -> int:
        return max(1, self.horizon // 10)

    @property
    def shape(self) -> str:
        return f"{self.horizon} x {len(self.tolerance)}"

    def training_chunks(self) -> Chunks:
        return cut_chunks(self.training, self.horizon, 0, self.training_stride)

    def test_chunks(self) -> Chunks:
        return cut_chunks(self.test, self.horizon, FIRST_TEST_FRAME, TEST_STRIDE)


def corpus_names(data: Path) -> list[str]:
    """The corpora marked `benchmark` in `data`, or in its `corpora` folder."""
    folder = corpus_folder(data)
    cards = [path.with_suffix(".json") for path in sorted(folder.glob("*.npz"))]
    names = [card.stem for card in cards if _read_card(card).get("benchmark")]
    if not names:
        raise SystemExit(f'{folder} holds no NAME.npz whose NAME.json says "benchmark": true.')
    return names


def load_split(data: Path, name: str, *, validation: bool = False) -> Split:
    """Hold out every fifth episode. `validation` drops those and splits the rest the same way."""
    path = corpus_folder(data) / f"{name}.npz"
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Choose from: {', '.join(corpus_names(data))}.")
    fps = _read_card(path.with_suffix(".json")).get("fps") or _UNRECORDED_RATES.get(name)
    if not isinstance(fps, int) or fps < 1:
        raise SystemExit(f"{name}.json gives fps {fps}; chunks of one second need a whole number.")
    training, test = _hold_out(read_episodes(path))
    if validation:
        training, test = _hold_out(training)
    return Split(name, fps, training, test, tolerances(training))


def tolerances(episodes: Sequence[Episode]) -> NDArray[np.float64]:
    """(D,): 1% of each column's q01-q99 range, with a floor for columns that barely move."""
    actions = np.concatenate([episode.actions for episode in episodes], dtype=np.float64)
    low, high = np.quantile(actions, [0.01, 0.99], axis=0)
    ranges = high - low
    if not ranges.any():
        raise SystemExit("No column moves in the training episodes, so none has a tolerance.")
    return np.asarray(0.01 * np.maximum(ranges, np.median(ranges[ranges > 0]) / 4))


def cut_chunks(episodes: Sequence[Episode], horizon: int, first: int, stride: int) -> Chunks:
    """The chunks that start at `first`, `first + stride`, ... and lie wholly in one episode."""
    starts = [
        (episode, start)
        for episode in episodes
        for start in range(first, len(episode.actions) - horizon + 1, stride)
    ]
    if not starts:
        raise SystemExit(f"No episode has the {first + horizon} frames that a chunk needs.")
    return Chunks(
        np.stack([episode.actions[start : start + horizon] for episode, start in starts]),
        np.stack([episode.anchor(start) for episode, start in starts]),
    )


def mean_length(rows: Sequence[Sequence[int]]) -> float:
    """Of a codec's rows. The end id stands for the model's end token, which no length counts."""
    return sum(len(row) - 1 for row in rows) / len(rows)


def corpus_folder(data: Path) -> Path:
    return data / "corpora" if (data / "corpora").is_dir() else data


def _read_card(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Each corpus needs one that gives its fps.")
    return dict(json.loads(path.read_bytes()))


def read_episodes(path: Path) -> list[Episode]:
    with np.load(path) as arrays:
        actions, ends, states = arrays["actions"], arrays["episode_ends"], arrays.get("state")
    return [
        Episode(actions[start:end], None if states is None else states[start:end])
        for start, end in zip([0, *ends[:-1]], ends, strict=True)
    ]


def _hold_out(episodes: list[Episode]) -> tuple[list[Episode], list[Episode]]:
    last = HELD_OUT_EVERY - 1
    if len(episodes) <= last:
        raise SystemExit(f"A split needs {HELD_OUT_EVERY} episodes, and there are {len(episodes)}.")
    kept = [episode for index, episode in enumerate(episodes) if index % HELD_OUT_EVERY != last]
    return kept, episodes[last::HELD_OUT_EVERY]


def main(argv: Sequence[str] | None = None) -> None:
    options = argument_parser("The size of each corpus's split.").parse_args(argv)
    rows = []
    for name in options.corpus or corpus_names(options.data):
        split = load_split(options.data, name, validation=options.validation)
        rows.append(
            {
                "corpus": name,
                "shape": split.shape,
                "anchor": "last action" if split.training[0].states is None else "state",
                "training_episodes": len(split.training),
                "training_chunks": len(split.training_chunks()),
                "test_episodes": len(split.test),
                "test_chunks": len(split.test_chunks()),
            }
        )
    columns = [Column(key, key.replace("_", " ")) for key in rows[0]]
    publish(options, [Table("Splits", columns, rows)])


if __name__ == "__main__":
    main()
