"""A release's pickles open, and their objects behave as they did."""

import pickle
import pkgutil

import pytest

from scripts.pin_release.pickles import describe_unpickled
from tests.release.breaks import value_breaks
from tests.release.pins import cases

each_pickle = pytest.mark.parametrize(("release", "name", "pinned"), cases("pickles"))


@each_pickle
def test_a_pickle_opens_with_the_same_meaning(release, name, pinned):
    thing = pickle.loads((release / f"{name}.pickle").read_bytes())
    assert value_breaks(pinned["behaviour"], describe_unpickled(thing)) == []


@each_pickle
def test_a_pickle_finds_its_imports_under_any_numpy(release, name, pinned):
    for path in pinned["imports"]:
        # What NumPy 2 pickles does not open in every NumPy 1.
        assert not path.startswith("numpy")
        assert callable(pkgutil.resolve_name(path))
