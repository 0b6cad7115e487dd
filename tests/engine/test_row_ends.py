"""A row says where it ends, so no cut row passes for a whole one."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, IdMap, sample
from tests.motion import random_row
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


def coded(name, backend="auto"):
    codec = small_codec(name, backend)
    chunk, state = chunk_of(codec)
    (row,) = codec.encode(chunk, state, fps=FPS)
    return codec, row, state, codec.decode([row], 10, state, fps=FPS)[0]


@pytest.mark.parametrize("name", SPACES)
def test_no_prefix_decodes_unless_it_is_asked_to_hold(name, backend):
    codec, row, state, whole = coded(name, backend)
    assert row.index(codec.end_token_id) == len(row) - 1
    assert codec.end_token_id == codec.vocab_size - 1 < 160
    for length in range(len(row)):
        with pytest.raises(ActionCodec2Error, match="cut short.*complete=False"):
            codec.decode([row[:length]], 10, state, fps=FPS)
    for rows, complete in (([row[:-1]], True), ([row], True), ([row], False)):
        decoded = codec.decode(rows, 10, state, fps=FPS, complete=complete)
        np.testing.assert_array_equal(decoded[0], whole)
    with pytest.raises(ActionCodec2Error, match="follows the row's end"):
        codec.decode([[*row, row[0]]], 10, state, fps=FPS)


def test_a_cut_row_of_a_preset_stops_the_base_or_raises():
    codec, actions = ActionCodec2("lekiwi"), np.zeros((30, 9))
    actions[:10, 6] = 0.3
    (row,) = codec.encode(actions, actions[-1])
    with pytest.raises(ActionCodec2Error, match="Row 1 lacks the end id.*complete=True"):
        codec.decode([row, row[:-1]], 30, actions[-1])
    held = codec.batch_decode([row, row[:3]], 30, actions[-1], complete=False)
    assert held.truncated.tolist() == [False, True]
    assert not held.actions[:, -1, 6].any()
    each = codec.batch_decode([row, row[:-1]], 30, actions[-1], errors="return")
    assert each.errors[0] is None and "Row 1 lacks the end id" in each.errors[1]


@pytest.mark.parametrize("name", ["joints", "tracks", "ramps"])
def test_the_grammar_allows_the_end_just_where_the_row_is_complete(name, backend):
    codec, random = small_codec(name, backend), np.random.default_rng(0)
    grammar, end = codec.grammar(10), codec.end_token_id
    for _ in range(5):
        state = grammar.initial()
        for token in random_row(grammar, random)[0]:
            assert grammar.mask(state)[end] == grammar.is_complete(state)
            state = grammar.advance(state, token)
        assert not grammar.mask(state).any() and grammar.front(state) == 10


def test_a_row_that_a_budget_cuts_gets_no_end(backend):
    codec, row, _, _ = coded("joints", backend)
    for budget, is_cut in ((len(row), False), (len(row) - 1, True)):
        grammar = codec.grammar(10, max_tokens=budget)
        state = grammar.initial()
        for token in row[:budget]:
            state = grammar.advance(state, token)
        assert grammar.is_truncated(state) == is_cut
        assert not grammar.mask(state).any()


@pytest.mark.parametrize("name", SPACES)
def test_the_end_releases_the_last_frames_and_finish_needs_it(name, backend):
    codec, row, state, whole = coded(name, backend)
    pushed, vouched = (codec.stream(10, state, fps=FPS) for _ in range(2))
    np.testing.assert_allclose(np.concatenate(list(map(pushed.push, row))), whole, atol=1e-6)
    assert not len(pushed.finish()) and not pushed.truncated
    frames = list(map(vouched.push, row[:-1]))
    with pytest.raises(ActionCodec2Error, match="lacks the end id"):
        vouched.finish()
    frames.append(vouched.finish(complete=True))
    np.testing.assert_array_equal(np.concatenate(frames), pushed.frames)
    assert vouched.tokens == row


def test_labels_use_the_models_end_token_and_refuse_a_cut_row():
    codec, row, _, _ = coded("joints")
    for ids in (IdMap(codec, 10), IdMap.reversed_tail(codec, 1000)):
        batch = ids.build_labels([[1]], [row], eos_token_id=2)
        assert batch["input_ids"] == [[1, *ids.to_model(row[:-1]), 2]]
        with pytest.raises(ActionCodec2Error, match="lacks the end id"):
            ids.build_labels([[1]], [row[:-1]], eos_token_id=2)


@pytest.mark.parametrize("learnt", ["the model's end", "the codec's end", "one id for both"])
def test_a_policy_takes_no_extra_step_whichever_end_it_learnt(learnt):
    codec, row, state, whole = coded("tracks")
    eos = codec.end_token_id if learnt == "one id for both" else codec.vocab_size
    wanted, calls = [*row[:-1], eos if learnt == "the model's end" else row[-1]], []

    def policy(ids):
        calls.append(len(ids))
        logits = np.where(np.arange(codec.vocab_size + 1) == eos, -5.0, 0.0)
        logits[wanted[len(ids)]] = 30
        return logits

    stream = codec.stream(10, state)
    frames = list(sample(policy, stream, eos_token_id=eos, temperature=0))
    np.testing.assert_allclose(frames, whole, atol=1e-6)
    assert stream.tokens == row and len(calls) <= len(row)

    torch = pytest.importorskip("torch")
    processor, ids = codec.logits_processor(10, 0, eos), []
    while eos not in ids:
        scores = torch.tensor(policy(ids))[None]
        ids.append(int(processor(torch.tensor([ids], dtype=torch.long), scores).argmax()))
    assert ids == [*row[:-1], eos]
    np.testing.assert_array_equal(processor.decode([ids], state).actions[0], whole)
