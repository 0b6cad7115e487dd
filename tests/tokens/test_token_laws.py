"""Laws of the token layer on generated layouts and cells."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actioncodec2 import ActionCodec2Error, SparseLayout, SparseVocabulary, fit_sparse_vocabulary


@st.composite
def corpora(draw):
    bins = draw(st.lists(st.integers(1, 5), min_size=1, max_size=6))
    zero = [draw(st.none() | st.integers(0, size - 1)) for size in bins]
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    active = random.random(len(bins)) < 0.9
    chunks = []
    for frames in draw(
        st.lists(st.sampled_from([1, 2, 9, 30, 64, 65, 150]), min_size=1, max_size=5)
    ):
        run = int(random.integers(1, 9))
        cells = random.integers(0, bins, (frames // run + 1, len(bins))).repeat(run, axis=0)[
            :frames
        ]
        rests = random.random(cells.shape) < random.random()
        cells = np.where(rests, [cell or 0 for cell in zero], cells)
        chunks.append(np.where(active, cells, -1))
    layout = SparseLayout(bins, zero)
    spatial = layout.atom_count + draw(st.integers(0, 6))
    sizes = {"spatial_vocab_size": spatial, "vocab_size": spatial + draw(st.integers(0, 60))}
    return layout, chunks, active, sizes | {"lookahead": draw(st.sampled_from([1, 3, 8, 11, 32]))}


@given(corpora())
def test_cells_survive_a_round_trip(backend, corpus):
    layout, chunks, active, options = corpus
    vocabulary, _ = fit_sparse_vocabulary(layout, chunks[::2], **options)
    for chunk, row in zip(chunks, vocabulary.encode_batch(chunks, backend), strict=True):
        assert vocabulary.decode_batch([row], len(chunk), active, backend).tolist() == [
            chunk.tolist()
        ]


@given(corpora())
def test_backends_learn_and_encode_alike(native, corpus):
    layout, chunks, _, options = corpus
    slow, slow_report = fit_sparse_vocabulary(layout, chunks, backend="numpy", **options)
    fast, fast_report = fit_sparse_vocabulary(layout, chunks, backend="native", **options)
    assert (fast.to_dict(), fast_report) == (slow.to_dict(), slow_report)
    assert fast.encode_batch(chunks, "native") == fast.encode_batch(chunks, "numpy")


def test_trainers_agree_when_rare_pairs_are_first_left_out(native):
    random = np.random.default_rng(0)
    layout = SparseLayout([3, 3], [1, 1])
    chunks = list(random.choice(3, (1500, 16, 2), p=[0.1, 0.6, 0.3]))
    learnt = [
        fit_sparse_vocabulary(layout, chunks, vocab_size=90, backend=backend, threads=threads)[0]
        for backend, threads in [("numpy", 1), ("native", 1), ("native", 4)]
    ]
    assert learnt[0].to_dict() == learnt[1].to_dict() == learnt[2].to_dict()


def test_a_long_constant_run_is_tiled_by_the_longest_token(backend):
    layout = SparseLayout([3], [1])
    cells = np.full((4001, 1), 2)
    vocabulary, _ = fit_sparse_vocabulary(layout, [cells], vocab_size=20, backend=backend)
    (row,) = vocabulary.encode_batch([cells], backend)
    assert len(row) == 501
    assert (vocabulary.decode_batch([row], 4001, backend=backend) == 2).all()


@pytest.mark.parametrize(
    ("merges", "message"),
    [
        ({"spatial_merges": [[0, 2], [2, 0]]}, "duplicate"),
        ({"temporal_merges": [[0, 2, 1], [0, 2, 1]]}, "duplicate"),
        ({"spatial_merges": [[0, 1]]}, "two atoms in one slot"),
        ({"temporal_merges": [[0, 5, 0]]}, "right id"),
        ({"temporal_merges": [[0, 0, 2]]}, "offset"),
        ({"temporal_merges": [[0, 0, 1], [0, 5, 1]]}, "spans 3 frames"),
        ({"temporal_merges": [[0, 0.5, 1]]}, "whole number"),
    ],
)
def test_bad_rules_are_refused(merges, message):
    with pytest.raises(ActionCodec2Error, match=message):
        SparseVocabulary(SparseLayout([3, 3], [1, 1]), lookahead=2, **merges)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[[3, 0]]], "cell 3 at frame 0, slot 0"),
        ([[[0, 0], [0, -1]]], "-1 for the whole chunk"),
        ([[[0.0, 1.0]]], "integer cells"),
        ([[[0, 1, 1]]], r"\(frames, 2\)"),
        ([], "no chunks"),
    ],
)
def test_bad_cells_are_refused(cells, message):
    with pytest.raises(ActionCodec2Error, match=message):
        SparseVocabulary(SparseLayout([3, 3], [1, 1])).encode_batch(cells)
