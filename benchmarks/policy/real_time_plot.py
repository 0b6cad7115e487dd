"""Draws the README's plot of success against time, from the results of `real_time`."""

from __future__ import annotations

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from .real_time import results

# By the key of its results: a line's label and colour.
LINES = {
    ("aloha", "ramp", "overlap", 15): ("ActionCodec2", "#0072B2"),
    ("aloha", "hosted_fast", "stop", 15): ("FAST, as trainers use it", "#D55E00"),
    ("aloha", "regression", "overlap", 0): ("Regression, 100 ms a plan", "#777777"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder that real_time was given")
    parser.add_argument("--image", type=Path, default=Path("docs/images/real_time.png"))
    options = parser.parse_args()
    runs, seconds = results(options.output / "real_time"), np.linspace(0, 18, 361)
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for key, (label, colour) in LINES.items():
        times = np.array([each["seconds"] or np.inf for seed in runs[key] for each in seed])
        axes.plot(seconds, (times <= seconds[:, None]).mean(axis=1), label=label, color=colour)
    axes.set(xlabel="Seconds since the first observation", ylabel="Share of starts that succeeded")
    axes.set(xlim=(0, seconds[-1]), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(options.image, dpi=110)


if __name__ == "__main__":
    main()
