"""The consensus of rows that are still being written."""

from types import SimpleNamespace

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error
from actioncodec2.control.streaming import StreamingConsensus
from actioncodec2.generation.chunk import ChunkSpec
from actioncodec2.training import consensus
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


def streamed(codec, rows, state):
    """What is released after each id."""
    spec = ChunkSpec(codec.engine, 10, FPS)
    agreement, parts = StreamingConsensus(spec, spec.start(state, None, 1), len(rows)), []
    for count in range(1, max(map(len, rows)) + 1):
        drafts = [SimpleNamespace(ids=row[:count], is_over=count >= len(row)) for row in rows]
        for draft in drafts:
            draft.is_whole = draft.ids[-1] == codec.end_token_id
        parts.append(agreement.update(drafts))
    return parts


@pytest.mark.parametrize("name", SPACES)
def test_the_majority_comes_out_frame_by_frame_and_a_cut_row_does_not_vote(name):
    codec = small_codec(name)
    chunk, state = chunk_of(codec)
    row, other = (
        codec.encode(each, state, fps=FPS)[0] for each in (chunk, chunk_of(codec, first=6)[0])
    )
    parts = streamed(codec, [other, row, row, other[:2], row, row], state)
    wanted = codec.decode([row], 10, state, fps=FPS)[0]
    np.testing.assert_allclose(np.concatenate(parts), wanted, atol=1e-5)
    assert sum(map(len, parts[:-1])) > 0 or name == "waypoints"


def test_each_part_is_the_consensus_of_the_rows_that_have_reached_its_end():
    codec, random = small_codec("joints"), np.random.default_rng(0)
    chunk, state = chunk_of(codec)
    rows = codec.encode(chunk + random.normal(0, 0.03, (8, 10, 3)).cumsum(axis=1), state)
    samples, done = codec.decode(rows, 10, state, dtype="float64"), 0
    streams, sizes = [codec.stream(10, state) for _ in rows], set()
    final = np.zeros(8, int)
    for at, part in enumerate(streamed(codec, rows, state)):
        final += [
            len(s.push(r[at])) if at < len(r) else 0 for s, r in zip(streams, rows, strict=True)
        ]
        done += len(part)
        assert done == np.sort(final)[2]  # Six of the eight have got this far.
        if len(part):
            wanted = consensus(codec, samples[final >= done, :done], state)[-len(part) :]
            np.testing.assert_allclose(part, wanted, atol=1e-6)
            sizes.add((final >= done).sum())
    assert done == 10 and len(sizes) > 1


def test_most_rows_cut_is_an_error():
    codec = small_codec("joints")
    chunk, state = chunk_of(codec)
    (row,) = codec.encode(chunk, state)
    with pytest.raises(ActionCodec2Error, match="2 of 3 rows ran into the limit"):
        streamed(codec, [row, row[:2], row[:3]], state)
