"""The split between `fit` and `eval`."""

import numpy as np
import pytest

from actioncodec2.data.episode import Episode
from actioncodec2.report.holdout import describe_holdout, pieces, training_part


def held_out_part(source):
    return [piece.episode for piece in pieces(source) if piece.is_held_out]


def numbered(lengths):
    frames = np.split(np.arange(float(sum(lengths)))[:, None], np.cumsum(lengths)[:-1])
    return [Episode(str(at), actions, -actions) for at, actions in enumerate(frames)]


def test_every_fifth_episode_is_held_out():
    source = numbered([3] * 11)
    assert [e.name for e in held_out_part(source)] == ["4", "9"]
    assert [e.name for e in training_part(source)] == [*"01235678", "10"]
    assert describe_holdout(source) == "every fifth episode"


@pytest.mark.parametrize("lengths", [[50], [40, 10], [45, 2, 3], [20, 0, 20, 10], [4]])
def test_few_episodes_give_up_their_last_fifth(lengths):
    source, total = numbered(lengths), sum(lengths)
    training, held = list(training_part(source)), list(held_out_part(source))
    assert [x for e in training + held for x in e.actions[:, 0]] == list(range(total))
    assert sum(len(e.actions) for e in held) == total // 5
    assert all((e.states == -e.actions).all() for e in training + held)
    assert "stretch of time" in describe_holdout(source)
