"""A quick run of the generation benchmark, and the checks that it makes."""

import json

import numpy as np
import pytest

from actioncodec2.tokens.cursor import Cursor
from benchmarks import control, generation
from benchmarks.mask_scan import Scan, place_of
from tests.benchmarks.test_benchmarks import run, write_corpus
from tests.motion import random_row
from tests.small_codecs import chunk_of, small_codec

SMALL = ["--only", "masks", "--mask-ids", "400", "--mask-episodes", "1"]
# One episode does not span the poses of the next.
pytestmark = pytest.mark.filterwarnings("ignore:Values of column")


@pytest.mark.parametrize("name", ["gripper", "tracks", "limited"])
def test_the_scan_gives_the_grammars_mask_on_random_rows(name):
    codec, random = small_codec(name), np.random.default_rng(0)
    grammar, row_format = codec.grammar(6), codec.engine.rows.format
    scan = Scan(row_format)
    for _ in range(10):
        state, cursor = grammar.initial(), Cursor(row_format, 6)
        for token in random_row(grammar, random)[0]:
            np.testing.assert_array_equal(scan.mask(place_of(cursor)), grammar.mask(state))
            state = grammar.advance(state, token)
            cursor.advance(token)


def test_masks_are_timed_on_one_track_and_on_several(native, tmp_path):
    (table,) = run(generation, tmp_path, *SMALL)
    assert [row["tracks"] > 1 for row in table["rows"]] == [False, True, False]
    assert all(row["scan_to_mask"] > 0 and row["states"] > 10 for row in table["rows"])


def test_a_scan_that_disagrees_fails_the_run(native, tmp_path, monkeypatch):
    monkeypatch.setattr(Scan, "mask", lambda self, place: np.ones(self._size, bool))
    with pytest.raises(SystemExit, match="disagree"):
        run(generation, tmp_path, *SMALL)


def test_the_wait_is_the_shortest_prefix_with_a_frame():
    codec = small_codec("joints")
    chunk, state = chunk_of(codec)
    (row,) = codec.encode(chunk, state)
    wait = generation.tokens_until_first_action(codec.stream(10, state), row)
    assert len(codec.decode_prefix(row[:wait], 10, state))
    assert not len(codec.decode_prefix(row[: wait - 1], 10, state))
    (resting,) = codec.encode(np.tile(state, (10, 1)), state)
    assert generation.tokens_until_first_action(codec.stream(10, state), resting) == len(resting)


def test_the_wait_is_measured_for_every_setup(tmp_path):
    write_corpus(tmp_path, "arm")
    tables = run(generation, tmp_path, "--only", "first-action", "--vocab-size", "512")
    assert len(tables) == len(generation.SETUPS)
    for (row,) in (table["rows"] for table in tables):
        assert 1 <= row["first"] < row["row"]
        assert row["to_fast"] == row["first"] / row["fast"]


def test_the_control_benchmark_reports_each_space(native, tmp_path):
    options = ["--preset", "lekiwi", "libero_v2", "--backend", "native", "--ticks", "50"]
    control.main([*options, "--json", str(tmp_path / "out.json")])
    rows = json.loads((tmp_path / "out.json").read_text())["tables"]["The control loop"]["rows"]
    assert [row["preset"] for row in rows] == ["lekiwi", "libero_v2"]
    assert all(0 < row["median"] <= row["p99"] and row["growth"] > 0 for row in rows)
