"""Runs the command in this process, on datasets written for the purpose."""

import json

import numpy as np

from actioncodec2.cli import main


def run(capsys, *words, status=0):
    """The JSON document, which must be all of stdout, with stderr under "said"."""
    got = main([*map(str, words), "--json"])
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert got == status, result.get("error")
    assert ("error" in result) == bool(status)
    return result | {"said": output.err}


def saved(folder, episodes):
    folder.mkdir(parents=True, exist_ok=True)
    for index, episode in enumerate(episodes):
        np.save(folder / f"episode_{index:03}.npy", episode)
    return folder


def arm(width=3, count=5, frames=80, seed=0):
    """Smooth positions, well away from zero."""
    random = np.random.default_rng(seed)
    time = np.arange(frames)[:, None] / 15
    return [3 + np.sin(time + random.uniform(0, 6, width)) for _ in range(count)]


def pushes(width=3, count=5, frames=80, seed=0):
    """Increments that rest at zero, as a hand on a joystick gives."""
    return [
        np.where(np.abs(episode - 3) < 0.5, 0.0, (episode - 3) / 10)
        for episode in arm(width, count, frames, seed)
    ]
