"""The forms that input may take, and the errors that bad input gets."""

from functools import cache

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Levels, Linear
from tests.motion import chunks_of, episodes_of, joint_codec

ACTIONS, STATE = chunks_of(episodes_of(3), 12)
codec_on = cache(lambda backend: joint_codec(backend=backend))


@pytest.fixture
def codec(backend):
    return codec_on(backend)


def spoilt(array, value):
    array = array.copy()
    array[(1, 2, 0)[: array.ndim]] = value
    return array


def test_lists_and_any_stride_or_byte_order(codec):
    rows = codec.encode(ACTIONS, STATE)
    backwards = ACTIONS[:, ::-1].copy()[:, ::-1]
    for actions in (ACTIONS.tolist(), list(ACTIONS), np.asfortranarray(ACTIONS), backwards):
        assert codec.encode(actions, STATE.tolist()) == rows
    assert codec.encode(ACTIONS.astype(">f8"), STATE.astype(">f4")) == rows
    back = codec.decode(rows, 12, STATE)
    for same in ([np.array(row) for row in rows], tuple(map(tuple, rows))):
        assert np.array_equal(codec.decode(same, 12, STATE), back)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors_with_gradients(codec, dtype):
    torch = pytest.importorskip("torch")
    actions = torch.tensor(ACTIONS).to(getattr(torch, dtype)).requires_grad_()
    strided = actions.transpose(1, 2).contiguous().transpose(1, 2)
    rows = codec.encode(actions.detach().double().numpy(), STATE)
    batch = codec(strided, torch.tensor(STATE), padding=True, return_tensors="pt")
    assert codec.encode(list(strided), STATE) == rows
    assert np.array_equal(codec.decode(batch, 12, STATE), codec.decode(rows, 12, STATE))


def test_padding_needs_its_mask(codec):
    rows = codec.encode(ACTIONS, STATE)
    assert codec(ACTIONS, STATE)["input_ids"] == rows
    batch = codec(ACTIONS, STATE, padding="max_length", max_length=60, return_tensors="np")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    assert mask.sum(axis=1).tolist() == [len(row) for row in rows]
    on_the_left = np.roll(ids, 10, axis=1), np.roll(mask, 10, axis=1)
    back = codec.decode(on_the_left[0], 12, STATE, attention_mask=on_the_left[1])
    assert np.array_equal(back, codec.decode(rows, 12, STATE))
    with pytest.raises(ActionCodec2Error, match="pass attention_mask"):
        codec.decode(ids, 12, STATE)
    with pytest.raises(ActionCodec2Error, match="never cut"):
        codec(ACTIONS, STATE, padding="max_length", max_length=2)


@pytest.mark.parametrize(
    ("actions", "state", "message"),
    [
        (spoilt(ACTIONS, np.nan), STATE, "nan at chunk 1, frame 2, column 0"),
        (spoilt(ACTIONS, -np.inf), STATE, "-inf at chunk 1, frame 2, column 0"),
        (spoilt(ACTIONS.astype(float), 1e308), STATE, "Chunk 1, frame 2, column 0"),
        (ACTIONS, spoilt(STATE, np.nan), "current_state holds nan at chunk 1, column 2"),
        (ACTIONS, spoilt(STATE, 1e30), "current_state holds 1e"),
        (ACTIONS[..., :2], STATE, "3 columns"),
        (ACTIONS[0, 0], STATE, "3 columns"),
        (ACTIONS[:0], STATE[:0], "empty"),
        (ACTIONS[:, :0], STATE, "empty"),
        ([], None, "empty"),
        (ACTIONS, None, "current_state is missing"),
        (ACTIONS, STATE[:1], "a row for each chunk"),
        ([ACTIONS[0], ACTIONS[1, :5]], STATE[:2], "regular array"),
        (ACTIONS.astype(complex), STATE, "real numbers"),
        ("move left", STATE, "real numbers"),
        (None, STATE, "real numbers"),
    ],
)
def test_bad_actions(codec, actions, state, message):
    with pytest.raises(ActionCodec2Error, match=message):
        codec.encode(actions, state)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[-1]], "id -1 is outside the vocabulary"),
        ([[400]], "id 400 is outside the vocabulary"),
        ([[2**32]], "outside the vocabulary"),
        ([[10**30]], "outside the vocabulary"),
        ([[1.5]], "whole numbers"),
        ([[float("nan")]], "whole numbers"),
        ([[True]], "whole numbers"),
        ([["1"]], "whole numbers"),
        (np.ones((1, 1), np.float16), "rounds ids"),
        ([None], "list of token ids"),
        ([], "no rows"),
        ([[0, 0]], "position 1: id 0 touches frame 0"),
    ],
)
def test_bad_rows(codec, rows, message):
    with pytest.raises(ActionCodec2Error, match=message):
        codec.decode(rows, 12, STATE[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "horizon is missing"),
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 2}, "past the horizon"),
        ({"horizon": 10**9}, "from 1 to 100000"),
        ({"current_state": None}, "current_state is missing"),
        ({"dtype": np.float16}, "cannot keep"),
        ({"complete": [True]}, "a flag for each"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_decode_options(codec, options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        codec.decode(
            codec.encode(ACTIONS, STATE), **{"horizon": 12, "current_state": STATE} | options
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": []}, "empty"),
        ({"episodes": [np.zeros((0, 3))]}, "empty"),
        ({"episodes": [np.zeros((9, 2))]}, r"\(frames, 3\)"),
        ({"episodes": np.zeros((9, 3))}, "wrap it in a list"),
        ({"episodes": [ACTIONS[0], spoilt(ACTIONS[0], np.inf)]}, "Episode 1 holds inf at frame 1"),
        ({"vocab_size": 10}, "ids before any merge"),
        ({"states": episodes_of(3)[:2]}, "differ at episode 2"),
        ({"horizon": None}, "horizon"),
    ],
)
def test_a_failed_fit_leaves_the_codec_as_it_was(codec, options, message):
    before = codec.fingerprint
    with pytest.raises(ActionCodec2Error, match=message):
        codec.fit(**{"episodes": episodes_of(3, seed=9), "horizon": 8, "progress": False} | options)
    assert codec.fingerprint == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ActionSpace([Linear([0, 1], 1), Levels([1], [0, 1])]), "Column 1 is listed twice"),
        (lambda: ActionSpace([Linear([0, 2], 1)]), r"columns \[1\]"),
        (lambda: ActionSpace([]), "missing"),
        (lambda: Linear([0, 1], [1, 0]), "tolerance of column 1 is 0"),
        (lambda: Linear([0], float("nan")), "finite"),
        (lambda: Linear([0, 1], [1, 2, 3]), "3 values for the 2 columns"),
        (lambda: Linear([0], 1, mode="relative"), "'absolute', 'delta', 'offset'"),
        (lambda: Levels([0], [1, 1]), "distinct"),
        (lambda: ActionCodec2(ActionSpace([Linear([0], 1)]), backend="cuda"), "numpy"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(ActionCodec2Error, match=message):
        make()
