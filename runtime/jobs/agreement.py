"""Whether a dataset is the kind that a codec, or an action space, was made for."""

from __future__ import annotations

from ..checks import positive_number
from ..codec import ActionCodec2
from ..data.episode import EpisodeSource
from ..engine.arguments import read_clock
from ..errors import ActionCodec2Error, warn
from ..fitting.evaluation import read_timing
from ..proposal.names import check_names
from ..spaces.episodes import suited
from ..windows.anchors import require_fitted_anchor


def as_fitted(codec: ActionCodec2, source: EpisodeSource) -> EpisodeSource:
    """`source`, in which a state that was merely found is kept only if the codec's fit had one."""
    fit = codec.fit_summary
    kept: EpisodeSource = suited(source, codec.action_space, fit.anchored_on if fit else None)
    return kept


def agreed_timing(
    codec: ActionCodec2, source: EpisodeSource, horizon: int | None, fps: float | None
) -> tuple[int, float | None]:
    """The horizon and rate at which to cut `source`, once it is known to suit the codec."""
    fit, width = codec.fit_summary, codec.action_space.width
    if source.width != width:
        raise ActionCodec2Error(
            f"The data has {source.width} columns, but the codec has {width}. Give the same "
            "--column (in Python, column=) as when it was fitted, or fit a codec on this data."
        )
    check_names(codec.action_space, source.names, "codec")
    remedy = "Add --state-column, in place of any --no-state (in Python, the states)"
    if source.has_states:
        remedy = "Leave out --state-column (in Python, the states)"
    require_fitted_anchor(codec.engine.definition, source.has_states, remedy)
    fitted = fit.fps if fit else None
    rate = (source.fps or fitted) if fps is None else positive_number("fps", fps)
    if rate is None and (codec.codec_fps or (fit is None and horizon is None)):
        remedy = "--fps (fps=)" if codec.codec_fps else "--fps or --horizon (fps= or horizon=)"
        raise ActionCodec2Error(f"Neither the codec nor the data gives a frame rate; add {remedy}.")
    if rate and fitted and abs(rate / fitted - 1) > 0.01 and not codec.codec_fps:
        warn(
            f"The data has {rate:g} frames a second, and the codec was fitted at {fitted:g}. "
            "The tolerance holds, but the same ids stand for motion at another speed."
        )
    horizon, rate = read_timing(fit, horizon, rate)
    read_clock(codec.codec_fps, horizon, rate)
    return horizon, rate
