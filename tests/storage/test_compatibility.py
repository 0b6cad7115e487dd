"""What a release saved gives the same ids and motion for ever.

If one of these tests fails, mend the library: the fixture never changes.
"""

import copy
import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from actioncodec2 import (
    ActionCodec2,
    ActionCodec2Error,
    ActionSpace,
    CodecFamily,
    FastAdapter,
    SparseLayout,
    load_episodes,
)
from actioncodec2.cli import main
from actioncodec2.storage import serialization
from actioncodec2.storage.serialization import fingerprint_of
from actioncodec2.tokens.merges import Vocabulary

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests" / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
HORIZON, STATE = len(EXPECTED["actions"][0]), EXPECTED["state"]


@pytest.fixture(scope="module")
def codec(backend):
    return ActionCodec2.from_pretrained(FIXTURE, backend=backend)


@pytest.fixture(scope="module")
def definition():
    return ActionCodec2.from_pretrained(FIXTURE, backend="numpy").engine.definition


def test_the_fixture_is_the_first_release_s(codec):
    first = "6c7f12fbb4b87249d8e6b9c6ec34f8371a8957e10ec3e36d373f93c7204f526e"
    assert codec.fingerprint == EXPECTED["fingerprint"] == first
    assert codec.vocab_size == EXPECTED["vocab_size"]


@pytest.mark.parametrize("parse", ["shortest", "merge"])
def test_it_gives_the_same_ids_and_motion(codec, parse):
    rows = EXPECTED["rows"][parse]
    assert codec.encode(EXPECTED["actions"], STATE, parse=parse) == rows
    decoded = codec.decode(rows, HORIZON, STATE, dtype="float64")
    np.testing.assert_allclose(decoded, EXPECTED["decoded"], rtol=0, atol=1e-11)


def test_cut_rows_hold_as_they_did(codec):
    held = codec.decode(EXPECTED["cut_rows"], HORIZON, STATE, complete=False, dtype="float64")
    np.testing.assert_allclose(held, EXPECTED["cut_decoded"], rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ["waypoints", "control", "ramps", "periodic", "states"])
def test_further_options_give_the_ids_and_motion_that_they_did(backend, name):
    folder = FIXTURE.with_name(f"format_1_{name}")
    saved = json.loads((folder / "expected.json").read_text())
    codec = ActionCodec2.from_pretrained(folder, backend=backend, fingerprint=saved["fingerprint"])
    assert codec.end_token_id is None
    assert_gives_what_it_did(codec, saved)


def test_a_codec_with_the_end_id_gives_the_ids_and_motion_that_it_did(backend):
    folder = FIXTURE.with_name("format_1_end_id")
    saved = json.loads((folder / "expected.json").read_text())
    codec = ActionCodec2.from_pretrained(folder, backend=backend, fingerprint=saved["fingerprint"])
    assert_gives_what_it_did(codec, saved)
    row = saved["rows"]["shortest"][0]
    assert row[-1] == codec.end_token_id == saved["vocab_size"] - 1
    with pytest.raises(ActionCodec2Error, match="complete=True"):
        codec.decode([row[:-1]], HORIZON, saved["state"])


@pytest.mark.parametrize("kind", ["format_1_family", "format_1_end_id_family"])
def test_a_family_gives_the_ids_and_motion_that_it_did(backend, kind):
    folder = FIXTURE.with_name(kind)
    saved = json.loads((folder / "expected.json").read_text())
    family = CodecFamily.from_pretrained(folder, backend=backend, fingerprint=saved["fingerprint"])
    assert list(family) == list(saved["robots"]) == ["arm", "hand"]
    for name, own in saved["robots"].items():
        alone = ActionCodec2.from_pretrained(folder, robot=name, backend=backend)
        assert family[name].fingerprint == alone.fingerprint == own["fingerprint"]
        assert family.vocab_size == own["vocab_size"]
        assert_gives_what_it_did(family[name], own)


def assert_gives_what_it_did(codec, saved):
    for parse, rows in saved["rows"].items():
        assert codec.encode(saved["actions"], saved["state"], parse=parse) == rows
    whole, cut = saved["rows"]["shortest"], saved["cut_rows"]
    assert codec.vocab_size == saved["vocab_size"]
    for rows, options, key in (whole, {}, "decoded"), (cut, {"complete": False}, "cut_decoded"):
        back = codec.decode(rows, HORIZON, saved["state"], dtype="float64", **options)
        np.testing.assert_allclose(back, saved[key], rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ["fitted", "any_width"])
@pytest.mark.parametrize("kind", ["format_1_adapters", "format_1_ramp_adapters"])
def test_adapters_give_the_same_rows_and_motion(backend, kind, name):
    folder = FIXTURE.with_name(kind) / name
    saved = json.loads((folder / "expected.json").read_text())
    adapter = FastAdapter.from_pretrained(folder, backend=backend, fingerprint=saved["fingerprint"])
    for case in saved["cases"]:
        state = case.get("state")
        assert adapter(case["actions"], state=state) == [case["row"]]
        (back,) = adapter.decode([case["row"]], time_horizon=len(case["actions"]), state=state)
        np.testing.assert_allclose(back, case["decoded"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "primitives"), [("format_1_adapters", "step"), ("format_1_ramp_adapters", "ramp")]
)
def test_an_unfitted_adapter_is_still_the_one_that_was_saved(kind, primitives):
    saved = json.loads((FIXTURE.with_name(kind) / "any_width" / "expected.json").read_text())
    assert FastAdapter(primitives=primitives).fingerprint == saved["fingerprint"]


@pytest.mark.parametrize("kind", ["format_1_states", "format_1_end_id"])
def test_token_files_of_ramps_and_states_are_read_and_written_as_they_were(tmp_path, kind):
    pq = pytest.importorskip("pyarrow.parquet")
    folder = FIXTURE.with_name(kind)
    codec, data, tokens = str(folder), str(folder / "data"), str(folder / "tokens")
    assert ActionCodec2.from_pretrained(codec).fit_summary.anchored_on == "state"
    assert main(["decode", codec, tokens, "--out", str(tmp_path / "back")]) == 0
    back = np.vstack([episode.actions for episode in load_episodes(tmp_path / "back")])
    np.testing.assert_allclose(back, np.load(folder / "decoded.npy"), rtol=0, atol=1e-7)
    options = ["--column", "action_*", "--state-column", "state_*", "--stride", "7"]
    assert main(["encode", codec, data, "--out", str(tmp_path / "again"), *options]) == 0
    assert pq.read_table(tmp_path / "again").to_pylist() == pq.read_table(tokens).to_pylist()


def test_saving_it_again_keeps_its_fingerprint(codec, tmp_path):
    codec.save_pretrained(tmp_path)
    ActionCodec2.from_pretrained(tmp_path, backend="numpy", fingerprint=EXPECTED["fingerprint"])
    with pytest.raises(ActionCodec2Error, match="ids mean other motion"):
        ActionCodec2.from_pretrained(tmp_path, backend="numpy", fingerprint="0" * 64)


def test_the_script_never_overwrites_a_fixture(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "fixture")
    command = [sys.executable, "-m", "scripts.build_fixture", "steps", folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2 and "never changes" in result.stderr


def test_the_fingerprint_follows_the_documented_recipe(definition):
    saved = json.loads((FIXTURE / "processor_config.json").read_text())["codec"]
    deciding = {k: saved[k] for k in ("codec_fps", "dtype", "parser", "vocabularies", "tracks")}
    deciding["action_space"] = [
        {key: value for key, value in part.items() if key != "unit" and value is not None}
        for part in saved["action_space"]["components"]
    ]
    arrays = serialization.to_artifact(definition).tables
    tables = {name: (array + 0.0).astype("<f8").tobytes().hex() for name, array in arrays.items()}
    whole = [deciding, [json.loads((FIXTURE / "sparse_bpe.json").read_text())], tables]
    text = json.dumps(whole, sort_keys=True, separators=(",", ":"))
    assert hashlib.sha256(text.encode()).hexdigest() == saved["fingerprint"]


def test_every_argument_of_a_component_but_its_unit_changes_the_fingerprint(
    definition, monkeypatch
):
    # A loaded space names every primitive, and building it again would check the changed ones.
    monkeypatch.setattr(ActionSpace, "with_default_primitives", lambda space, _: space)
    for at, part in enumerate(definition.space.components):
        for name in part.arguments():
            # Unchecked, so that each argument changes alone and later ones are covered too.
            changed, space = copy.copy(part), copy.copy(definition.space)
            vars(changed)[name] = "other"
            space._components = (*space.components[:at], changed, *space.components[at + 1 :])
            same = fingerprint_of(replace(definition, space=space)) == EXPECTED["fingerprint"]
            assert same == (name == "unit"), (at, name)


def test_every_other_deciding_field_changes_the_fingerprint(definition, monkeypatch):
    (seating,), table, track = definition.seatings, definition.tables[0], definition.tracks[0]
    layout, merges = seating.vocabulary.layout, seating.vocabulary.temporal
    bins, zero = layout.bins, layout.zero
    vocabularies = [
        Vocabulary(layout, 8, [], merges[:-1]),
        Vocabulary(layout, 9, [], merges),
        Vocabulary(layout, 8, [], []),
        Vocabulary(layout, 8, [[0, 20]], []),
        Vocabulary(SparseLayout([7, *bins[1:]], zero), 8, [], []),
        Vocabulary(SparseLayout(bins, [1, *zero[1:]]), 8, [], []),
    ]
    seatings = [
        *(replace(seating, vocabulary=other) for other in vocabularies),
        replace(seating, first_id=1),
        replace(seating, lanes=seating.lanes[::-1]),
        replace(seating, level_slots=(0,)),
        replace(seating, weights=(1, *seating.weights[1:])),
    ]
    tables = [replace(table, margin=table.margin * 2), replace(table, digits=table.digits[::-1])]
    tracks = [track._replace(seating=1), track._replace(columns=track.columns[::-1])]
    changes = [
        {},
        {"dtype": "float64"},
        {"codec_fps": 15.0},
        {"beam_width": 9},
        {"ends_rows": True},
        {"tracks": definition.tracks[::-1]},
        *({"seatings": (other,)} for other in seatings),
        *({"tables": {**definition.tables, 0: other}} for other in tables),
        *({"tracks": (other, *definition.tracks[1:])} for other in tracks),
    ]
    prints = [fingerprint_of(replace(definition, **change)) for change in changes]
    monkeypatch.setattr(serialization, "PARSER_VERSION", 99)
    prints.append(fingerprint_of(definition))
    assert len(set(prints)) == len(prints)


def test_labels_and_the_fit_summary_leave_the_fingerprint(definition):
    unnamed = ActionSpace(definition.space.components)
    assert fingerprint_of(replace(definition, space=unnamed, fit=None)) == EXPECTED["fingerprint"]
