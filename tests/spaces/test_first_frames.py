"""The caller's frames that come before the codec's first, at 30 frames a second against 10."""

from dataclasses import replace

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Linear, Rotation
from tests.motion import episodes_of

PARTS = [Linear(range(3), 0.01), Linear(range(3), 0.01, "offset"), Rotation(range(3), 0.01)]
RAMP = np.minimum(np.arange(1, 13) / 3, 1)[:, None] * [0.45, 0, 0]
START = np.zeros(3)


def fitted(part, backend="auto", has_states=False):
    episodes = episodes_of(3)
    states = [episode - 0.05 for episode in episodes] if has_states else None
    codec = ActionCodec2(ActionSpace([part]), backend, codec_fps=10)
    return codec.fit(episodes, fps=30, horizon=12, vocab_size=400, states=states, progress=False)


def decoded(codec, state, **options):
    (row,) = codec.encode(RAMP, state, fps=30)
    stream = codec.stream(12, state, fps=30, **options)
    for token in row:
        stream.push(token)
    stream.finish()
    actions = codec.decode([row], 12, state, fps=30, **options)[0]
    assert np.allclose(stream.frames, actions, atol=1e-6)
    return actions


@pytest.mark.parametrize("part", PARTS)
def test_a_move_over_the_first_frames_is_kept(part, backend):
    assert np.abs(decoded(fitted(part, backend), START) - RAMP).max() <= 0.01


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("lag", [0, 0.2])
def test_a_codec_fitted_with_states_starts_from_the_last_command(part, lag, backend):
    codec, state = fitted(part, backend, has_states=True), START - [lag, 0, 0]
    last = state if part.mode == "offset" else START
    assert np.abs(decoded(codec, state, last_command=last) - RAMP).max() <= 0.01


def test_rows_that_a_release_gave_decode_as_they_did():
    new = fitted(PARTS[0])
    saved = new.with_definition(replace(new.engine.definition, ends_rows=False))
    for codec in saved, ActionCodec2(new.action_space, codec_fps=10):
        assert decoded(codec, START, last_command=START)[0, 0] == pytest.approx(0.45, abs=0.01)
