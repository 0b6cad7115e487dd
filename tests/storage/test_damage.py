"""Damaged codecs and random rows: a seeded sample of benchmarks/damage.py, and past findings."""

from functools import partial

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, Linear, Rotation
from benchmarks.damage import FAULTS, tally
from fuzz import loader, rows


def faults(outcomes):
    return {fault: outcomes[fault] for fault in FAULTS if outcomes[fault]}


def test_damaged_codecs_are_refused_or_sound(backend):
    outcomes = tally(partial(loader.check, backend=backend), 200, seed=1)
    assert not faults(outcomes)
    assert outcomes["refused"] and outcomes["resealed and sound"]


def test_random_rows_decode_only_if_they_are_legal(native):
    outcomes = tally(rows.check, 800, seed=1)
    assert not faults(outcomes)
    assert outcomes["decoded on both backends"] and outcomes["refused on both backends"]


def test_the_check_notices_a_loader_that_ignores_its_seal(monkeypatch):
    monkeypatch.setattr("actioncodec2.codec.check_digests", lambda *arguments: None)
    monkeypatch.setattr("actioncodec2.codec.check_samples", lambda *arguments: None)
    assert tally(partial(loader.check, backend="numpy"), 150, seed=1)["silently wrong"]


def test_the_check_notices_zeros_for_a_bad_row(native, monkeypatch):
    def zeros(codec, batch, horizon, **options):
        return np.zeros((1, horizon, codec.action_space.width))

    monkeypatch.setattr(ActionCodec2, "decode", zeros)
    assert tally(rows.check, 20, seed=1)["silently wrong"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Linear([0], 0.01, anchor=1e39), "anchor of column 0 is 1e"),
        (lambda: Linear([0], 0.01, limits=(1e39, None)), "limit of column 0 is 1e"),
        (lambda: Linear([0], 1e15, "delta", scale=1e-15), "over its scale"),
        (lambda: Rotation([0, 1, 2], 0.01, anchor=1e100), "anchor of column 0 is 1e"),
        (lambda: Rotation(range(4), 0.01, representation="quat_xyzw", anchor=1e200), "anchor"),
    ],
)
def test_a_component_that_could_decode_to_infinity_is_refused(make, message):
    with pytest.raises(ActionCodec2Error, match=message):
        make()
