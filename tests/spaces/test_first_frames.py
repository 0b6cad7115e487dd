"""The caller's first frames, on a codec that resamples to 10 frames a second."""

from dataclasses import replace

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, CodecFamily, Levels, Linear, Rotation
from tests.motion import episodes_of

PARTS = [Linear(range(3), 0.01), Linear(range(3), 0.01, "offset"), Rotation(range(3), 0.01)]
RAMP = np.minimum(np.arange(1, 13) / 3, 1)[:, None] * [0.45, 0, 0]
STEADY = np.arange(1, 13)[:, None] * [0.04, 0, 0]
START = np.zeros(3)
FIT = {"fps": 30, "horizon": 12}


def fitted(*parts, backend="auto", has_states=False, episodes=None):
    episodes = episodes or episodes_of(3)
    states = [episode - 0.05 for episode in episodes] if has_states else None
    codec = ActionCodec2(ActionSpace(parts), backend, codec_fps=10)
    return codec.fit(episodes, **FIT, vocab_size=400, states=states, progress=False)


def played(codec, row, state, fps=30, horizon=12, **options):
    """What `decode` gives, once a stream has given the same, as has each cut row so far."""
    actions = codec.decode([row], horizon, state, fps=fps, **options)[0]
    stream = codec.stream(horizon, state, fps=fps, **options)
    for token in row:
        stream.push(token)
        assert np.allclose(stream.frames, actions[: len(stream.frames)], atol=1e-6)
    stream.finish()
    assert np.allclose(stream.frames, actions, atol=1e-6)
    return actions


def decoded(codec, chunk, state, fps=30, **options):
    (row,) = codec.encode(chunk, state, fps=fps, **options)
    return played(codec, row, state, fps, len(chunk), **options)


@pytest.mark.parametrize("has_states", [False, True])
@pytest.mark.parametrize("part", PARTS)
def test_a_quick_first_move_and_a_lagging_state_are_both_kept(part, has_states, backend):
    codec = fitted(part, backend=backend, has_states=has_states)
    for lag in 0, 0.2:
        state = START - [lag, 0, 0]
        assert np.abs(decoded(codec, RAMP, state) - RAMP).max() <= 0.01
        assert np.abs(decoded(codec, RAMP[:1], state) - RAMP[:1]).max() <= 0.01
        for fps in 30, 25, 11, 10, 7, 5:
            assert np.abs(decoded(codec, STEADY, state, fps) - STEADY).max() <= 0.01


def test_a_row_decodes_at_any_rate():
    codec, sizes = fitted(PARTS[0]), {30: 36, 10: 12, 5: 6}
    lines = {fps: np.arange(1, n + 1)[:, None] * np.full(3, 0.9 / fps) for fps, n in sizes.items()}
    (row,) = codec.encode(lines[30], START, fps=30)
    for fps, line in lines.items():
        assert np.abs(played(codec, row, START, fps, len(line)) - line).max() <= 0.01


@pytest.mark.parametrize("kind", [Linear, Rotation])
@pytest.mark.parametrize("primitives", ["step", "ramp"])
def test_the_opening_frame_is_no_way_around_max_step(kind, primitives):
    part = kind(range(3), 0.01, primitives=primitives, max_step=0.1, max_first_step=0.2)
    codec = fitted(part, episodes=[episode / 20 for episode in episodes_of(3)])
    plain = codec.with_definition(replace(codec.engine.definition, opening_frame=False))
    fastest = (0.19 + 0.09 * np.arange(7))[:, None] * [1, 0, 0]
    # It moves at nearly full speed in all seven frames, the opening one included.
    (row,) = plain.encode(fastest, START, fps=10)
    for fps, horizon, first, later in (10, 6, 0.2, 0.1), (5, 3, 0.3, 0.2), (11, 6, 0.2, 0.1):
        moves = np.diff(played(codec, row, START, fps, horizon)[:, 0], prepend=0)
        assert first - 0.02 < moves[0] <= first
        assert moves[1:].max() <= later
    for fps, chunk in (10, fastest), (5, fastest[1::2] - [0.1, 0, 0]):
        assert np.abs(decoded(codec, chunk, START, fps) - chunk).max() <= 0.01


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("mode", ["absolute", "delta", "acceleration"])
def test_other_columns_keep_their_bound_at_the_codec_s_rate(mode, order):
    parts = Linear([0], 0.01), Linear([1], 0.01, mode, order=order), Levels([2], [0, 1])
    time = np.arange(200)
    episode = np.stack([np.sin(time / 9), np.full(200, 0.02), time // 7 % 2], axis=1)
    assert fitted(*parts, episodes=[episode]).evaluate([episode], fps=10).max_error <= 1


def test_it_is_saved_and_is_part_of_the_fingerprint(tmp_path):
    codec = fitted(PARTS[0])
    codec.save_pretrained(tmp_path)
    loaded = ActionCodec2.from_pretrained(tmp_path)
    other = loaded.for_action_space(ActionSpace([Linear(range(3), 0.005)]))
    for each in loaded, other:
        assert np.abs(decoded(each, RAMP, START) - RAMP).max() <= 0.01
    plain = codec.with_definition(replace(codec.engine.definition, opening_frame=False))
    assert loaded.fingerprint == codec.fingerprint != plain.fingerprint


def test_the_members_of_a_family_have_it(tmp_path):
    robot = {"action_space": ActionSpace(PARTS[:1]), "episodes": episodes_of(3), **FIT}
    robots = {"resampled": robot | {"codec_fps": 10}, "plain": robot}
    family = CodecFamily.fit(robots, vocab_size=1200, progress=False)
    family.join("later", **robots["resampled"])
    family.save_pretrained(tmp_path)
    loaded = CodecFamily.from_pretrained(tmp_path)
    for codec in map(loaded.__getitem__, ["resampled", "plain", "later"]):
        assert np.abs(decoded(codec, RAMP, START) - RAMP).max() <= 0.01


def test_codecs_with_no_position_to_start_from_have_none():
    for part in Linear(range(3), 0.01, "delta"), Linear(range(3), 0.01, anchor=0):
        assert not fitted(part).engine.definition.opening_frame


def test_rows_that_a_release_gave_decode_as_they_did():
    new = fitted(PARTS[0])
    old = replace(new.engine.definition, ends_rows=False, opening_frame=False)
    for codec in new.with_definition(old), ActionCodec2(new.action_space, codec_fps=10):
        assert decoded(codec, RAMP, START)[0, 0] == pytest.approx(0.45, abs=0.01)
