"""`evaluate`: a codec's figures on a dataset, and the page that shows them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checks import listed, show, whole_number
from ..codec import ActionCodec2
from ..data.episode import as_source
from ..errors import ActionCodec2Error
from ..files import write_atomically
from ..progress import progress_bar
from ..report import comparison, findings, page
from ..report.holdout import describe_holdout, frames_before_stretch
from ..report.samples import MEASURED_VALUES, DatasetSample
from ..report.summary import Report, compared, report_of
from ..storage.destination import check_writable
from ..windows.window_coder import WindowCoder, unplaced_parts
from .agreement import agreed_timing, as_fitted

# Values in the chunks that the page trains on, by backend.
_TRAINED_VALUES = {"native": 2**21, "numpy": 2**16}


def evaluate(
    codec: ActionCodec2,
    episodes: Iterable[Any],
    *,
    states: Iterable[Any] | None = None,
    horizon: int | None = None,
    fps: float | None = None,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    labels: tuple[str, str] = ("ActionCodec2", "the given episodes"),
    progress: bool = False,
) -> Report:
    """Measure a codec's row lengths and errors on a dataset, as `actioncodec2 eval` does.

    If the codec was fitted on this dataset by `actioncodec2 fit`, only the part that was held out
    is measured. Otherwise all of it is, and the result says so.

    Args:
        episodes: What `load_episodes` returned, or arrays (T_i, D). A state that it found by
            itself is used only if the codec was fitted on states.
        states: With arrays, each frame's observed state, (T_i, D).
        horizon: The frames in a chunk; by default the codec's, or one second's.
        fps: The data's frames per second; by default its own, or the codec's.
        seed: Chooses the sample of a dataset that is too large to measure whole.
        report: An .html file to write, with plots and a comparison with FAST.
        labels: What that page calls the codec and the data.
        progress: Whether to draw progress bars.
    """
    # Not isinstance: a codec loaded as remote code has a class of its own.
    if not hasattr(codec, "fit_summary"):
        raise ActionCodec2Error(f"codec is {show(codec)}; pass an ActionCodec2.")
    if len(listed("labels", labels, 2)) < 2:
        raise ActionCodec2Error(f"labels is {show(labels)}; name the codec and the data.")
    seed = whole_number("seed (--seed)", seed, 0, 2**64)
    target = None if report is None else _page_path(report)
    source = as_fitted(codec, as_source(episodes, states))
    space, backend = codec.action_space, codec.backend
    horizon, fps = agreed_timing(codec, source, horizon, fps)
    data = DatasetSample(space, horizon, MEASURED_VALUES[backend], seed)
    with progress_bar(progress, "Reading", source, unit=" episodes") as bar:
        data.read(bar, frames_before_stretch(source))
    given = space.names or source.names or [""] * space.width
    names = [name if name.strip() else f"column {at}" for at, name in enumerate(given)]
    unplaced, holdout = unplaced_parts(space, source.has_states), describe_holdout(source)
    coder = WindowCoder(codec.engine.definition, backend, unplaced, fps, 1, data.episode_names)
    standing = findings.standing_of(coder, data)
    part = data.held_out if standing == "held_out" else data.whole
    with progress_bar(progress, "Measuring", unit=" chunks", total=part.windows) as bar:
        found = findings.findings_of(coder, part, standing, bar.update)
    result = report_of(coder, data, found, names, holdout)
    if target is None:
        return result
    with progress_bar(progress, "Comparing", unit=" fits", total=comparison.STEPS) as bar:
        others = comparison.compare(coder, data, names, _TRAINED_VALUES[backend], bar.update)
    subject = page.Subject(*labels, names, data.episode_names, holdout, result)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, page.render(subject, coder, found, others).encode())
    return replace(result, compared={"report": str(target)} | compared(others))


def _page_path(name: str | os.PathLike[str]) -> Path:
    """Checked before the work, and by its ending so that a slip cannot overwrite the data."""
    path = Path(name if isinstance(name, (str, os.PathLike)) else "").expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ActionCodec2Error(
            f"report (--report) is {show(name)}; name a file that ends in .html."
        )
    check_writable(path.parent, "report (--report)")
    return path
