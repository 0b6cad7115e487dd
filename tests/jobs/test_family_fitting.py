"""What `fit-family` and `eval-family` choose when the file leaves it open."""

import json

import numpy as np

from actioncodec2 import CodecFamily
from tests.commands import arm, run


def test_a_family_has_ramps_and_starts_from_a_matching_state(capsys, tmp_path):
    episodes = arm(frames=81)
    actions, states = (np.concatenate([e[at:][:80] for e in episodes]) for at in (1, 0))
    np.savez(tmp_path / "a.npz", action=actions, state=states, episode_ends=80 * np.arange(1, 6))
    file, out, entry = tmp_path / "robots.json", tmp_path / "out", {"data": "a.npz", "fps": 10}
    file.write_text(json.dumps({"found": entry, "declined": entry | {"state_column": False}}))
    fitted = run(capsys, "fit-family", file, "--out", out, "--vocab-size=500")
    family = CodecFamily.from_pretrained(out)
    assert [codec.fit_summary.anchored_on for codec in family.values()] == ["state", "action"]
    parts = [part for codec in family.values() for part in codec.action_space.moving]
    assert {part.primitives for part in parts} == {"ramp"}
    assert "the observed state (state)" in fitted["said"]

    file.write_text(json.dumps({"found": entry, "declined": entry}))
    measured = run(capsys, "eval-family", out, file)
    assert not measured["warnings"]
    for name, figures in fitted["robots"].items():
        assert measured["robots"][name]["tokens_per_chunk"] == figures["tokens_per_chunk"]


def test_options_are_suggested_only_if_they_work(capsys, tmp_path):
    np.save(tmp_path / "a.npy", arm())
    file, out = tmp_path / "robots.json", tmp_path / "out"
    file.write_text(json.dumps({"arm": {"data": "a.npy"}}))
    words = "fit-family", file, "--out", out
    assert (
        '{"horizon": ["20"]} in its' in run(capsys, *words, "--vocab-size=500", status=1)["error"]
    )
    error = run(capsys, *words, "--vocab-size=8", status=1)["error"]
    assert "also fails with --horizon=20" in error and "in its entry" not in error
    assert not out.exists()
