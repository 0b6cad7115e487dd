import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear, Rotation
from tests.motion import random_row, wander
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


def played(stream, row):
    return np.concatenate([*(stream.push(token) for token in row), stream.finish()])


@pytest.mark.parametrize("name", SPACES)
def test_released_frames_join_into_the_decoded_chunk(name, backend):
    codec, random = small_codec(name, backend), np.random.default_rng(0)
    chunk, state = chunk_of(codec)
    rows = [random_row(codec.grammar(10, fps=FPS), random)[0] for _ in range(3)]
    for row in rows + codec.encode(chunk, state, fps=FPS):
        stream, decoded = (
            codec.stream(10, state, fps=FPS),
            codec.decode([row], 10, state, fps=FPS)[0],
        )
        parts = [stream.push(token) for token in row]
        assert np.array_equal(stream.frames, codec.decode_prefix(row, 10, state, fps=FPS))
        assert np.array_equal(np.concatenate([*parts, stream.finish()]), decoded)
        assert stream.tokens == row and not stream.truncated


def test_frames_are_released_as_soon_as_they_close():
    codec = small_codec("tracks")
    chunk, state = chunk_of(codec)
    grammar, stream = codec.grammar(10), codec.stream(10, state)
    at = grammar.initial()
    for token in codec.encode(chunk, state)[0]:
        before, at = at, grammar.advance(at, token)
        assert len(stream.push(token)) == grammar.front(at) - grammar.front(before)
    assert len(stream.frames) > 0


@pytest.mark.parametrize("name", ["gripper", "tracks", "deltas", "waypoints"])
def test_a_cut_row_holds_after_its_final_frames(name, backend):
    codec = small_codec(name, backend)
    chunk, state = chunk_of(codec, 20)
    (row,) = codec.encode(chunk, state)
    for length in range(len(row) + 1):
        stream = codec.stream(20, state)
        for token in row[:length]:
            stream.push(token)
        moved, rest = stream.frames, stream.abort()
        assert stream.truncated == (length < len(row)) and len(moved) + len(rest) == 20
        held = np.array(moved[-1] if len(moved) else state)
        for part in codec.action_space.components:
            held[list(part.columns)] *= getattr(part, "mode", None) != "delta"
        np.testing.assert_allclose(rest - held, 0, atol=1e-7)


def test_a_forced_end_is_not_completion():
    codec = small_codec("joints")
    chunk, state = chunk_of(codec, 30)
    row, stream = codec.encode(chunk, state)[0][:3], codec.stream(30, state, max_tokens=3)
    assert (played(stream, row) == codec.decode(row, 30, state, complete=False)).all()
    assert stream.truncated


def test_rollback_and_refused_ids_leave_no_trace():
    codec = small_codec("gripper")
    chunk, state = chunk_of(codec, 20)
    (row,) = codec.encode(chunk, state)
    stream, decoded = codec.stream(20, state), codec.decode(row, 20, state)[0]
    state += 5
    with pytest.raises(ActionCodec2Error, match="lacks the end id"):
        stream.finish()
    released = sum(len(stream.push(token)) for token in row[:-1])
    with pytest.raises(ActionCodec2Error, match="outside the vocabulary"):
        stream.push(codec.vocab_size)
    released += len(stream.push(row[-1]))
    assert 0 < stream.rollback(len(row) - 1) == released - len(stream.frames)
    assert np.array_equal(np.concatenate([stream.frames, played(stream, row[1:])]), decoded)
    for call in (stream.finish, stream.abort, stream.rollback, lambda: stream.push(0)):
        with pytest.raises(ActionCodec2Error, match="has ended"):
            call()
    with pytest.raises(ActionCodec2Error, match="executed_steps"):
        stream.replan(21)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("mode", ["absolute", "offset", "delta", "acceleration"])
def test_replanning_does_not_drift(mode, order):
    codec = ActionCodec2(ActionSpace([Linear([0, 1], 0.01, mode, scale=2, order=order)]))
    target = wander(np.random.default_rng(0), 208, 2)
    target -= target[0]
    stream, commands = codec.stream(8, np.zeros(2), previous_first_order=np.zeros(2)), []
    for first in range(0, 200, 5):
        state, step = stream.current_state, stream.previous_first_order
        wanted = target[first : first + 8]
        steps = np.diff(wanted, axis=0, prepend=[state / 2])
        plan = {
            "absolute": wanted,
            "offset": wanted - state,
            "delta": steps,
            "acceleration": np.diff(steps, axis=0, prepend=[step / 2]),
        }[mode]
        frames = played(stream, codec.encode(plan, state, previous_first_order=step)[0])
        commands.extend(frames[:5].astype(np.float64) + (state if mode == "offset" else 0))
        stream = stream.replan(5)
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        commands = np.cumsum(commands, axis=0)
    assert abs(commands - target[:200]).max() * 2 <= 0.01


def test_replanning_composes_turns():
    turning = Rotation(range(4), 0.02, "delta", representation="quat_xyzw", side="left")
    codec = ActionCodec2(ActionSpace([turning]))
    turns = Oracle.from_rotvec(np.random.default_rng(0).normal(0, 0.3, (6, 3))).as_quat()
    stream, reached = codec.stream(6), Oracle.identity()
    for _ in range(3):
        for frame in played(stream, codec.encode(turns)[0])[:4]:
            reached = Oracle.from_quat(frame) * reached
        stream = stream.replan(4)
    assert (Oracle.from_quat(stream.current_state) * reached.inv()).magnitude() < 1e-6


def test_replanning_takes_an_anchor_for_neither_a_step_nor_a_position():
    codec = ActionCodec2(ActionSpace([Linear([0], 0.01, anchor=0)]))
    stream = codec.stream(4)
    played(stream, codec.encode(np.full((4, 1), 0.8))[0])
    assert stream.replan(1).previous_first_order == 0
    fenced = ActionCodec2(ActionSpace([Linear([0], 0.01, "delta", limits=(-1, 1), anchor=0)]))
    stream = fenced.stream(4)
    stream.finish(complete=True)
    with pytest.raises(ActionCodec2Error, match="across chunks"):
        stream.replan(4)
