import numpy as np
import pytest

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear, Rotation
from actioncodec2.fitting import fitter as fitting
from tests.motion import chunks_of, episodes_of, random_row


def fitted(episodes, parts=None, backend="auto", vocab_size=600):
    space = ActionSpace(parts or [Linear(range(episodes[0].shape[1]), 0.01)])
    return ActionCodec2(space, backend).fit(episodes, 10, 10, vocab_size, progress=False)


def groups_of(codec):
    return [track.columns for track in codec.engine.definition.tracks]


def tokens(codec, episodes):
    return sum(map(len, codec.encode(*chunks_of(episodes, 10))))


def two_hands(seed, count=6):
    """Twelve interleaved columns: the even ones move as one, and so do the odd."""
    return [np.tile(episode, 6) for episode in episodes_of(2, count, seed=seed)]


def test_columns_that_move_together_share_a_track(monkeypatch, tmp_path):
    codec = fitted(two_hands(0))
    assert groups_of(codec) == [(0, 2, 4, 6, 8, 10), (1, 3, 5, 7, 9, 11)]
    codec.save_pretrained(tmp_path, code=False)
    assert groups_of(ActionCodec2.from_pretrained(tmp_path)) == groups_of(codec)
    monkeypatch.setattr(fitting, "regrouped", lambda *_: [])
    assert tokens(codec, two_hands(1)) < 0.9 * tokens(fitted(two_hands(0)), two_hands(1))


def test_both_backends_choose_alike(native):
    prints = {fitted(two_hands(0, 2), None, b, 300).fingerprint for b in ("native", "numpy")}
    assert len(prints) == 1


def test_idle_columns_are_nearly_free():
    busy = episodes_of(6, 8)
    wide = [np.repeat(episode, 4, axis=1) * (np.arange(24) % 4 == 0) for episode in busy]
    codec, chunks = fitted(wide, vocab_size=900), len(chunks_of(busy, 10)[0])
    assert tokens(codec, wide) <= 1.1 * tokens(fitted(busy, vocab_size=900), busy) + 2 * chunks


@pytest.mark.parametrize("primitives", ["step", "waypoint"])
def test_unlike_tracks_may_have_their_own_vocabularies(primitives, backend, monkeypatch, tmp_path):
    # Every challenger wins, since separate vocabularies seldom do on their merits.
    monkeypatch.setattr(fitting, "_CLEAR_WIN", 100)
    monkeypatch.setattr(fitting, "regrouped", lambda *_: [])
    episodes = [episode * [*[1] * 7, *[0.2] * 5, 0] for episode in episodes_of(13, 2, 40)]
    lines = Linear([*range(7), 10, 11], 0.01, primitives=primitives)
    parts = [lines, Rotation([7, 8, 9], 0.02), Levels([12], [0, 1])]
    fitted(episodes, parts, backend, 700).save_pretrained(tmp_path, code=False)
    codec = ActionCodec2.from_pretrained(tmp_path, backend=backend)
    first, second = codec.engine.definition.seatings
    assert second.first_id == first.vocabulary.size and codec.vocab_size <= 700
    actions, states = chunks_of(episodes, 10)
    assert codec.measure_error(actions, states).max() <= 1
    row, _ = random_row(codec.grammar(10), np.random.default_rng(0))
    assert np.isfinite(codec.decode([row], 10, states[0])).all()
