"""Token features and the decoder's state, against what the decoder itself does."""

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from actioncodec2.engine.token_effects import in_row
from actioncodec2.training import DecoderState
from tests.small_codecs import FPS, SPACES, chunk_of, small_codec


def row_of(codec, parse="merge"):
    actions, state = chunk_of(codec, first=25)
    return codec.encode(actions, state, fps=FPS, parse=parse)[0], state


@pytest.mark.parametrize("name", SPACES)
def test_every_id_in_a_row_does_something_and_only_the_end_ids_end_a_track(name):
    codec = small_codec(name)
    features, width = codec.token_features(), codec.action_space.width
    assert features.shape[::2] == (codec.vocab_size, 2 * width + 2)
    assert features.dtype == np.float32 and features[row_of(codec)[0]].any(axis=(1, 2)).all()
    assert not features[..., :width][features[..., width:-2] == 0].any()
    end = codec.engine.definition.row_format.end_id
    assert np.flatnonzero(features[:, 0, -1]).tolist() == [end] * (end is not None) + [
        codec.end_token_id
    ]


@pytest.mark.parametrize("primitives", ["step", "waypoint"])
def test_the_features_of_a_row_add_up_to_its_motion(primitives):
    codec = ActionCodec2(
        ActionSpace([Linear([0, 1], [0.01, 0.05], scale=2, primitives=primitives)])
    )
    actions, state = np.linspace([0.1, 0], [0.9, -0.7], 12), np.array([0.0, 0.3])
    (row,) = codec.encode(actions, state)
    moved = codec.token_features()[row, :, :2].sum(axis=(0, 1)) * [0.01, 0.05] / 2
    # A waypoint whose digits are in two ids is described one grid step short.
    slack = 0.02 if primitives == "waypoint" else 1e-5
    np.testing.assert_allclose(state + moved, codec.decode([row], 12, state)[0, -1], atol=slack)


def test_a_step_lies_at_its_own_frame():
    codec = small_codec("joints")
    row, state = row_of(codec)
    steps = np.zeros((20, 3))
    for token in in_row(codec.engine.definition, row, 10)[0]:
        own = codec.token_features()[token["id"], :, :3]
        steps[token["frame"] : token["frame"] + len(own)] += own
    decoded = codec.decode([row], 10, state)[0]
    np.testing.assert_allclose(state + 0.02 * steps[:10].cumsum(axis=0), decoded, atol=1e-5)


@pytest.mark.parametrize("parse", ["merge", "shortest"])
@pytest.mark.parametrize("name", SPACES)
def test_the_state_gives_the_frame_and_track_of_the_next_id(name, parse):
    codec = small_codec(name)
    row, _ = row_of(codec, parse)
    frames = 7 + codec.engine.definition.opening_frame if codec.codec_fps else 10
    tracks = len(codec.engine.definition.tracks)
    (states,) = DecoderState(codec, 10, fps=FPS)([row])
    following = in_row(codec.engine.definition, row, frames)[0][1:]
    assert following
    for state, token in zip(states, following, strict=False):
        assert (state[0] + 1) / 2 * frames == pytest.approx(token["frame"], abs=1e-4)
        assert state[8 : 8 + tracks].argmax() == token["track"]


@pytest.mark.parametrize(("name", "moving"), [("joints", 3), ("tracks", 9)])
def test_the_last_state_holds_the_position_and_the_levels(name, moving):
    codec = small_codec(name)
    row, state = row_of(codec)
    space = codec.action_space
    last = DecoderState(codec, 10)([row])[0, -1]
    position = 64 * np.sinh(last[-3 * space.width : -2 * space.width] / 4) * space.tolerances
    origin = np.where(np.arange(space.width) < moving, state, -1)
    np.testing.assert_allclose(origin + position, codec.decode([row], 10, state)[0, -1], atol=1e-4)


def test_a_row_starts_afresh_after_text_and_steps_equal_the_whole():
    codec = small_codec("tracks")
    row, _ = row_of(codec)
    states = DecoderState(codec, 10)
    whole = states([[*row[:5], -1, *row]])[0]
    assert whole.shape == (len(row) + 6, states.size)
    places = states.start(1)
    np.testing.assert_array_equal([states.step(places, [token])[0] for token in row], whole[6:])


@pytest.mark.parametrize(
    ("ids", "message"),
    [([[160]], "holds 160"), ([[-100]], "Put -1"), ([1], "shape"), ([[0.5]], "integers")],
)
def test_bad_ids_are_refused(ids, message):
    with pytest.raises(ActionCodec2Error, match=message):
        DecoderState(small_codec("joints"), 10)(ids)
