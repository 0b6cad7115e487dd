"""The bound on every frame of public pose and controller data, judged by SciPy."""

from itertools import pairwise

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from tests.motion import positions
from tests.spaces.test_rotations import angles


def controller(first):
    return [
        Linear(range(first, first + 3), 0.005, "delta", scale=0.05),
        Rotation(range(first + 3, first + 6), 0.02, "delta", scale=0.5, side="left"),
    ]


# By corpus: the frames in a second (franka_pose records no rate), and its components.
CORPORA = {
    "droid_pose": (
        15,
        [
            Linear(range(3), 0.005),
            Rotation([3, 4, 5], 0.02, representation="euler_xyz"),
            Linear([6], 0.01),
        ],
    ),
    "franka_pose": (
        100,
        [
            Linear(range(3), 0.005, scale=0.01),
            Rotation(range(3, 7), 0.02, representation="quat_wxyz"),
        ],
    ),
    "robosuite_delta": (20, [*controller(0), Levels([6], [-1, 1])]),
    "bridge_delta": (
        5,
        [
            Linear(range(3), 0.005, "delta"),
            Rotation([3, 4, 5], 0.02, "delta", representation="euler_xyz", side="left"),
            Linear([6], 0.01, anchor=0),
        ],
    ),
    "bimanual_delta": (
        20,
        [*controller(0), *controller(12), Linear([*range(6, 12), *range(18, 24)], 0.02, anchor=0)],
    ),
}


def assert_within_tolerance(components, wanted, got):
    for part in components:
        a, b = (values[:, part.columns].astype(float) for values in (wanted, got))
        if isinstance(part, Levels):
            assert (a == b).all()
        elif isinstance(part, Linear):
            assert (np.abs(positions(a - b, part.mode)) * part.scale <= part.tolerance).all()
        else:
            how = part.representation, part.mode, part.side
            assert angles(a * part.scale, b * part.scale, *how).max() <= part.tolerance


@pytest.mark.parametrize("name", CORPORA)
@pytest.mark.parametrize("fitted", [True, False], ids=["fitted", "bundled"])
def test_the_bound_holds_in_seconds_and_in_whole_episodes(test_data, native, name, fitted):
    fps, components = CORPORA[name]
    arrays = dict(np.load(test_data / "corpora" / f"{name}.npz"))
    spans = [slice(*pair) for pair in pairwise([0, *arrays["episode_ends"]])]
    codec = ActionCodec2(ActionSpace(components))
    if fitted:
        training = [span for at, span in enumerate(spans) if at % 5 != 4]
        states = [arrays["state"][span] for span in training] if "state" in arrays else None
        codec.fit([arrays["actions"][s] for s in training], fps, states=states, progress=False)
    for span in spans:
        actions = arrays["actions"][span]
        anchors = arrays["state"][span] if "state" in arrays else np.r_[actions[:1], actions]
        for length in (fps, len(actions)):
            for first in range(0, len(actions), length):
                chunk, state = actions[first : first + length], anchors[first]
                (back,) = codec.decode(codec.encode(chunk, state), len(chunk), state)
                assert_within_tolerance(components, chunk, back)
