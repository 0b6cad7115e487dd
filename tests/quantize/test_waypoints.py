from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionSpace, Linear
from actioncodec2.quantize.point_search import UNIT, Bounds, ChannelSearch
from tests.motion import chunks_of, episodes_of, joint_codec, positions, random_row, wander


def codec_of(width=1, tolerance=0.01, backend="auto", **options):
    part = Linear(range(width), tolerance, primitives="waypoint", **options)
    return ActionCodec2(ActionSpace([part]), backend)


@given(
    st.integers(0, 2**32),
    st.sampled_from(["absolute", "offset", "delta", "acceleration"]),
    st.sampled_from([1, 2, 5, 16]),
    st.sampled_from([1, 2, 9, 40]),
    st.sampled_from([1, 3, 10]),
    st.sampled_from([0, 0.005, 0.1]),
)
def test_the_bound_holds_and_the_backends_agree(native, seed, mode, longest, horizon, width, noise):
    random = np.random.default_rng(seed)
    path = np.stack([wander(random, horizon, width) for _ in range(2)])
    path = (path + noise * random.normal(size=path.shape)).round(2)
    actions, state = path, random.normal(size=(2, width)).round(2)
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        actions = np.diff(actions, axis=1, prepend=0)
    fast, plain = (
        codec_of(width, 0.01, b, mode=mode, max_segment=longest) for b in ("native", "numpy")
    )
    rows = fast.encode(actions, state, parse="merge")
    assert rows == plain.encode(actions, state, parse="merge")
    back = fast.decode(rows, horizon, state)
    assert abs(positions(back, mode) - positions(actions, mode)).max() <= 0.01
    assert np.array_equal(back, plain.decode(rows, horizon, state))
    cut = [row[: len(row) // 2] for row in rows]
    ours, theirs = (c.batch_decode(cut, horizon, state, complete=False) for c in (fast, plain))
    assert np.array_equal(ours.actions, theirs.actions) and (ours.frames == theirs.frames).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_cheapest_points(seed):
    random, longest, price = np.random.default_rng(seed), 3, 300
    target = random.normal(0, 0.8, 6).cumsum()

    def cost(points):
        times, places = [0], [0]
        for (before, low), (after, high) in pairwise([(0, 0), *points]):
            times, places = [*times, max(before, after - longest), after], [*places, low, high]
        error = np.interp(np.arange(1, 7), times, places) - target
        return price * len(points) + UNIT * (error**2).sum() if abs(error).max() <= 1 else np.inf

    least = min(
        cost([(t + 1, np.floor(target[t]) + s) for t, s in enumerate(sides) if s is not None])
        for sides in product([None, 0, 1], repeat=6)
    )
    search = ChannelSearch(target[None], longest, Bounds(100, np.inf, np.inf))
    found = search.cheapest(np.full((1, 6), price))
    at = np.flatnonzero(found.stated[0])
    assert cost([*zip(at + 1, found.moves[0, at].cumsum(), strict=True)]) <= least + 6


def test_a_straight_line_is_one_point_and_decodes_straight(backend):
    codec, line = codec_of(backend=backend), np.linspace(0.005, 0.08, 16)[:, None]
    back = codec.decode(codec.encode(line, [0]), 16, [0], dtype="float64")[0, :, 0]
    assert np.ptp(np.diff(back)) < 1e-12
    assert codec.encode(0 * line, [0]) == [[codec.end_token_id]]


def test_a_rest_before_a_jump_gets_a_point_that_does_not_move(backend):
    codec, jump = codec_of(backend=backend), np.repeat([0.0, 1.0], 5)[:, None]
    assert codec.measure_error(jump, [0]).max() <= 1


@pytest.mark.parametrize("longest", [1, 4, 16])
def test_a_release_lags_by_less_than_a_segment(longest):
    codec = joint_codec(primitives="waypoint", max_segment=longest)
    grammar, lags = codec.grammar(40), []
    for chunk, state in zip(*chunks_of(episodes_of(3, seed=1), 40), strict=True):
        stream, at = codec.stream(40, state), grammar.initial()
        for token in codec.encode(chunk, state)[0]:
            stream.push(token)
            at = grammar.advance(at, token)
            lags.append(grammar.front(at) - len(stream.frames))
    assert min(lags) >= 0 and max(lags) == longest - 1


def test_limits_and_speed_hold_for_any_row(backend):
    codec = codec_of(2, backend=backend, limits=(-1, 1), max_step=0.05, max_first_step=0.2)
    random, state = np.random.default_rng(0), np.array([0.9, -0.5])
    rows = [random_row(codec.grammar(30), random, stop=0.01)[0] for _ in range(8)]
    back = codec.decode(rows, 30, state)
    assert 0.99 < abs(back).max() <= 1 and abs(back[:, 0] - state).max() <= 0.2
    assert 0.049 < abs(np.diff(back, axis=1)).max() <= 0.05
    fast = state - [0.15, -0.15] - np.arange(25)[:, None] * [0.0495, -0.0495]
    assert codec.measure_error(fast, state).max() <= 1
    with pytest.raises(ActionCodec2Error, match="frame 3.*max_step of 0.05"):
        codec.encode(state - (np.arange(6) >= 3)[:, None] * 0.2, state)


def test_a_fitted_codec_codes_any_jump_in_range_and_survives_saving(backend, tmp_path):
    codec = joint_codec(backend=backend, primitives="waypoint")
    values = np.concatenate(episodes_of(3))
    low, span = values.min(axis=0), np.ptp(values, axis=0)
    jumps = np.array([low - span / 2, low + 1.5 * span] * 2)
    assert codec.measure_error(jumps, low).max() <= 1
    with pytest.raises(ActionCodec2Error, match="frame 1.*table's limit"):
        codec.encode([low, low + 1000], low)
    codec.save_pretrained(tmp_path, code=False)
    assert ActionCodec2.from_pretrained(tmp_path).encode(jumps, low) == codec.encode(jumps, low)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_segment": 4}, "set both"),
        ({"primitives": "waypoint", "max_segment": 65}, "from 1 to 64"),
        ({"primitives": "waypoint", "order": 2}, "no order"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ActionCodec2Error, match=message):
        Linear([0], 0.01, **options)
