"""Adapters with ramps, with one shape, or that count from the host's state."""

import hashlib
import importlib.util
import json
import pickle
import warnings
from dataclasses import asdict

import numpy as np
import pytest

from actioncodec2 import ActionCodec2Warning, FastAdapter
from actioncodec2.storage.sealing import checksum_of
from tests.adapter.adapters import HORIZON, KINDS, case, hosted, refused
from tests.hub_clients import Client
from tests.loopback_hub import LoopbackHub

NEW_KINDS = ["steps_with_state", "ramps", "ramps_with_state", "unfitted_ramps"]


def ids_in(rows):
    return sum(map(len, rows))


@pytest.mark.parametrize("kind", KINDS)
def test_unseen_chunks_come_back_within_the_tolerance(kind):
    adapter = case(kind).adapter
    chunks, states = hosted(adapter.action_dim, seed=1)
    rows = adapter(chunks, state=states)
    assert all(row.index(adapter.terminator_id) == len(row) - 1 for row in rows)
    assert adapter(chunks[5], state=states[5]) == rows[5:6]
    back = adapter.decode(rows, state=states)
    assert back.dtype == np.float32 and np.abs(back - chunks).max() <= adapter.tolerance


def test_both_backends_fit_the_same_adapter(backend):
    adapter, chunks, states = case("ramps_with_state")
    options = {"primitives": "ramp", "states": states, "backend": backend, "progress": False}
    again = FastAdapter.fit(chunks, vocab_size=200, **options)
    assert again.fingerprint == adapter.fingerprint and again.tolerance == 0.04
    assert again(chunks[:4], state=states[:4]) == adapter(chunks[:4], state=states[:4])


def test_fitting_uses_ramps_unless_steps_are_named():
    default, chunks, _ = case("ramps")
    named = FastAdapter.fit(chunks, vocab_size=200, primitives="ramp", progress=False)
    assert default.fingerprint == named.fingerprint
    adapters = default, case("steps").adapter, FastAdapter()
    primitives = [each.codec(3).action_space.moving[0].primitives for each in adapters]
    assert primitives == ["ramp", "step", "step"]


def test_ramps_and_the_state_each_shorten_the_rows():
    chunks, states = hosted(6, horizon=20)
    unseen, observed = hosted(6, horizon=20, seed=1)
    lengths = [
        ids_in(FastAdapter.fit(chunks, progress=False, **options)(unseen, state=observed))
        for options in ({"primitives": "step"}, {}, {"states": states})
    ]
    assert lengths[0] > lengths[1] > lengths[2]
    assert ids_in(FastAdapter(0.04, primitives="ramp")(unseen)) < ids_in(FastAdapter()(unseen))


def test_the_state_is_found_in_any_order_and_scale_and_only_where_it_helps():
    chunks, states = hosted(3)
    chunks[:, :, 1] -= chunks[:, :1, 1]  # As a host makes a column relative.
    adapter = FastAdapter.fit(chunks, primitives="ramp", states=states, progress=False)
    anchoring = adapter._adapted.anchoring
    assert adapter.state_dim == 4 and anchoring.sources[::2] == (2, 0)
    np.testing.assert_allclose(anchoring.slopes, [-0.5, 0, -0.5], atol=0.02)

    blind = FastAdapter.fit(chunks, primitives="ramp", states=states[:, 3:], progress=False)
    assert blind.state_dim is None and blind(chunks) == blind(chunks, state=states)


def test_a_state_that_was_rounded_on_its_way_moves_the_chunk_only_as_much():
    adapter, chunks, states = case("ramps_with_state")
    rows = adapter(chunks, state=states)
    shifted = adapter.decode(rows, state=states + np.float64(1e-6))
    assert np.abs(shifted - adapter.decode(rows, state=states)).max() < 2e-6


def test_a_missing_or_misshapen_state_is_refused():
    adapter, chunks, states = case("ramps_with_state")
    rows = adapter(chunks, state=states)
    for state, message in [
        (None, "fitted with states"),
        (states[:, :9], r"shape \(\d+, 9\)"),
        (states[1:], "normalised state at the start of each chunk"),
        (states[:, None], "normalised state at the start of each chunk"),
        (states * np.nan, "nan"),
    ]:
        with refused(message):
            adapter(chunks, state=state)
        with refused(message):
            adapter.decode(rows, state=state)
    with refused("fitted with states"):
        adapter.stream()
    with refused("states has shape"):
        FastAdapter.fit(chunks, states=states[1:])
    with refused("primitives is 'waypoint'"):
        FastAdapter(primitives="waypoint")


@pytest.mark.parametrize("kind", ["ramps", "steps_with_state"])
def test_an_adapter_of_one_shape_spends_no_id_on_it_and_refuses_any_other(kind):
    adapter, chunks, states = case(kind)
    rows = adapter(chunks[:1], state=states[0])
    assert adapter.spec().opening == ()
    for frames in (HORIZON - 1, HORIZON + 1):
        with refused(f"chunks of {HORIZON} frames, and cannot code {frames}"):
            adapter.decode(rows, time_horizon=frames, state=states[0])
        with refused(f"cannot code {frames}"):
            adapter(np.zeros((frames, 3)), state=states[0])
        with refused(f"cannot code {frames}"):
            adapter.grammar(frames)
    with refused("fitted on 3 columns, and cannot code 4"):
        adapter.decode(rows, action_dim=4, state=states[0])
    adapter.time_horizon = adapter.action_dim = None
    assert adapter.decode(rows, state=states[0]).shape == (1, HORIZON, 3)


def test_ramps_for_several_shapes_still_open_with_theirs():
    chunks, _ = hosted(3)
    ragged = [chunk[: 4 + at % 5] for at, chunk in enumerate(chunks)]
    fitted = FastAdapter.fit(ragged, primitives="ramp", progress=False)
    for adapter in (fitted, FastAdapter(primitives="ramp")):
        rows = adapter(chunks[0, :5])
        assert np.abs(adapter.decode(rows) - chunks[0, :5]).max() <= adapter.tolerance
        with refused("codes 5 frames of 3 columns"):
            adapter.decode(rows, time_horizon=6)


@pytest.mark.parametrize("kind", NEW_KINDS)
def test_a_cut_row_raises_or_holds_with_a_warning(kind):
    strict, chunks, states = case(kind)
    holding = case(kind, "hold").adapter
    at = int(np.argmax([len(row) for row in strict(chunks, state=states)]))
    (row,), state = strict(chunks[at], state=states[at]), states[at]
    whole, held = strict.decode([row], state=state)[0], 0
    for length in range(len(row)):
        with refused("no terminator"):
            strict.decode([row[:length]], state=state)
        stream = holding.stream(state=state)
        final = sum(len(stream.push(token)) for token in row[:length])
        if not final:
            with refused("no position to hold|does not open with a shape"):
                holding.decode([row[:length]], state=state)
            continue
        with pytest.warns(ActionCodec2Warning, match=f"decides {final} of {HORIZON}"):
            (cut,) = holding.decode([row[:length]], state=state)
        assert np.array_equal(cut[:final], whole[:final]) and (cut[final:] == cut[final - 1]).all()
        held += 1
    assert held


def test_fitting_warns_of_rows_that_a_host_could_not_generate():
    noise = np.random.default_rng(0).uniform(-1, 1, (3, 30, 14))
    options = {"vocab_size": 700, "primitives": "ramp", "progress": False}
    with pytest.warns(ActionCodec2Warning, match="max_decoding_steps is 256") as caught:
        longest = max(map(len, FastAdapter.fit(noise, **options)(noise)))
    assert f"has {longest} ids" in str(caught[0].message)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ActionCodec2Warning)
        for steps in (longest + 6, None):
            FastAdapter.fit(noise, max_decoding_steps=steps, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_every_id_has_features(kind):
    adapter, chunks, _ = case(kind)
    features, width = adapter.token_features(), chunks.shape[2]
    inner = adapter.codec(width).token_features()
    assert features.shape == (adapter.vocab_size, inner.shape[1], 2 * width + 2)
    assert np.array_equal(features[: len(inner)], inner)
    terminator = features[adapter.terminator_id]
    assert not terminator[:, : 2 * width].any() and terminator[:, 2 * width].all()


@pytest.mark.parametrize("kind", NEW_KINDS)
def test_saving_and_pickling_keep_the_ids_and_the_state(kind, tmp_path):
    adapter, chunks, states = case(kind)
    adapter.save_pretrained(tmp_path)
    loaded = FastAdapter.from_pretrained(tmp_path, fingerprint=adapter.fingerprint)
    copy, rows = pickle.loads(pickle.dumps(loaded)), adapter(chunks, state=states)
    assert (copy.fingerprint, copy.state_dim) == (adapter.fingerprint, adapter.state_dim)
    assert copy(chunks, state=states) == rows
    assert np.array_equal(copy.decode(rows, state=states), adapter.decode(rows, state=states))
    # The first release refuses any kind but "fast".
    saved = json.loads((tmp_path / "processor_config.json").read_text())
    assert saved["codec"]["adapter"]["kind"] == "fast_2"


def test_the_fingerprint_follows_the_documented_recipe():
    adapter = case("ramps_with_state").adapter
    lines = asdict(adapter._adapted.anchoring)
    whole = ["fast_2", False, HORIZON, lines, adapter.codec(9).fingerprint]
    text = json.dumps(whole, sort_keys=True, separators=(",", ":"))
    assert hashlib.sha256(text.encode()).hexdigest() == adapter.fingerprint


def test_an_edited_shape_or_anchoring_does_not_load(tmp_path):
    case("ramps_with_state").adapter.save_pretrained(tmp_path)
    saved = json.loads((path := tmp_path / "processor_config.json").read_text())
    entry = saved["codec"]["adapter"]
    lines = entry["anchoring"]
    for change, message in [
        ({"frames": HORIZON + 1}, "fingerprint"),
        ({"anchoring": None}, "fingerprint"),
        ({"anchoring": lines | {"slopes": [1.0] * 9}}, "fingerprint"),
        ({"anchoring": lines | {"offsets": [0.0] * 8}}, "must describe 9 columns"),
        ({"anchoring": lines | {"sources": [10] * 9}}, "A source is 10"),
        ({"kind": "fast"}, "unknown field"),
    ]:
        codec = saved["codec"] | {"adapter": entry | change}
        path.write_text(json.dumps(saved | {"codec": codec | {"checksum": checksum_of(codec)}}))
        with refused(message):
            FastAdapter.from_pretrained(tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_a_host_loads_it_with_the_library_not_installed(tmp_path):
    adapter, chunks, states = case("ramps_with_state")
    adapter.save_pretrained(tmp_path / "own")
    script = """
    from transformers import AutoProcessor
    loaded = AutoProcessor.from_pretrained("own", trust_remote_code=True)
    assert loaded(chunks, state=states) == rows
    stream = loaded.stream(state=states[0])
    assert sum(len(stream.push(token)) for token in rows[0]) == len(chunks[0])
    assert abs(stream.frames - chunks[0]).max() <= loaded.tolerance
    """
    given = {"chunks": chunks, "states": states, "rows": adapter(chunks, state=states)}
    with LoopbackHub() as hub:
        Client(hub, tmp_path).python(script, hidden=["actioncodec2", "torch"], **given)
