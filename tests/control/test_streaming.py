"""The consensus of rows that are still being written."""

from types import SimpleNamespace

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, Rotation
from actioncodec2.control.streaming import StreamingConsensus
from actioncodec2.generation.chunk import ChunkSpec
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


def streamed(codec, rows, state, horizon=10):
    """What is released after each id."""
    spec = ChunkSpec(codec.engine, horizon, FPS)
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


def test_frames_come_once_most_rows_have_them_and_noise_cancels():
    codec, random = small_codec("joints"), np.random.default_rng(0)
    chunk, state = chunk_of(codec)
    rows = codec.encode(chunk + random.normal(0, 0.03, (16, 10, 3)).cumsum(axis=1), state)
    streams, final, done = [codec.stream(10, state) for _ in rows], np.zeros(16, int), 0
    parts = streamed(codec, rows, state)
    for at, part in enumerate(parts):
        for index, row in enumerate(rows):
            final[index] += len(streams[index].push(row[at])) if at < len(row) else 0
        done += len(part)
        assert final.min() <= done <= np.sort(final)[4]
    assert len(parts[-1]) == 0, "it must not wait for the longest row"
    errors = codec.decode(rows, 10, state) - chunk
    assert np.abs(np.concatenate(parts) - chunk).mean() < 0.6 * np.abs(errors).mean()


@pytest.mark.parametrize("mode", ["absolute", "delta"])
def test_a_plan_keeps_to_one_of_two_ways(mode):
    random, ahead = np.random.default_rng(0), 0.01 * np.arange(1, 31)[:, None]

    def going(sides):
        paths = ahead * np.stack([sides, np.ones_like(sides)], 1)[:, None]
        paths += random.normal(0, 0.001, paths.shape).cumsum(axis=1)
        return paths if mode == "absolute" else np.diff(paths, axis=1, prepend=0)

    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.002, mode)]))
    codec.fit(list(going(np.tile([1, -1], 10))), FPS, 30, 200, progress=False)
    for _ in range(40):
        rows = codec.encode(going(random.choice([1, -1], 16)), np.zeros(2))
        across = np.concatenate(streamed(codec, rows, np.zeros(2), 30))[:, :1]
        across = across if mode == "absolute" else across.cumsum(axis=0)
        assert min(np.abs(across - side * ahead).max() for side in (1, -1)) < 0.03


@pytest.mark.parametrize("kind", [Linear, Rotation])
def test_positions_do_not_jump_where_other_samples_take_over(kind):
    random, frames = np.random.default_rng(0), np.arange(1, 50)[:, None]

    def wandering(count):
        phases = random.uniform(0, 7, (count, 1, 3))
        return 0.01 * frames + 0.1 * (np.sin(frames / 9 + phases) - np.sin(phases))

    codec = ActionCodec2(ActionSpace([kind(range(3), 0.002)]))
    codec.fit(list(wandering(30)), FPS, 49, 400, progress=False)
    for _ in range(6):
        rows = codec.encode(wandering(16), np.zeros(3))
        plan = np.concatenate(streamed(codec, rows, np.zeros(3), 49))
        fastest = np.abs(np.diff(codec.decode(rows, 49, np.zeros(3)), axis=1)).max()
        assert np.abs(np.diff(plan, axis=0)).max() < 1.5 * fastest


def test_most_rows_cut_is_an_error():
    codec = small_codec("joints")
    chunk, state = chunk_of(codec)
    (row,) = codec.encode(chunk, state)
    with pytest.raises(ActionCodec2Error, match="2 of 3 rows ran into the limit"):
        streamed(codec, [row, row[:2], row[:3]], state)
