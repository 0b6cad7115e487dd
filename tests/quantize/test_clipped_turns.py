"""Turns that stay at `max_action` while their axis changes."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import ActionCodec2, ActionCodec2Error
from actioncodec2.quantize import rotation_steps


def clipped(count=60, frames=40):
    actions = np.ones((count, frames, 7), np.float32)
    pushes = np.random.default_rng(0).normal(scale=0.4, size=(count, frames, 3))
    actions[..., 3:6] = np.clip(pushes.cumsum(axis=1), -1, 1)
    return actions


def orientations(actions):
    reached = Oracle.identity(len(actions))
    for frame in np.moveaxis(actions[..., 3:6], 1, 0):
        yield (reached := Oracle.from_rotvec(0.5 * frame.astype(float)) * reached)


def test_they_are_coded_within_the_tolerance_and_the_bound(backend):
    codec, actions = ActionCodec2("libero_v2", backend), clipped()
    decoded = codec.decode(codec.encode(actions), actions.shape[1])
    assert np.abs(decoded).max() <= 1
    for wanted, got in zip(orientations(actions), orientations(decoded), strict=True):
        assert (wanted.inv() * got).magnitude().max() <= 0.005


def test_both_backends_search_the_same_few_chunks_alike(native, monkeypatch):
    searched, search = [], rotation_steps.searched_turns
    monkeypatch.setattr(
        rotation_steps, "searched_turns", lambda *given: searched.append(1) or search(*given)
    )
    rows = [ActionCodec2("libero_v2", name).encode(clipped()) for name in ("numpy", "native")]
    assert rows[0] == rows[1] and 2 <= len(searched) <= 10


def test_real_turns_are_coded_when_amplified_until_they_clip(test_data):
    actions = np.load(test_data / "corpora/robosuite_delta.npz")["actions"][:3720]
    actions[:, 3:6] = np.clip(actions[:, 3:6] / actions[:, 3:6].std(axis=0), -1, 1)
    assert ActionCodec2("libero_v2").measure_error(actions.reshape(-1, 40, 7)).max() <= 1


@pytest.mark.parametrize("primitives", ["step", "ramp"])
def test_an_action_past_the_bound_is_named(backend, primitives):
    actions = np.ones((10, 7))
    actions[:, 3:6], actions[6, 4] = 0.2, -1.25
    with pytest.raises(ActionCodec2Error, match=r"frame 6, .* 1\.25, .* max_action of 1\. Clip"):
        ActionCodec2("libero_v2", backend, primitives=primitives).encode(actions)
