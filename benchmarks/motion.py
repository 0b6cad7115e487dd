"""Ramps and steps beside FAST at equal RMSE: tokens, smoothness and stability."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.report import baselines, charts, motion
from actioncodec2.spaces.component import Start
from actioncodec2.windows.window_coder import WindowCoder

from .command import Column, Row, Table, argument_parser, positive_integer, publish
from .generation import tokens_until_first_action
from .protocol import VOCAB_SIZE, Chunks, Split, corpus_names, load_split, mean_length
from .setups import SETUPS, Setup
from .spaces import END_EFFECTOR_CORPORA, space_of
from .timing import resized

# So many are streamed.
_SAMPLED_CHUNKS = 500
TOKEN_COLUMNS = (
    Column("corpus", "corpus"),
    Column("knots", "frames between knots"),
    Column("tokens", "tokens", ".2f", averaged=True),
    Column("rmse", "RMSE", ".3f", averaged=True),
    Column("worst", "worst error", ".4f"),
    Column("to_fast", "tokens / FAST's", ".2f", averaged=True),
    Column("first", "tokens to first action / FAST's row", ".2f", averaged=True),
    Column("unfitted", "unfitted / fitted", ".2f", averaged=True),
)
MOTION_COLUMNS = (
    Column("corpus", "corpus"),
    Column("velocity_error", "error in velocity", ".3f", averaged=True),
    Column("fast_velocity_error", "FAST's", ".3f", averaged=True),
    Column("acceleration", "acceleration / demonstration's", ".2f", averaged=True),
    Column("fast_acceleration", "FAST's", ".2f", averaged=True),
    Column("changed", "ids changed by a nudge", ".2f", averaged=True),
    Column("fast_changed", "FAST's", ".2f", averaged=True),
)


def _group(chunks: Chunks) -> baselines.Chunks:
    return chunks.actions.astype(np.float64), Start(chunks.anchors.astype(np.float64))


def measure(split: Split, setup: Setup, vocab_size: int, plot: Path | None = None) -> Row:
    codec = setup.fitted_codec(split, vocab_size=vocab_size)
    training, test, space = split.training_chunks(), split.test_chunks(), codec.action_space
    coder, tested = WindowCoder(codec.engine.definition, codec.backend, [], None), [_group(test)]
    ours, errors = baselines.codec_score(coder, tested)
    rival = partial(baselines.fast_baseline, space, [_group(training)], tested, errors)
    try:
        theirs = rival(vocab_size, True)
    except ActionCodec2Error as error:  # Its single coefficients may not fit.
        print(f"{error} FAST gets four times as many ids.", file=sys.stderr)
        theirs = rival(4 * vocab_size, True)
    some = resized(test, min(len(test), _SAMPLED_CHUNKS))
    waits = [
        tokens_until_first_action(codec.stream(split.horizon, anchor), row)
        for row, anchor in zip(codec.encode(some.actions, some.anchors), some.anchors, strict=True)
    ]
    unfitted = ActionCodec2(space_of(split), primitives=setup.primitives)
    row: Row = {"corpus": split.name, "tokens": ours.mean_tokens, "rmse": ours.rmse}
    row |= {"worst": ours.worst, "to_fast": ours.mean_tokens / theirs.mean_tokens}
    row["first"] = float(np.mean(waits)) / theirs.mean_tokens
    row["unfitted"] = mean_length(unfitted.encode(test.actions, test.anchors)) / ours.mean_tokens
    if spacing := space.moving[0].knot_spacing:
        row["knots"] = spacing
    for prefix, score in (("", ours), ("fast_", theirs)):
        figures = {
            key: getattr(score, key) for key in ("velocity_error", "acceleration", "changed")
        }
        row |= {prefix + key: value for key, value in figures.items() if value is not None}
    if plot:
        true = motion.velocities(space, space.to_trajectories(*tested[0]))
        plot.write_text(_side_by_side(charts.motion(true, ours.velocities, theirs.velocities)))
    return row


def _side_by_side(plots: Sequence[charts.Chart]) -> str:
    (width, height), titles = plots[0].size, ("Velocity", "Acceleration")
    parts = [
        f'<text x="{at * width + 58}" y="14" font-size="13" font-family="sans-serif">{title}</text>'
        + plot.svg().replace(
            "<svg", f'<svg x="{at * width}" y="6" width="{width}" height="{height}"'
        )
        for at, (title, plot) in enumerate(zip(titles, plots, strict=True))
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * width} {height + 6}">'
    return f'{head}<rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>\n'


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--setup", nargs="+", choices=SETUPS, default=["ramps", "steps"])
    add("--end-effectors", action="store_true", help="the corpora of increments and poses instead")
    add("--vocab-size", type=positive_integer, default=VOCAB_SIZE)
    add("--plots", type=Path, metavar="FOLDER", help="write SETUP_CORPUS.svg here")
    options = parser.parse_args(argv)
    names = options.corpus or (
        END_EFFECTOR_CORPORA if options.end_effectors else corpus_names(options.data)
    )
    rows: dict[str, list[Row]] = {setup: [] for setup in options.setup}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        split = load_split(options.data, name, validation=options.validation)
        for setup, own in rows.items():
            plot = options.plots and options.plots / f"{setup}_{name}.svg"
            own.append(measure(split, SETUPS[setup], options.vocab_size, plot))
    tables = [
        Table(f"{title}: {setup}", columns, own)
        for setup, own in rows.items()
        for title, columns in (("Tokens", TOKEN_COLUMNS), ("Motion", MOTION_COLUMNS))
    ]
    publish(options, tables, vocabulary=options.vocab_size)
    if any(not row["worst"] <= 1 for own in rows.values() for row in own):
        raise SystemExit("A frame was decoded outside its tolerance.")


if __name__ == "__main__":
    main()
