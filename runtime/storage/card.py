"""The model card. Users' text enters it only as code spans and Python literals, never as YAML."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..checks import show
from ..engine.definition import Definition
from ..errors import ActionCodec2Error
from ..fitting.evaluation import Evaluation
from ..spaces.levels import Levels
from ..spaces.linear import Linear
from ..spaces.rotation import Rotation
from ..spaces.space import ActionSpace
from .artifact import Artifact
from .serialization import fingerprint_of

# It names no licence: that of the fitted tables depends on the data, and is the publisher's to say.
CARD_HEAD = """---
library_name: transformers
pipeline_tag: robotics
tags:
- actioncodec2
- action-tokenizer
- custom_code
---

# ActionCodec2 action tokenizer"""
_MOST_LEVELS_SHOWN = 8


def with_card(
    artifact: Artifact,
    definition: Definition,
    evaluation: Evaluation | None = None,
    repo_id: str | None = None,
    **place: str,
) -> Artifact:
    """`artifact` with a card. Its snippet loads `repo_id`, at a subfolder or variant `place`."""
    fingerprint = fingerprint_of(definition)
    if evaluation is not None:
        check_evaluation(evaluation, fingerprint)
    blocks = [
        CARD_HEAD,
        f"Turns chunks of {definition.space.width}-column robot actions into rows of token ids "
        f"below {definition.row_format.vocab_size}, and back. A policy works only with the codec "
        f"that it was trained with; this one's fingerprint is `{fingerprint}`.",
        *_usage(definition, fingerprint, repo_id, place),
        *_action_space(definition),
        *_fit_data(definition),
        *_held_out(definition.space, evaluation),
    ]
    return replace(artifact, card="\n\n".join(blocks) + "\n")


def with_family_card(
    artifact: Artifact,
    definitions: Mapping[str, Definition],
    evaluations: Mapping[str, Evaluation],
    repo_id: str | None = None,
    **place: str,
) -> Artifact:
    """`with_card`, for a family: one table of its robots, and then each one's own sections."""
    rows, sections = [], []
    for name, definition in definitions.items():
        figures = ["not measured"] * 3
        if (result := evaluations.get(name)) is not None and not result.is_training_data:
            figures = [f"{result.mean_tokens:.1f}", f"{result.max_error:.4f}", f"{result.rmse:.4f}"]
        rows.append([_literal(name), str(definition.space.width), *figures])
        own = (
            *_action_space(definition),
            *_fit_data(definition),
            *_held_out(definition.space, result),
        )
        sections += [f"## {_literal(name)}", *(f"#{b}" if b.startswith("## ") else b for b in own)]
    name, first = next(iter(definitions.items()))
    blocks = [
        CARD_HEAD,
        f"One vocabulary of {first.row_format.vocab_size} token ids for the actions of these "
        "robots. The figures are on held-out episodes, with errors in tolerances.",
        _table(["Robot", "Columns", "Tokens per chunk", "Worst error", "RMSE"], rows),
        *_usage(first, fingerprint_of(first), repo_id, place | {"robot": name}),
        *sections,
    ]
    return replace(artifact, card="\n\n".join(blocks) + "\n")


def check_evaluation(evaluation: object, fingerprint: str) -> None:
    # Not isinstance: a codec loaded as remote code has classes of its own.
    if type(evaluation).__name__ != "Evaluation":
        raise ActionCodec2Error(
            f"evaluation is {show(evaluation)}; pass what codec.evaluate(episodes) returned."
        )
    if (measured := getattr(evaluation, "fingerprint", None)) != fingerprint:
        raise ActionCodec2Error(
            f"This evaluation is of the codec {measured}, not of this one, {fingerprint}. "
            "Call evaluate again after the last fit."
        )


def _usage(
    definition: Definition, fingerprint: str, repo_id: str | None, place: dict[str, str]
) -> Iterator[str]:
    loading = [repr(repo_id or "path/to/this/folder"), "trust_remote_code=True"]
    loading += [f"{key}={value!r}" for key, value in (place | {"fingerprint": fingerprint}).items()]
    shapes = f"# actions: (batch, frames, {definition.space.width})"
    shared = ""
    if any(part.needs_state for part in definition.space.components):
        shapes += f"; state: (batch, {definition.space.width}), the position before each chunk"
        shared += ", current_state=state"
    if definition.codec_fps is not None:
        shapes += "; fps: your frame rate"
        shared += ", fps=fps"
    dtype = "" if definition.dtype == "float32" else f", dtype={definition.dtype!r}"
    yield "## Usage"
    yield "\n".join(
        [
            "```python\nfrom transformers import AutoProcessor\n",
            "codec = AutoProcessor.from_pretrained(",
            *(f"    {argument}," for argument in loading),
            f")\n{shapes}",
            f"rows = codec.encode(actions{shared})",
            f"decoded = codec.decode(rows, horizon=actions.shape[1]{shared}{dtype})\n```",
        ]
    )
    if definition.ends_rows:
        yield (
            f"Every row ends in the id {definition.row_format.vocab_size - 1}, which is "
            "`codec.end_token_id`. `decode` refuses a row without it, so never truncate rows."
        )
    yield (
        "With `actioncodec2` installed, `ActionCodec2.from_pretrained` loads the same files as "
        "data, and runs none of the code that comes with them."
    )


def _action_space(definition: Definition) -> Iterator[str]:
    space = definition.space
    rows = [[*_heading(space, at), *_meaning(space, at)] for at in range(space.width)]
    yield "## Action space"
    yield _table(["Column", "Name", "Unit", "Kind", "Scale", "Tolerance"], rows)
    yield (
        "An action times its scale is in the column's unit, as the tolerance is. The tolerance "
        "bounds the decoded position at every frame: for increments, their running sum, and for a "
        "rotation, the angle to the true one."
    )
    if any(part.mode == "velocity" for part in space.moving):
        yield "For a velocity it bounds each value, whose errors may add up in the position."
    if definition.codec_fps is not None:
        yield (
            f"Chunks are resampled to {definition.codec_fps:g} frames a second, and the tolerance "
            "holds at those frames only."
        )


def _meaning(space: ActionSpace, column: int) -> list[str]:
    part, tolerance = space.owner(column), f"{space.tolerances[column]:.6g}"
    if isinstance(part, Levels):
        values = ", ".join(f"{value:g}" for value in part.values)
        if len(part.values) > _MOST_LEVELS_SHOWN:
            values = f"{len(part.values)} from {part.values[0]:g} to {part.values[-1]:g}"
        return [f"levels: {values}", "", tolerance if part.tolerance else "nearest level"]
    assert isinstance(part, (Linear, Rotation))
    notes = ", second order" * (part.order == 2) + part.clipping(column)
    if isinstance(part, Rotation):
        kind = f"{part.mode} rotation, `{part.representation}`, composed on the {part.side}"
        return [kind + notes, f"{part.scale:g}", tolerance]
    return [part.mode + notes, f"{part.scale[part.columns.index(column)]:g}", tolerance]


def _fit_data(definition: Definition) -> Iterator[str]:
    yield "## Fit data"
    if (fit := definition.fit) is None:
        yield "This codec was not fitted for this action space; it reuses an existing vocabulary."
        return
    yield (
        f"{_corpus(fit.episodes, fit.frames, fit.fps)}. On the {fit.windows:,} training windows of "
        f"{fit.horizon} frames, a row has {fit.mean_tokens:.1f} tokens on average, "
        f"{fit.p99_tokens} at the 99th percentile and {fit.max_tokens} at most. Expect longer rows "
        "on new episodes."
    )


def _held_out(space: ActionSpace, result: Evaluation | None) -> Iterator[str]:
    yield "## Held-out figures"
    if result is None:
        yield "No held-out figures were measured."
        return
    if result.is_training_data:
        yield "No held-out figures were measured: the evaluation was run on the training episodes."
        return
    yield (
        f"Measured by `codec.evaluate` on data that the publisher gave as held out. "
        f"{_corpus(result.episodes, result.frames, result.fps)}, cut into {result.chunks:,} "
        f"overlapping chunks of {result.horizon} frames."
    )
    figures = {
        "Tokens per chunk, mean": f"{result.mean_tokens:.1f}",
        "Tokens per chunk, 99th percentile": str(result.p99_tokens),
        "Tokens per chunk, most": str(result.max_tokens),
        "Worst error, in tolerances": f"{result.max_error:.4f}",
        "RMSE, in tolerances": f"{result.rmse:.4f}",
    }
    yield _table(["Figure", "Value"], figures.items())
    errors = enumerate(zip(result.column_max_error, result.column_rmse, strict=True))
    rows = [[*_heading(space, at), f"{worst:.4g}", f"{rmse:.4g}"] for at, (worst, rmse) in errors]
    yield _table(["Column", "Name", "Unit", "Worst error", "RMSE"], rows)


def _corpus(episodes: int, frames: int, fps: float | None) -> str:
    rate = "" if fps is None else f" at {fps:g} a second"
    return f"{episodes:,} episode{'s' * (episodes != 1)} with {frames:,} frames{rate}"


def _heading(space: ActionSpace, column: int) -> list[str]:
    unit = space.owner(column).unit
    return [str(column), _literal(space.names[column] if space.names else None), _literal(unit)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _literal(text: str | None) -> str:
    """A table cell that shows `text`. Only in a code span do bare links and formulas stay text."""
    if not text:
        return ""
    # Backslashes are doubled too, since parsers disagree about one that stands before a bar.
    shown = "".join(c if c.isprintable() and c != "\\" else repr(c)[1:-1] for c in text)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    # Markdown takes a space off each end, unless there is nothing but spaces.
    padding = " " if shown.strip(" `") != shown and shown.strip() else ""
    return fence + padding + shown.replace("|", "\\|") + padding + fence
