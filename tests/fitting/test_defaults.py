"""What is fitted has ramps unless something says otherwise, and nothing else changes primitive."""

import pickle

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Warning,
    ActionSpace,
    CodecFamily,
    Linear,
    Rotation,
)
from tests.motion import episodes_of
from tests.small_codecs import FPS, SPACES, chunk_of, recordings

pytestmark = pytest.mark.filterwarnings("error::actioncodec2.ActionCodec2Warning")


def primitives(codec):
    return [part.primitives for part in codec.action_space.moving]


def fitted(codec, vocab_size=400):
    return codec.fit(recordings(codec.action_space), FPS, 10, vocab_size, progress=False)


def test_only_columns_that_name_or_need_another_primitive_go_without_ramps():
    parts = [
        Linear([0], 0.02),
        Linear([1], 0.02, primitives="step"),
        Linear([2], 0.02, order=2),
        Linear([3], 0.02, quantum=0.01),
        Linear([4], 0.02, primitives="waypoint"),
        Rotation([5, 6, 7], 0.05),
    ]
    codec = ActionCodec2(ActionSpace(parts))
    assert primitives(codec) == ["step", "step", "step", "step", "waypoint", "step"]
    assert primitives(fitted(codec, 600)) == ["ramp", "step", "step", "step", "waypoint", "ramp"]


@pytest.mark.parametrize("name", SPACES)
def test_the_default_keeps_the_tolerance_on_every_kind_of_column(name):
    codec = fitted(ActionCodec2(ActionSpace(SPACES[name])))
    assert codec.measure_error(*chunk_of(codec)).max() <= 1


def test_a_name_survives_a_pickle_and_so_does_its_absence():
    space = ActionSpace([Linear(range(2), 0.02)])
    for named, wanted in ((None, "ramp"), ("step", "step")):
        codec = pickle.loads(pickle.dumps(ActionCodec2(space, primitives=named)))
        assert primitives(fitted(codec)) == [wanted]


def test_a_saved_codec_keeps_its_steps_and_a_space_for_it_is_fitted_as_ramps(tmp_path):
    space = ActionSpace([Linear(range(2), 0.02)])
    ActionCodec2(space).save_pretrained(tmp_path, code=False)
    assert primitives(fitted(ActionCodec2.from_pretrained(tmp_path))) == ["step"]
    loaded = ActionCodec2.from_pretrained(tmp_path, action_space=space)
    assert primitives(loaded) == ["step"]
    assert primitives(fitted(loaded)) == ["ramp"]


@pytest.mark.parametrize("named", [None, "step", "waypoint"])
def test_for_action_space_keeps_the_primitive_and_so_the_motion(named):
    space = ActionSpace([Linear(range(3), 0.02)])
    codec = fitted(ActionCodec2(space, primitives=named))
    chunk, state = chunk_of(codec)
    rows = codec.encode(chunk, state)
    same = codec.for_action_space(space)
    np.testing.assert_array_equal(same.decode(rows, 10, state), codec.decode(rows, 10, state))
    narrower = codec.for_action_space(ActionSpace([Linear(range(2), 0.05)]))
    assert primitives(narrower) == [named or "ramp"]


def test_naming_another_primitive_for_a_fitted_vocabulary_warns():
    space = ActionSpace([Linear(range(3), 0.02)])
    with pytest.warns(ActionCodec2Warning, match="same ids now mean other motion"):
        fitted(ActionCodec2(space)).for_action_space(space, primitives="step")


def test_a_family_has_ramps_with_one_timing_and_a_robot_that_joins_follows_it():
    def robot(width):
        space = ActionSpace([Linear(range(width), 0.02)])
        return {"action_space": space, "episodes": episodes_of(width, 3, 50), "horizon": 10}

    for named in (None, "step"):
        family = CodecFamily.fit(
            {"a": robot(2), "b": robot(3)}, 600, primitives=named, progress=False
        )
        family.join("c", progress=False, **robot(4))
        parts = [part for codec in family.values() for part in codec.action_space.moving]
        assert {(p.primitives, p.knot_spacing) for p in parts} == {
            (named or "ramp", None if named else 5)
        }


def test_the_vocabulary_grows_with_the_data_unless_its_size_is_given():
    walks = np.random.default_rng(0).normal(0, 0.03, (40, 500, 3)).cumsum(axis=1)
    space = ActionSpace([Linear(range(3), 0.02, primitives="ramp", knot_spacing=2)])

    def fit(episodes, **options):
        return ActionCodec2(space).fit(walks[:episodes], horizon=5, progress=False, **options)

    def merges(codec):
        return codec.engine.definition.merges

    few, some, asked = fit(2), fit(7), fit(7, vocab_size=2048)
    assert (merges(few), merges(some)) == (384, 700)
    assert fit(40).vocab_size == 2048 and merges(asked) > 1000
    # Fewer merges must not shorten the moves that a robot can make.
    assert some.engine.definition.tables[0].reach == asked.engine.definition.tables[0].reach
