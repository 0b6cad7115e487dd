"""What a codec does to a dataset, measured on the part that is honest to measure on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Integers
from ..errors import ActionCodec2Error
from ..fitting.evaluation import Tally, is_what_fit_saw, measure
from ..generation.chunk import ChunkSpec
from ..generation.stream import ActionStream
from ..windows.cutting import WindowBatch
from ..windows.window_coder import Coded, WindowCoder
from .samples import DatasetSample, PartSample

Standing = Literal["held_out", "training", "unknown"]

# Streams run in Python, an id at a time.
_STREAMED_CHUNKS = 200


class Example(NamedTuple):
    """One chunk, as a batch of one."""

    episode: int
    first_frame: int
    coded: Coded


@dataclass(frozen=True)
class Findings:
    """All that is measured of the codec itself.

    Attributes:
        standing: What `part` is to the codec. Unless held out, it is the whole dataset.
        bounded_error: The worst error among those that the codec promises to keep within 1.
        uses: How often each id occurs.
        waits: For a sample of rows, the tokens that a stream takes to release its first frame.
        short_chunks: Those under the horizon, because their episode is.
        length_limit: The least `max_tokens` that lets the longest row end.
    """

    standing: Standing
    part: PartSample
    tally: Tally
    bounded_error: float
    uses: Integers
    waits: list[int]
    short_chunks: int
    typical: Example
    longest: Example
    longest_in_training: int
    length_limit: int


def standing_of(coder: WindowCoder, data: DatasetSample) -> Standing:
    """A codec keeps no list of its episodes, so its training part is known by its figures."""
    fit, training = coder.definition.fit, data.training
    if fit is None:
        return "unknown"
    if is_what_fit_saw(fit, data.whole.census):
        return "training"
    if not (data.held_out.census.frames and is_what_fit_saw(fit, training.census)):
        return "unknown"
    same_windows = fit.windows == training.windows == training.all_windows
    if same_windows and (training.horizon, coder.fps) == (fit.horizon, fit.fps):
        # Another four fifths may have the same counts and, if actions are clipped, ranges.
        try:
            tokens = sum(len(row) for batch in training.batches() for row in coder.rows(batch)[2])
        except ActionCodec2Error:
            return "unknown"
        if abs(tokens / fit.windows - fit.mean_tokens) > 1e-3 + 1e-4 * fit.mean_tokens:
            return "unknown"
    return "held_out"


def findings_of(
    coder: WindowCoder, part: PartSample, standing: Standing, advance: Callable[[int], object]
) -> Findings:
    """`advance` is told of each batch's number of chunks."""
    definition = coder.definition
    uses = np.zeros(definition.row_format.vocab_size, np.int64)
    bounded, short, longest = 0.0, 0, list[Example]()

    def watch(batch: WindowBatch, coded: Coded) -> None:
        nonlocal bounded, short, uses
        lengths = [len(row) for row in coded.rows]
        if not longest or max(lengths) > len(longest[0].coded.rows[0]):
            longest[:] = [_example(batch, coded, int(np.argmax(lengths)))]
        bounded = max(bounded, float(coder.bounded_errors(coded).max()))
        uses += np.bincount(np.fromiter(chain(*coded.rows), np.int64), minlength=len(uses))
        short += len(lengths) * (coded.chunks.shape[1] < part.horizon)
        advance(len(lengths))

    tally = measure(coder, part.batches(), watch)
    examples = _examples(coder, part)
    typical = min(examples, key=lambda one: abs(len(one.coded.rows[0]) - tally.mean_tokens))
    fit = definition.fit
    trained = fit.max_tokens if fit and (fit.horizon, fit.fps) == (part.horizon, coder.fps) else 0
    waits = _waits(coder, examples)
    # A row with no end id needs a place for the model's end token.
    limit = max(tally.max_tokens, trained) + (not definition.ends_rows)
    return Findings(
        standing, part, tally, bounded, uses, waits, short, typical, longest[0], trained, limit
    )


def _example(batch: WindowBatch, coded: Coded, index: int) -> Example:
    one = [index]
    chunk, start, rows = coded.chunks[one], coded.start.select(one), [coded.rows[index]]
    alone = Coded(chunk, start, rows, coded.decoded[one], coded.errors[one])
    return Example(int(batch.episodes[index]), int(batch.starts[index]), alone)


def _examples(coder: WindowCoder, part: PartSample) -> list[Example]:
    examples = []
    for batch in part.thinned(_STREAMED_CHUNKS * part.horizon * part.width).batches():
        coded = coder.round_trip(batch)
        examples += [_example(batch, coded, index) for index in range(len(coded.rows))]
    return examples


def _waits(coder: WindowCoder, examples: list[Example]) -> list[int]:
    waits, spec = [], None
    for _, _, coded in examples:
        # Examples come in order of length, and a grammar is dear to build.
        if spec is None or spec.horizon != coded.chunks.shape[1]:
            spec = ChunkSpec(coder.engine, coded.chunks.shape[1], coder.fps)
        stream, row = ActionStream(spec, coded.start, coder.definition.dtype), coded.rows[0]
        releases = (count for count, token in enumerate(row, 1) if len(stream.push(token)))
        # In a row with no end id, it may take the model's end token to release the frames.
        waits.append(next(releases, len(row) + 1))
    return waits
