"""Rotations, judged by SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation as Oracle

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Rotation

WIDTHS = {"rotvec": 3, "euler_xyz": 3, "quat_xyzw": 4, "quat_wxyz": 4, "rot6d": 6}
pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")


def write(rotations, representation):
    if representation == "rotvec":
        return rotations.as_rotvec()
    if representation == "euler_xyz":
        return rotations.as_euler("xyz")
    if representation == "rot6d":
        return np.swapaxes(rotations.as_matrix(), -1, -2)[:, :2].reshape(-1, 6)
    return np.roll(rotations.as_quat(), representation == "quat_wxyz", axis=-1)


def read(values, representation):
    values = np.array(values, np.float64)
    if representation == "rotvec":
        return Oracle.from_rotvec(values)
    if representation == "euler_xyz":
        return Oracle.from_euler("xyz", values)
    if representation == "rot6d":
        a, b = values[:, :3], values[:, 3:]
        return Oracle.from_matrix(np.stack([a, b, np.cross(a, b)], axis=-1))
    return Oracle.from_quat(np.roll(values, -int(representation == "quat_wxyz"), axis=-1))


def composed(steps, side):
    path = [Oracle.identity()]
    for at in range(len(steps)):
        path.append(steps[at] * path[-1] if side == "left" else path[-1] * steps[at])
    return Oracle.concatenate(path[1:])


def angles(wanted, got, representation, mode="absolute", side="right"):
    paths = [read(values, representation) for values in (wanted, got)]
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        paths = [composed(path, side) for path in paths]
    return (paths[0].inv() * paths[1]).magnitude()


def codec_for(representation, backend="auto", tolerance=0.02, **options):
    columns = range(WIDTHS[representation])
    part = Rotation(columns, tolerance, representation=representation, **options)
    return ActionCodec2(ActionSpace([part]), backend)


@st.composite
def cases(draw):
    representation = draw(st.sampled_from(list(WIDTHS)))
    options = {
        "mode": draw(st.sampled_from(["absolute", "delta", "offset", "acceleration"])),
        "side": draw(st.sampled_from(["left", "right"])),
        "order": draw(st.sampled_from([1, 2])),
        "selection": draw(st.sampled_from(["nearest", "smooth"])),
        "tolerance": draw(st.sampled_from([0.003, 0.02, 0.3])),
    }
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    speed = draw(st.sampled_from([0, 0.01, 0.2, 2.0]))
    turns = Oracle.from_rotvec(speed * (random.normal(size=3) + random.normal(size=(25, 3)) / 3))
    if options["mode"] in ("absolute", "offset"):
        turns = Oracle.from_rotvec(random.normal(size=3)) * composed(turns, "right")
    values = write(turns, representation).astype(np.float32)
    if WIDTHS[representation] == 4:
        values *= random.choice([-1, 1], (25, 1))
    return representation, options, values[1:], values[0]


@given(cases())
def test_every_frame_is_within_the_geodesic_tolerance(backend, case):
    representation, options, actions, state = case
    codec = codec_for(representation, backend, **options)
    (back,) = codec.decode(codec.encode(actions, state), 24, state)
    error = angles(actions, back, representation, options["mode"], options["side"])
    assert error.max() <= options["tolerance"]
    measured = codec.measure_error(actions, state)[0, :, 0] * options["tolerance"]
    assert measured == pytest.approx(error, abs=2e-5)


@given(cases())
def test_backends_agree(native, case):
    representation, options, actions, state = case
    fast, slow = (codec_for(representation, backend, **options) for backend in ("native", "numpy"))
    velocity = np.resize([0.1, -0.2, 0.05], len(state))
    rows = fast.encode(actions, state, previous_first_order=velocity)
    assert rows == slow.encode(actions, state, previous_first_order=velocity)
    values = [c.decode(rows, 24, state, previous_first_order=velocity) for c in (fast, slow)]
    assert values[0] == pytest.approx(values[1], abs=1e-5)


@pytest.mark.parametrize("representation", list(WIDTHS))
@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0), (0, 0, -1), (0.6, 0, 0.8)])
def test_several_turns_stay_within_tolerance(backend, representation, axis):
    """About y, this passes through gimbal lock; about any axis, through every wrap."""
    values = write(Oracle.from_rotvec(np.outer(np.arange(97) * np.pi / 16, axis)), representation)
    codec = codec_for(representation, backend)
    (back,) = codec.decode(codec.encode(values[1:], values[0]), 96, values[0])
    assert angles(values[1:], back, representation).max() <= 0.02
    if np.count_nonzero(axis) == 1 and (representation, axis[1]) != ("euler_xyz", 1):
        assert np.abs(np.diff(np.r_[values[:1], back], axis=0)).max() < 0.3


@pytest.mark.parametrize(
    ("representation", "state", "wrapped", "expected"),
    [
        ("euler_xyz", [3.1, 0.2, -3.1], [-3.1, 0.2, 3.1], [3.183, 0.2, -3.183]),
        ("euler_xyz", [0, 2.0, 0], [np.pi, np.pi - 2.1, np.pi], [0, 2.1, 0]),
        ("euler_xyz", [0.3, np.pi / 2, 0.1], [0.2, np.pi / 2, 0], [0.3, np.pi / 2, 0.1]),
        ("rotvec", [0, 0, 3.1], [0, 0, -3.1], [0, 0, 3.183]),
        ("rotvec", [0, 2 * np.pi, 0], [0, 0, 0], [0, 2 * np.pi, 0]),
        ("quat_wxyz", [-1, 0, 0, 0], [0.995, 0.0998, 0, 0], [-0.995, -0.0998, 0, 0]),
        ("quat_xyzw", [0, 0, 0, -1], [0, 0, 0, 1], [0, 0, 0, -1]),
    ],
)
def test_output_stays_on_the_branch_of_the_state(backend, representation, state, wrapped, expected):
    codec = codec_for(representation, backend, tolerance=0.005)
    back = codec.decode(codec.encode([wrapped], state), 1, state)
    assert back[0, 0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("representation", list(WIDTHS))
def test_a_still_delta_is_exactly_the_identity(backend, representation):
    actions = write(Oracle.from_rotvec([[0.3, -0.5, 0.2], [0, 0, 0], [0, 0, 0]]), representation)
    codec = codec_for(representation, backend, mode="delta", selection="nearest")
    assert codec.decode(codec.encode(actions), 3)[0, 1:] == pytest.approx(actions[1:], abs=1e-15)


def test_degrees_through_scale(backend):
    codec = codec_for("euler_xyz", backend, scale=np.pi / 180)
    actions, state = np.linspace([170, 0, 0], [200, 40, -60], 10), np.array([170.0, 0, 0])
    (back,) = codec.decode(codec.encode(actions, state), 10, state)
    assert angles(np.radians(actions), np.radians(back), "euler_xyz").max() <= 0.02
    assert back[-1] == pytest.approx(actions[-1], abs=2)


def test_values_that_name_no_rotation_are_refused(backend):
    codec, good = codec_for("quat_xyzw", backend), np.tile([0.0, 0, 0, 1], (2, 3, 1))
    bad = good.copy()
    bad[1, 2] = 0
    with pytest.raises(ActionCodec2Error, match="Chunk 1, frame 2, column 0: .*zero quaternion"):
        codec.encode(bad, good[:, 0])
    with pytest.raises(ActionCodec2Error, match="Chunk 1, .*current_state .*zero quaternion"):
        codec.decode([[], []], 3, bad[:, 2])
    with pytest.raises(ActionCodec2Error, match="degenerate"):
        codec_for("rot6d", backend, mode="delta").encode([[1, 0, 0, 2, 0, 0]])
    with pytest.raises(ActionCodec2Error, match="takes 4 columns"):
        Rotation([0, 1, 2], 0.02, representation="quat_wxyz")
    with pytest.raises(ActionCodec2Error, match="finer than float32"):
        codec_for("rotvec", backend, tolerance=1e-8, mode="delta").encode(np.zeros((1, 3)))


@pytest.mark.parametrize("mode", ["absolute", "delta", "offset"])
def test_fitting_shortens_rows(mode):
    random = np.random.default_rng(0)
    steps = [Oracle.from_rotvec(np.tile(random.normal(0, 0.03, 3), (60, 1))) for _ in range(4)]
    episodes = [(s if mode == "delta" else composed(s, "right")).as_quat() for s in steps]
    codec = codec_for("quat_xyzw", mode=mode)
    chunk, state = episodes[0][:16], [0, 0, 0, 1]
    before = len(codec.encode(chunk, state)[0])
    codec.fit(episodes, horizon=16, progress=False)
    assert len(codec.encode(chunk, state)[0]) < before
    assert codec.measure_error(chunk, state).max() <= 1
