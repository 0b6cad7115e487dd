"""Generated motion, and measures of the error that do not use the library."""

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Linear


def wander(random, frames, width, speed=0.02):
    """Smooth positions (frames, width) with pauses."""
    pushes = random.normal(size=(frames + 8, width))
    velocity = np.lib.stride_tricks.sliding_window_view(pushes, 9, axis=0).mean(axis=-1)
    moving = np.repeat(random.random((frames // 7 + 1, width)) < 0.6, 7, axis=0)[:frames]
    return random.normal(size=width) / 2 + (3 * speed * velocity * moving).cumsum(axis=0)


def episodes_of(width, count=4, frames=60, seed=0):
    random = np.random.default_rng(seed)
    return [wander(random, frames, width).astype(np.float32) for _ in range(count)]


def chunks_of(episodes, horizon, stride=7):
    """Chunks, and the action before each."""
    starts = [(e, at) for e in episodes for at in range(1, len(e) - horizon + 1, stride)]
    return np.stack([e[at : at + horizon] for e, at in starts]), np.stack(
        [e[at - 1] for e, at in starts]
    )


def positions(actions, mode):
    values = np.asarray(actions, np.float64)
    for _ in range({"delta": 1, "acceleration": 2}.get(mode, 0)):
        values = values.cumsum(axis=-2)
    return values


def joint_codec(width=3, backend="auto", vocab_size=400, tolerance=0.01, **options):
    space = ActionSpace([Linear(range(width), tolerance, **{"primitives": "step"} | options)])
    codec = ActionCodec2(space, backend=backend)
    return codec.fit(episodes_of(width), horizon=12, vocab_size=vocab_size, progress=False)


def random_row(grammar, random, stop=0.05):
    """A row of uniformly drawn legal ids, with any end id, and its last state."""
    state, end = grammar.initial(), grammar.end_token_id
    while len(allowed := np.flatnonzero(grammar.mask(state)[:end])):
        if grammar.is_complete(state) and random.random() < stop:
            break
        state = grammar.advance(state, random.choice(allowed))
    if end is not None and grammar.mask(state)[end]:
        state = grammar.advance(state, end)
    return state.tokens, state
