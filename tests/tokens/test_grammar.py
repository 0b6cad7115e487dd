import numpy as np
import pytest

from actioncodec2 import ActionCodec2Error
from tests.motion import random_row
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


@pytest.mark.parametrize("name", SPACES)
def test_the_mask_agrees_with_the_decoder_on_every_id(name, backend):
    codec, random = small_codec(name, backend), np.random.default_rng(0)
    grammar, state = codec.grammar(4, fps=FPS), chunk_of(codec)[1]
    packed = np.full(codec.vocab_size // 32 + 3, -1, np.int32)
    row, _ = random_row(grammar, random, stop=0.02)
    for length in range(0, len(row) + 1, 1 if backend == "native" else 7):
        at = grammar.initial()
        for token in row[:length]:
            at = grammar.advance(at, token)
        rows = [[*row[:length], token] for token in range(codec.vocab_size)]
        tried = codec.batch_decode(rows, 4, state, complete=False, fps=FPS, errors="return")
        assert grammar.mask(at).tolist() == [error is None for error in tried.errors]
        whole = codec.batch_decode(
            [row[:length]], 4, state, complete=True, fps=FPS, errors="return"
        )
        assert grammar.is_complete(at) == (whole.errors[0] is None)
        ended = codec.batch_decode([row[:length]], 4, state, fps=FPS, errors="return")
        assert (ended.errors[0] is None) == (length == len(row))
        grammar.fill_bitmask(at, packed)
        bits = np.unpackbits(packed.view(np.uint8), bitorder="little")
        assert np.flatnonzero(bits).tolist() == np.flatnonzero(grammar.mask(at)).tolist()


@pytest.mark.parametrize("name", ["gripper", "tracks"])
def test_five_thousand_rows_from_random_logits_decode(name, native):
    codec, random = small_codec(name), np.random.default_rng(1)
    grammar, rows = codec.grammar(3), []
    for _ in range(5000):
        state = grammar.initial()
        while state.tokens[-1:] != [codec.end_token_id]:
            allowed = grammar.mask(state)
            assert allowed.any()
            state = grammar.advance(state, int((random.random(len(allowed)) + allowed).argmax()))
        rows.append(state.tokens)
    assert np.isfinite(codec.decode(rows, 3, chunk_of(codec)[1])).all()
    assert max(map(len, rows)) <= codec.max_tokens_for_horizon(3)


def test_the_hard_bound_is_reached_by_single_atoms():
    codec = small_codec("joints")
    grammar = codec.grammar(3)
    state = grammar.initial()
    while len(allowed := np.flatnonzero(grammar.mask(state))):
        state = grammar.advance(state, allowed[0])
    assert len(state) == codec.max_tokens_for_horizon(3)


@pytest.mark.parametrize("budget", [3, 4, 9])
def test_a_budget_always_ends_a_valid_row_and_flags_it(budget, backend):
    codec, random = small_codec("tracks", backend), np.random.default_rng(budget)
    grammar = codec.grammar(10, max_tokens=budget)
    for _ in range(30):
        row, state = random_row(grammar, random, stop=0)
        assert len(row) <= budget
        assert grammar.is_complete(state) and grammar.is_truncated(state)
        assert np.isfinite(codec.decode([row], 10, np.zeros(11), complete=False)).all()
        with pytest.raises(ActionCodec2Error, match="lacks the end id"):
            codec.decode([row], 10, np.zeros(11))
    with pytest.raises(ActionCodec2Error, match="raise it"):
        codec.grammar(10, max_tokens=2)


def test_no_allowed_row_breaks_max_step(backend):
    codec, random = small_codec("limited", backend), np.random.default_rng(2)
    rows = [random_row(codec.grammar(5), random, stop=0)[0] for _ in range(30)]
    steps = codec.decode(rows, 5)
    assert 0.25 < abs(steps[:, 1:, :2]).max() <= 0.3 and abs(steps[:, 0, :2]).max() <= 0.5
    assert np.linalg.norm(steps[..., 2:], axis=-1).max() <= 0.6


def test_encode_refuses_or_shortens_a_row_over_its_budget():
    codec = small_codec("joints")
    chunk, state = chunk_of(codec, 30)
    batch = np.stack([np.tile(state, (30, 1)), chunk])
    most = len(codec.encode(chunk, state)[0]) // 2
    with pytest.raises(ActionCodec2Error, match=f"Chunk 1 needs .* max_tokens is {most}"):
        codec.encode(batch, state, max_tokens=most)
    rows, frames = codec.encode(batch, state, max_tokens=most, overflow="shorten")
    assert frames[0] == 30 > frames[1] and len(rows[1]) <= most
    assert abs(codec.decode(rows[1], frames[1], state)[0] - chunk[: frames[1]]).max() <= 0.02
    assert len(codec.encode(chunk[: frames[1] + 1], state)[0]) > most
    called = codec(batch, state, max_tokens=most, overflow="shorten")
    assert called["frames"] == frames
    with pytest.raises(ActionCodec2Error, match="Row 1 codes .* its own horizon"):
        codec.decode(called, 30, state)
    with pytest.raises(ActionCodec2Error, match="first frame of chunk 0"):
        codec.encode(chunk, state + 0.1, max_tokens=0, overflow="shorten")


def test_bad_rows_are_isolated_and_explained(backend):
    codec = small_codec("gripper", backend)
    chunk, state = chunk_of(codec)
    (row,) = codec.encode(chunk, state)
    rows, whole = [row, [10**6], None, [], row[:-2], [0.5]], [1, 1, 1, 1, 0, 1]
    batch = codec.batch_decode(rows, 10, state, complete=whole, errors="return")
    assert [error and error[:5] for error in batch.errors] == [
        *[None, "Row 1", "Row 2", "Row 3", None, "Row 5"]
    ]
    assert "outside the vocabulary" in batch.errors[1] and "level" in batch.errors[3]
    assert np.isnan(batch.actions[[1, 2, 3, 5]]).all()
    assert (batch.actions[0] == codec.decode(row, 10, state)[0]).all()
    assert batch.truncated.tolist() == [not flag for flag in whole]
    assert batch.frames[0] == 10 > batch.frames[4] and batch.frames[1] == 0
    with pytest.raises(ActionCodec2Error, match="Row 1"):
        codec.batch_decode(rows[:2], 10, state)
    with pytest.raises(ActionCodec2Error, match="current_state is missing"):
        codec.batch_decode(rows, 10, errors="return")
