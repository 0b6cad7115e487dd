"""The FAST-shaped adapter, called as its hosts call FAST."""

import importlib.util
import json
import pickle

import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionCodec2Error, ActionCodec2Warning, FastAdapter
from actioncodec2.adapter.shape_header import COMMON_WIDTHS, Openings
from tests.hub_clients import Client
from tests.loopback_hub import LoopbackHub
from tests.motion import chunks_of, episodes_of


def chunks(width, horizon=12, seed=0):
    return chunks_of(episodes_of(width, seed=seed), horizon)[0]


def refused(message):
    return pytest.raises(ActionCodec2Error, match=message)


@pytest.fixture(scope="module")
def fitted():
    return FastAdapter.fit(list(chunks(7)), 25, 300, primitives="step", progress=False)


@pytest.fixture(scope="module", params=["fitted", "bundled"])
def saved(request, fitted, tmp_path_factory):
    adapter = fitted if request.param == "fitted" else FastAdapter(0.01)
    adapter.save_pretrained(folder := tmp_path_factory.mktemp("adapter"))
    return adapter, folder


@pytest.mark.parametrize("width", [1, 7, 8, 9, 14, 32])
def test_any_width_works_unfitted_within_2048_ids(width, backend):
    adapter, actions = FastAdapter(backend=backend), chunks(width)[:3].copy()
    actions[0, 5, 0] = 40  # Quantile normalisation does not clip.
    rows = adapter(actions)
    assert adapter.vocab_size == 2048
    assert all(row[-1] == 2047 and max(row[:-1]) < 2047 for row in rows)
    assert adapter(actions[1]) == rows[1:2]
    back = adapter.decode(rows, time_horizon=12, action_dim=width)
    assert back.shape == actions.shape and np.abs(back - actions).max() <= 0.025


def test_the_tracks_of_each_width_are_fixed_by_the_format():
    adapter = FastAdapter()
    for width, sizes in [(8, [8]), (9, [5, 4]), (14, [7, 7]), (26, [7, 7, 6, 6])]:
        tracks = adapter.codec(width).engine.definition.tracks
        assert [len(track.columns) for track in tracks] == sizes
        assert [column for track in tracks for column in track.columns] == list(range(width))


def test_fit_is_called_as_fasts_is(fitted):
    unfitted, actions = FastAdapter(0.01), chunks(7)
    again = unfitted.fit(actions, 25, 300, primitives="step", progress=False)
    assert again.fingerprint == fitted.fingerprint != unfitted.fingerprint
    assert (fitted.tolerance, fitted.time_horizon, fitted.action_dim) == (0.01, 12, 7)
    assert (fitted.vocab_size, fitted.terminator_id) == (300, 299)
    larger = FastAdapter.fit(actions, tolerance=0.01, primitives="step", progress=False)
    assert sum(map(len, larger(actions))) < sum(map(len, fitted(actions)))
    unseen = chunks(7, seed=1)
    assert np.abs(fitted.decode(fitted(unseen)) - unseen).max() <= 0.01
    with refused("fitted on 7 columns, and cannot code 6"):
        fitted(chunks(6))


def test_fit_takes_unequal_chunks_and_constant_columns():
    ragged = [np.pad(chunk[: 5 + at % 7], ((0, 0), (0, 2))) for at, chunk in enumerate(chunks(2))]
    adapter = FastAdapter.fit(iter(ragged), progress=False)
    assert (adapter.tolerance, adapter.time_horizon, adapter.action_dim) == (0.04, None, 4)
    back = adapter.decode(adapter(ragged[3]))[0]
    assert np.abs(back - ragged[3]).max() <= adapter.tolerance and not back[:, 2:].any()


def test_a_side_that_is_not_given_is_the_rows_own():
    actions = chunks(3)
    rows, adapter = FastAdapter()(actions), FastAdapter()
    assert np.abs(adapter.decode(rows) - actions).max() <= 0.025
    (short,) = adapter(actions[0, :5])
    assert adapter.decode([short]).shape == (1, 5, 3)
    with refused("Row 1 codes 5 frames of 3 columns, but time_horizon is 12"):
        adapter.decode([rows[0], short])
    adapter.time_horizon, adapter.action_dim = 12, 3
    with refused("Row 0 codes 5 frames"):
        adapter.decode([short])
    assert adapter.decode([short], time_horizon=5).shape == (1, 5, 3)
    with refused("action_dim is 0"):
        adapter.action_dim = 0
    assert (adapter.time_horizon, adapter.action_dim) == (12, 3)


@pytest.mark.parametrize(("horizon", "width"), [(12, 7), (12, 14), (70, 14), (12, 33)])
@pytest.mark.parametrize("on_cut", ["raise", "hold"])
def test_a_row_decodes_to_no_shape_but_its_own(horizon, width, on_cut):
    actions = episodes_of(width, count=1, frames=horizon)[0]
    rows, reader = FastAdapter()(actions), FastAdapter(on_cut=on_cut)
    if on_cut == "hold":
        rows = [rows[0][:-1]]
    others = [(horizon, other) for other in (width - 1, width + 1, width + 2, 32)]
    for frames, columns in [*others, (horizon - 1, width), (horizon + 1, width), (width, horizon)]:
        with refused(f"codes {horizon} frames of {width} columns"):
            reader.decode(rows, time_horizon=frames, action_dim=columns)


def test_a_fitted_adapter_checks_the_horizon_too(fitted):
    rows = fitted(chunks(7)[0, :5])
    assert fitted.decode(rows, time_horizon=5).shape == (1, 5, 7)
    with refused("codes 5 frames of 7 columns, but time_horizon is 12"):
        fitted.decode(rows)


@pytest.mark.parametrize("openings", [Openings(2047, COMMON_WIDTHS), Openings(5, range(7, 8))])
def test_every_shape_has_an_opening_of_its_own(openings):
    for frames in (*range(1, 70), 2047, 100_000):
        for width in (*range(1, 35), 1024):
            opening = openings.of(frames, width)
            assert 0 <= min(opening) <= max(opening) < openings.base
            assert openings.shape([*opening, 0, 1]) == (frames, width)
            assert openings.shape(opening[:-1]) is None
    for bad in ([-1], [openings.base], [10**30], [openings.base - 1] * 20, openings.of(100_001, 7)):
        assert openings.shape(bad) is None


def test_openings_are_as_documented():
    unfitted = Openings(2047, COMMON_WIDTHS)
    assert [unfitted.of(1, 1), unfitted.of(50, 14), unfitted.of(63, 32)] == [[0], [1581], [2015]]
    assert unfitted.of(100, 14) == [2046, 0, 49, 1086]
    assert Openings(1023, range(14, 15)).of(100, 14) == [99]


def test_a_row_cannot_ask_for_a_huge_chunk():
    with refused("100000 frames of 1024 columns. To decode a chunk of over 1,000,000"):
        FastAdapter().decode([[2046, 24, 896, 871, 2047]] * 16)
    adapter, still = FastAdapter(), np.zeros((1001, 1000))
    assert not adapter.decode(adapter(still), time_horizon=1001, action_dim=1000).any()


def test_the_size_that_an_error_asks_for_is_enough():
    with refused("vocab_size is 20, ") as caught:
        FastAdapter.fit(chunks(3), vocab_size=20, progress=False)
    needed = caught.value.needed
    assert FastAdapter.fit(chunks(3), vocab_size=needed, progress=False).vocab_size == needed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_horizon": 5}, r"time_horizon is 5; the chunks' lengths are \[12\]"),
        ({"horizon": 5}, "option of fit is 'horizon'"),
        ({"fps": 5}, "option of fit is 'fps'"),
        ({"action_data": np.array(1.0)}, "pass at least one chunk"),
    ],
)
def test_fit_refuses_what_its_chunks_contradict_or_it_does_not_take(options, message):
    with refused(message):
        FastAdapter.fit(**{"action_data": chunks(3), **options})


def test_on_cut_is_checked_when_it_is_assigned():
    with refused("on_cut is 'zero'"):
        FastAdapter().on_cut = "zero"


def test_an_error_gives_the_position_in_the_callers_row():
    adapter = FastAdapter()
    (row,) = adapter(chunks(14)[0])
    with refused("Row 0 is not valid at position 4: id 5000"):
        adapter.decode([[*row[:4], 5000, *row[4:]]])
    with refused("position 2: it stops with 2 tracks still open. Check that the policy"):
        adapter.decode([[*row[:2], 2047]])


def test_it_has_none_of_fasts_inner_attributes(fitted):
    inner = ["bpe_tokenizer", "scale", "min_token", "called_time_horizon", "called_action_dim"]
    assert not [name for name in inner if hasattr(fitted, name)]


def test_what_follows_the_terminator_is_padding(fitted):
    rows = fitted(chunks(7)[:4])
    padded = np.array([row + [-100] * (99 - len(row)) for row in rows])
    assert np.array_equal(fitted.decode(padded), fitted.decode(rows))


@pytest.mark.parametrize("on_cut", ["raise", "hold"])
def test_a_bad_row_never_becomes_motion(on_cut):
    adapter = FastAdapter(on_cut=on_cut)
    (good,) = adapter(chunks(7)[0])
    unknown = [[*start, odd, 2047] for start in ([], good[:1]) for odd in (5000, -1, 0.5)]
    for bad in (None, [], [2047], [5000], "abc", *unknown, good[1:], good[:-1] * 30):
        with refused("Row 1"):
            adapter.decode([good, bad])
    with refused("rows is None"):
        adapter.decode(None)


@pytest.mark.parametrize("width", [7, 14])
def test_a_cut_row_raises_unless_asked_to_hold_its_last_final_frame(width):
    strict, holding = FastAdapter(0.01), FastAdapter(0.01, on_cut="hold")
    actions = chunks(width, 30)[0]
    (row,) = strict(actions)
    whole, decided = strict.decode([row])[0], []
    for length in range(len(row)):
        with refused("no terminator"):
            strict.decode([row[:length]])
        if not (final := len(holding.codec(width).decode_prefix(row[1:length], 30))):
            with refused("no position to hold" if length else "does not open with a shape"):
                holding.decode([row[:length]])
            continue
        with pytest.warns(ActionCodec2Warning, match=f"Row 1 .* decides {final} of 30"):
            first, held = holding.decode([row, row[:length]])
        assert np.array_equal(first, whole) and np.array_equal(held[:final], whole[:final])
        assert (held[final:] == whole[final - 1]).all()
        decided.append(final)
    assert 0 < len(decided) < len(row) and min(decided) < 30


def test_bad_arguments_are_named():
    actions = chunks(3)
    for call, message in [
        (lambda: FastAdapter(0), "tolerance is 0"),
        (lambda: FastAdapter(on_cut="zeros"), "'raise', 'hold'"),
        (lambda: FastAdapter()(actions[0, 0]), r"shape \(3,\)"),
        (lambda: FastAdapter()(np.zeros((2, 0))), "columns is 0"),
        (lambda: FastAdapter()(actions * np.nan), "nan"),
        (lambda: FastAdapter()(actions * 1e4), "Chunk 0"),
        (lambda: FastAdapter.fit([]), "at least one chunk"),
        (lambda: FastAdapter.fit(actions[0]), "Chunk 0 has shape"),
        (lambda: FastAdapter.fit([actions[0], actions[0, :, :2]]), "Chunk 1 has shape"),
        (lambda: FastAdapter.fit(actions, 10, tolerance=0.1), "not both"),
        (lambda: FastAdapter.fit(actions, action_dim=4), "have 3 columns"),
    ]:
        with refused(message):
            call()


def test_saving_and_pickling_keep_the_ids(saved):
    adapter, folder = saved
    loaded = FastAdapter.from_pretrained(folder, fingerprint=adapter.fingerprint, on_cut="hold")
    copy = pickle.loads(pickle.dumps(loaded))
    assert (copy.on_cut, copy.time_horizon) == ("hold", adapter.time_horizon)
    for width in [7] if adapter.action_dim else [7, 20]:
        assert copy(chunks(width)) == adapter(chunks(width))
    assert json.loads((folder / "processor_config.json").read_text())["format_version"] == 1
    with refused("other motion"):
        FastAdapter.from_pretrained(folder, fingerprint=adapter._adapted.codec.fingerprint)


def test_an_adapter_and_a_plain_codec_never_load_as_each_other(saved, tmp_path):
    adapter, folder = saved
    with refused("holds a FastAdapter"):
        ActionCodec2.from_pretrained(folder)
    adapter._adapted.codec.save_pretrained(tmp_path, code=False)
    with refused("holds a plain codec"):
        FastAdapter.from_pretrained(tmp_path)

    name = "processor_config.json"
    plain, ours = (json.loads((place / name).read_text()) for place in (tmp_path, folder))
    entry = ours["codec"].pop("adapter")
    for kind, description, message in [
        (ActionCodec2, ours["codec"], "fingerprint"),
        (FastAdapter, plain["codec"] | {"adapter": entry}, "fingerprint"),
        (FastAdapter, ours["codec"] | {"adapter": entry | {"time_horizon": 99}}, "checksum"),
        (FastAdapter, ours["codec"] | {"adapter": entry | {"kind": "next"}}, "upgrade"),
        (FastAdapter, ours["codec"] | {"adapter": entry | {"more": 1}}, "upgrade"),
        (FastAdapter, ours["codec"] | {"adapter": None}, "must be an object"),
    ]:
        (tmp_path / name).write_text(json.dumps(plain | {"codec": description}))
        with refused(message):
            kind.from_pretrained(tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_a_host_loads_refits_and_pushes_it_with_the_library_not_installed(fitted, tmp_path):
    FastAdapter(0.01).save_pretrained(tmp_path / "universal")
    actions = chunks(7)
    script = """
    if __name__ == "__main__":
        import multiprocessing
        from transformers import AutoProcessor
        os.environ["HF_TOKEN"] = TOKEN
        universal = AutoProcessor.from_pretrained("universal", trust_remote_code=True)
        assert universal(actions) == universal_rows
        own = universal.fit(actions, scale=25, vocab_size=300, primitives="step")
        own.push_to_hub("tester/own")
        loaded = AutoProcessor.from_pretrained("tester/own", trust_remote_code=True)
        assert loaded.fingerprint == fingerprint
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply_async(loaded, [actions]).get(60) == rows
        assert abs(loaded.decode(rows) - actions).max() <= 0.01
    """
    with LoopbackHub() as hub:
        Client(hub, tmp_path).python(
            script,
            hidden=["actioncodec2", "torch"],
            actions=actions,
            universal_rows=FastAdapter(0.01)(actions),
            rows=fitted(actions),
            fingerprint=fitted.fingerprint,
        )
