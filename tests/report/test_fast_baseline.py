"""The FAST baseline: its errors, the scales that it is matched at, and its row lengths."""

import subprocess
import sys

import numpy as np
import pytest

from actioncodec2.errors import ActionCodec2Error
from actioncodec2.report import fast

pytest.importorskip("scipy")
pytest.importorskip("tokenizers")


def walks(count, seed=0):
    return np.random.default_rng(seed).normal(0, 2, (count, 12, 3)).cumsum(axis=1)


def frames(*rows):
    """Chunks of one frame, which the DCT leaves as they are."""
    return np.array(rows, float)[:, None]


def rmse(chunks, scale):
    return np.sqrt(np.square(fast.errors(chunks, scale)).mean())


def test_anchored_chunks_count_in_tolerances():
    chunks = fast.anchored([[[3, 10], [5, 9]]], [[1, 10]], [2, 0.5])
    assert chunks.tolist() == [[[1, 0], [2, -2]]]


def test_errors_match_a_dct_written_out():
    chunks, time = walks(5), np.arange(12)
    basis = np.sqrt(2 / 12) * np.cos(np.pi * np.outer(time, time + 0.5) / 12)
    basis[0] /= np.sqrt(2)
    decoded = basis.T @ (np.rint(basis @ chunks * 0.4) / 0.4)
    np.testing.assert_allclose(fast.errors(chunks, 0.4), decoded - chunks, atol=1e-9)


@pytest.mark.parametrize("goal", [0.05, 0.5, 2.0])
def test_scale_matches_the_rmse(goal):
    chunks = walks(200)
    assert 0.999 * goal < rmse(chunks, fast.scale_for_rmse(chunks, goal)) <= goal


@pytest.mark.parametrize("share", [0.5, 0.99])
def test_scale_keeps_the_share_within_tolerance_and_little_more(share):
    chunks = walks(1000)
    errors = fast.errors(chunks, fast.scale_for_tolerance(chunks, share))
    assert share <= (np.abs(errors) <= 1).all(axis=(1, 2)).mean() < share + 0.005


def test_a_repeated_row_becomes_one_token_and_a_lone_one_does_not():
    repeated, lone = [5, -300, 0, 32], [1, 2, 3, 4]
    lengths = fast.row_lengths(frames(repeated, repeated, lone), frames(repeated, lone), 1, 64)
    assert lengths.tolist() == [1, 4]


@pytest.mark.parametrize(("vocab_size", "length"), [(4, 4), (5, 3), (6, 2), (7, 1)])
def test_every_id_beyond_the_seen_integers_is_a_merge(vocab_size, length):
    chunks = frames([0, 10, 20, 30], [0, 10, 20, 30])
    assert fast.row_lengths(chunks, chunks[:1], 1, vocab_size).tolist() == [length]


def test_unseen_integers_cost_one_token_each():
    training = frames([0, 0, 2, 2], [0, 0, 2, 2])
    chunks = frames([-9, 1, 1, 10**7], [0, 0, 7, 7])
    assert fast.row_lengths(training, chunks, 1, 64).tolist() == [4, 3]


def test_coefficients_are_read_frequency_first():
    # Two frames of two columns read 1 2 0 0 by frequency, which is learnt; by column, 1 0 2 0.
    still = np.array([[[1, 2], [1, 2]]]) / np.sqrt(2)
    assert fast.row_lengths(frames([1, 2, 0, 0], [1, 2, 0, 0]), still, 1, 64).tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fast.errors(np.zeros((4, 3)), 1), r"shape \(4, 3\)"),
        (lambda: fast.scale_for_tolerance(np.zeros((0, 4, 3))), r"shape \(0, 4, 3\)"),
        (lambda: fast.errors(frames([0, 0], [0, np.nan]), 1), "chunk 1, frame 0, column 1"),
        (lambda: fast.errors(walks(2), 0), "scale is 0"),
        (lambda: fast.row_lengths(walks(2), walks(2), np.nan, 64), "scale is nan"),
        (lambda: fast.scale_for_rmse(walks(2), 0), "does not reach an RMSE of 0"),
        (lambda: fast.row_lengths(frames([1, 2, 3]), frames([1]), 1, 2), "needs 3 ids"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ActionCodec2Error, match=message):
        call()


@pytest.mark.parametrize("module", ["scipy.fft", "tokenizers"])
def test_a_missing_library_is_named(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ActionCodec2Error, match=f"needs {module}.*pip install"):
        fast.row_lengths(walks(2), walks(2), 1, 256)


def test_importing_loads_neither_library():
    code = "import sys, actioncodec2.report.fast; print({'scipy', 'tokenizers'} & {*sys.modules})"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert result.stdout.strip() == b"set()"


def test_a_small_vocabulary_grows_to_hold_the_merges_that_the_codec_has():
    chunks = frames([1, 2, 3, 4], [1, 2, 3, 4])
    lengths = [fast.row_lengths(chunks, chunks[:1], 1, 2, merges)[0] for merges in (1, 2, 3)]
    assert lengths == [3, 2, 1]
