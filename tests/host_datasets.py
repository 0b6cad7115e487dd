"""A small recorded arm, and its statistics as each host saves them."""

import json

import numpy as np

from tests.motion import episodes_of


def recordings(width=4):
    """Each episode's actions, in degrees, and the states that lag a frame behind them."""
    episodes = [40 * episode + 10 for episode in episodes_of(width, count=5, frames=41)]
    return [(episode[1:], episode[:-1]) for episode in episodes]


def save_dataset(folder, episodes):
    folder.mkdir(parents=True)
    for index, (actions, states) in enumerate(episodes):
        np.savez(folder / f"episode_{index}.npz", action=actions, **{"observation.state": states})
    return folder


def chunks_with_states(episodes, horizon, relative=()):
    """A chunk from every frame, which repeats the last action past the end, and its state."""
    chunks, starts = [], []
    for actions, states in episodes:
        padded = np.pad(actions, ((0, horizon), (0, 0)), "edge").astype(np.float64)
        chunks += [padded[at : at + horizon] for at in range(len(actions))]
        starts += list(states)
    chunks, starts = np.array(chunks), np.array(starts, np.float64)
    chunks[:, :, list(relative)] -= starts[:, None, list(relative)]
    return chunks, starts


def statistics_of(values):
    flat = values.reshape(-1, values.shape[-1])
    figures = {"mean": flat.mean(0), "std": flat.std(0), "min": flat.min(0), "max": flat.max(0)}
    return figures | {f"q{at:02}": np.quantile(flat, at / 100, axis=0) for at in (1, 10, 90, 99)}


def save_statistics(path, host, chunks, states):
    actions, seen = (
        {name: figure.tolist() for name, figure in statistics_of(values).items()}
        for values in (chunks, states)
    )
    saved = {"action": actions, "observation.state": seen}
    if host == "openpi":
        kept = ({k: v[k] for k in ("mean", "std", "q01", "q99")} for v in (actions, seen))
        saved = {"norm_stats": dict(zip(("actions", "state"), kept, strict=True))}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(saved))
    return path


def normalised(values, mode):
    """By their own statistics, with the hosts' formulas."""
    own = statistics_of(values)
    if mode == "mean-std":
        return (values - own["mean"]) / own["std"]
    if mode == "identity":
        return values
    names = {"min-max": ("min", "max"), "quantiles": ("q01", "q99"), "quantile10": ("q10", "q90")}
    low, high = (own[name] for name in names[mode])
    return 2 * (values - low) / (high - low) - 1
