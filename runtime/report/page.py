"""The report: one HTML page that holds no script and fetches nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..fitting.evaluation import ColumnError
from ..windows.window_coder import WindowCoder
from . import charts
from .columns import errors_section, trajectory_grid
from .comparison import FAST_AT_EQUAL_RMSE, REFITTED, Comparison, leading
from .findings import Example, Findings
from .markup import document, figure, group, note, paragraph, table, text
from .summary import Report


class Subject(NamedTuple):
    """What the page is about, as plain text. `holdout` is what the baselines are scored on."""

    codec: str
    data: str
    column_names: Sequence[str]
    episode_names: Sequence[str]
    holdout: str
    report: Report


def render(subject: Subject, coder: WindowCoder, found: Findings, others: Comparison) -> str:
    blocks = [
        *_summary(subject, found),
        *_lengths(found),
        *errors_section([ColumnError(**column) for column in subject.report.column_errors]),
        *_trajectories(subject, coder, found),
        *_waits_and_vocabulary(found),
        *_comparison(subject, others, len(found.uses)),
        *_motion(others),
    ]
    return document("ActionCodec2 report", blocks)


def _summary(subject: Subject, found: Findings) -> Iterator[str]:
    yield paragraph(
        f"The codec <code>{text(subject.codec)}</code> on <code>{text(subject.data)}</code>.",
        f"<br><small>Fingerprint {subject.report.fingerprint}</small>",
    )
    if subject.report.error:
        yield note(text(subject.report.error), is_fault=True)
    scope, *remarks = subject.report.notes
    yield (paragraph if found.standing == "held_out" else note)(text(scope))
    yield from (note(text(remark)) for remark in remarks)
    tiles = {
        "Mean tokens per chunk": f"{found.tally.mean_tokens:.1f}",
        "Length limit to set": f"{found.length_limit:,}",
        "Worst error, in tolerances": f"{found.tally.worst.max():.3f}",
        "Tokens until the first action": f"{np.mean(found.waits):.1f}",
    }
    yield group(
        "tiles", *(f"<div><span>{what}</span><b>{n}</b></div>" for what, n in tiles.items())
    )


def _lengths(found: Findings) -> Iterator[str]:
    tally, limit = found.tally, found.length_limit
    rows: list[list[object]] = [
        ["Mean", f"{tally.mean_tokens:.1f}"],
        ["99th percentile (p99)", tally.p99_tokens],
        ["Maximum", tally.max_tokens],
    ]
    if found.longest_in_training:
        rows.append(["Maximum in training", found.longest_in_training])
    advice = paragraph(
        f"Set the length limit to <code>max_tokens={limit}</code>. That lets the longest row",
        "end. A generated row that reaches the limit without ending counts as truncated.",
        f"Allow the model {limit + 1} new tokens, so that an end token can follow such a row.",
        "New motion can need more, so leave room if it costs you little."
        if found.standing == "held_out"
        else "<b>If the codec has seen these chunks, new ones may need far more.</b>",
    )
    yield "<h2>Tokens per chunk</h2>"
    yield group(
        "pair",
        figure("% of chunks", charts.histogram(tally.lengths, "tokens in the row")),
        f"<div>{table(['Row length', 'Tokens'], rows)}{advice}</div>",
    )


def _trajectories(subject: Subject, coder: WindowCoder, found: Findings) -> Iterator[str]:
    def place(example: Example) -> str:
        episode, tokens = subject.episode_names[example.episode], len(example.coded.rows[0])
        return f"episode {text(episode)} from frame {example.first_frame:,}, in {tokens:,} tokens"

    yield "<h2>Original against decoded trajectories</h2>"
    yield paragraph(
        f'The <b>original</b> is black and the <b style="color:{charts.BLUE}">decoded</b> path is',
        "blue. The grey band is one tolerance to each side. Each plot has its own scale.",
    )
    yield paragraph(f"A chunk of about average length: {place(found.typical)}.")
    yield trajectory_grid(coder.space, subject.column_names, found.typical.coded)
    yield f"<details><summary>The longest row: {place(found.longest)}</summary>"
    yield trajectory_grid(coder.space, subject.column_names, found.longest.coded)
    yield "</details>"


def _waits_and_vocabulary(found: Findings) -> Iterator[str]:
    waits, uses = found.waits, found.uses
    yield "<h2>Tokens until the first action</h2>"
    yield group(
        "pair",
        figure("% of chunks", charts.histogram(Counter(waits), "tokens before the first frame")),
        paragraph(
            "A stream releases each frame once no later token can change it. The first came after",
            f"<b>{np.mean(waits):.1f}</b> tokens on average, and {max(waits)} at most, in",
            f"{len(waits):,} rows drawn at random. Where it had to wait for the row's end, that",
            "counts too. FAST gives no frame before its row is whole.",
        ),
    )
    used, total = int(np.count_nonzero(uses)), int(uses.sum())
    common = int(np.searchsorted(np.sort(uses)[::-1].cumsum(), 0.9 * total)) + bool(total)
    yield "<h2>Vocabulary use</h2>"
    yield group(
        "pair",
        figure("% of all tokens", charts.coverage(uses)),
        paragraph(
            f"<b>{used:,} of {len(uses):,}</b> ids ({used / len(uses):.0%}) occur in these",
            f"{total:,} tokens, and the commonest {common:,} make up 90% of them.",
            "An id that is not used here may still be needed: some are there so that any jump",
            "can be coded, and a small sample meets few of the rare ones.",
        ),
    )


def _comparison(subject: Subject, others: Comparison, vocab_size: int) -> Iterator[str]:
    yield "<h2>Tokens against tolerance</h2>"
    if others.curve:
        yield paragraph(
            f"Each point is a new codec with up to {vocab_size:,} ids, scored on",
            f"{others.tested_chunks:,} chunks from {text(subject.holdout)}, and trained on",
            f"{others.training_chunks:,} chunks from the rest. Levels stay as they are.",
            f"The chunks are a uniform sample (seed {others.seed})." * (others.seed is not None),
            "Being fitted afresh, the one at 1 &times; can differ from yours.",
            "From here on, lengths leave out the end id. It takes the place of the model's end",
            "token, which is not counted for FAST either.",
        )
        chart = charts.curve(list(others.curve), [s.mean_tokens for s in others.curve.values()])
        yield group("pair", figure("Mean tokens per chunk", chart), _trade(others))
        yield from _errors_by_factor(others)
    else:
        yield paragraph("There is no curve; the notes below say why.")
    yield "<h2>FAST and 256-bin baselines</h2>"
    if others.methods:
        yield _methods(others)
        yield paragraph(
            "All are trained and scored on the same chunks as the curve, and errors are in",
            "tolerances. FAST has as many ids, or more if its single values would crowd out its",
            "merges. It sees each path from its anchor, and has its scale",
            "tuned on the very chunks that are scored: once so that 99% of them keep to the",
            "tolerance, and once to match the RMSE, which leaves out levels. The 256 bins span",
            "each column's range and take a token for every value, whatever the error.",
        )
    yield from (note(text(gap)) for gap in others.gaps)


def _trade(others: Comparison) -> str:
    """Row length against the error of one column."""
    first = next(iter(others.errors.values()))
    at = first.index(shown := leading(first))
    rows = [
        [f"{factor:g} &times;", f"{score.mean_tokens:.1f}", score.p99_tokens]
        + [f"{size:.3g}" for size in others.errors[factor][at][3:]]
        for factor, score in others.curve.items()
    ]
    numbers = table(["Tolerances", "Mean tokens", "p99", "Tolerance", "RMSE", "Worst error"], rows)
    advice = paragraph(
        f"The errors are those of {text(shown.name)}, in {text(shown.unit or 'its own unit')}.",
        "Choose the largest tolerance whose error your task can bear.",
    )
    return f"<div>{numbers}{advice}</div>"


def _errors_by_factor(others: Comparison) -> Iterator[str]:
    rows = [
        [text(own[0].name), text(own[0].unit or "")]
        + [f"{column.rmse:.3g} / {column.worst_error:.3g}" for column in own]
        for own in zip(*others.errors.values(), strict=True)
    ]
    yield "<details><summary>Each column's RMSE / worst error at each tolerance</summary>"
    yield table(["Column", "Unit", *(f"{factor:g} &times;" for factor in others.errors)], rows)
    yield "</details>"


def _methods(others: Comparison) -> str:
    ours = others.methods.get(REFITTED)
    unit = ours.mean_tokens if ours else 0
    head = ["Mean tokens", "Against ActionCodec2", "p99", "RMSE", "Worst error", "Chunks in bound"]
    rows = [
        [
            name,
            f"<b>{score.mean_tokens:.1f}</b>",
            f"{score.mean_tokens / unit:.2f} &times;" if unit else "",
            score.p99_tokens,
            f"{score.rmse:.3f}",
            f"{score.worst:.3f}",
            f"{score.within:.1%}",
        ]
        for name, score in others.methods.items()
    ]
    return table(["Tokenizer", *head], rows)


def _motion(others: Comparison) -> Iterator[str]:
    ours, theirs = others.methods.get(REFITTED), others.methods.get(FAST_AT_EQUAL_RMSE)
    if ours is None or others.velocities is None or ours.acceleration is None:
        return
    rows = [
        [
            name,
            f"{score.velocity_error:.3f}",
            f"{score.acceleration:.2f} &times;",
            "" if score.changed is None else f"{score.changed:.0%}",
        ]
        for name, score in others.methods.items()
    ]
    yield "<h2>Smoothness and stability</h2>"
    yield table(["Tokenizer", "Error in velocity", "Acceleration", "Ids changed by a nudge"], rows)
    yield paragraph(
        "The error in velocity is an RMSE, in tolerances a frame. The acceleration is its RMS over",
        "the demonstration's, so above 1 the robot moves more roughly than it was shown. A nudge",
        "moves a chunk and its anchor by a tenth of a tolerance each, and a policy has more to",
        "learn if that changes many ids. In the plots of one column, the <b>original</b> is black,",
        f'<b style="color:{charts.BLUE}">{REFITTED}</b> is blue and',
        f'<b style="color:{charts.ORANGE}">{FAST_AT_EQUAL_RMSE}</b> is orange.',
    )
    if others.velocities.shape[1] > 1:
        plots = charts.motion(others.velocities, ours.velocities, theirs and theirs.velocities)
        titles = "Velocity, in tolerances a frame", "Acceleration, in tolerances a frame squared"
        yield group("pair", *map(figure, titles, plots))
