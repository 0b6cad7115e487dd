"""Recorded windows to training items: padding that holds still, a noisy anchor, and the row."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Flags, Floats, Reals, as_reals
from ..checks import one_of, show, whole_number
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error
from ..spaces import so3
from ..spaces.component import PerColumn, Start
from ..spaces.linear import Linear
from ..windows.cutting import WindowBatch
from ..windows.window_coder import WindowCoder, as_recorded, unplaced_parts
from .items import Item


class ChunkTransform:
    """The arguments are those of `ChunkDataset`."""

    def __init__(
        self,
        codec: ActionCodec2,
        has_states: bool,
        state_noise: PerColumn,
        parse: str,
        fps: float | None,
        seed: int,
    ) -> None:
        # A copy, so that fitting the codec again cannot change the ids in the middle of training.
        self._codec, self._fps = codec.with_definition(codec.engine.definition), fps
        self._fingerprint = codec.fingerprint
        self._has_states, self._space = has_states, as_recorded(codec.action_space)
        noise, width = as_reals("state_noise", state_noise), self._space.width
        if noise.shape not in ((), (width,)) or not (np.isfinite(noise) & (noise >= 0)).all():
            raise ActionCodec2Error(
                f"state_noise is {show(state_noise)}; it must be a finite number of 0 or more, or "
                f"one for each of the {width} columns."
            )
        self._noise = noise * self._space.tolerances
        self._shortest = one_of("parse", parse, ("merge", "shortest")) == "shortest"
        self._seed = whole_number("seed", seed, 0, 2**64)
        self._random = np.random.default_rng(self._seed)
        self._worker_seed: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_coder"}

    @cached_property
    def _coder(self) -> WindowCoder:
        codec = self._codec
        unplaced = unplaced_parts(codec.action_space, self._has_states)
        return WindowCoder(codec.engine.definition, codec.backend, unplaced, self._fps)

    def holding(self, actions: Reals) -> Reals:
        """The actions (B, D) that stay where these, (B, D), have led. Accelerations become zero."""
        held = actions.copy()
        for part in self._space.moving:
            if not part.is_position:
                held[:, part.columns] = part.to_actions(part.zero[None, None], Start())[0]
        return held

    def __call__(self, windows: WindowBatch, is_pad: Flags) -> list[Item]:
        """An item for each window. `is_pad`, (B, T), marks the frames outside the episode."""
        clean = windows.history[:, -1] if windows.states is None else windows.states
        windows = windows._replace(actions=self._padded(windows.actions, is_pad, clean))
        dtype = self._codec.engine.definition.dtype
        noisy = self._noisy(clean.astype(np.float64)).astype(dtype)
        try:
            return self._items(windows._replace(states=noisy), is_pad)
        except ActionCodec2Error:
            pass
        # Noise can put a first move past a speed limit. Only such a chunk goes without it.
        items = []
        for index in range(len(clean)):
            at = slice(index, index + 1)
            one = WindowBatch(*(None if field is None else field[at] for field in windows))  # type: ignore[arg-type]
            try:
                items += self._items(one._replace(states=noisy[at]), is_pad[at])
            except ActionCodec2Error:
                items += self._items(one._replace(states=clean[at].astype(dtype)), is_pad[at])
        return items

    def _padded(self, actions: Reals, is_pad: Flags, states: Reals) -> Reals:
        if not is_pad.any():
            return actions
        latest = np.maximum.accumulate(np.where(is_pad, -1, np.arange(is_pad.shape[1])), axis=1)
        before = np.take_along_axis(actions, latest[..., None], axis=1)
        before = np.where(latest[..., None] < 0, states[:, None], before)
        padded = actions.copy()
        padded[is_pad] = self.holding(before[is_pad])
        return padded

    def _noisy(self, states: Floats) -> Floats:
        if not self._noise.any():
            return states
        random, noisy, start = self._generator(), states.copy(), Start(states)
        # Sizes from nothing up to the limit, so that the policy also learns from exact states.
        spread = random.random((len(states), 1, 1))
        for part in self._space.moving:
            if part.is_position and part.anchor is None:
                draw = spread * random.standard_normal((len(states), 1, len(part.channels)))
                shift = draw * self._noise[list(part.channels)]
                path = shift / part.scale if isinstance(part, Linear) else so3.exp(shift)
                noisy[:, part.columns] = part.to_actions(part.confined(path, start), start)[:, 0]
        return noisy

    def _generator(self) -> np.random.Generator:
        """Workers get copies of this object, so each reseeds it from its own torch seed."""
        data = sys.modules.get("torch.utils.data")
        worker = data and data.get_worker_info()
        if worker and worker.seed != self._worker_seed:
            self._worker_seed = worker.seed
            self._random = np.random.default_rng([self._seed, worker.seed])
        return self._random

    def _items(self, windows: WindowBatch, is_pad: Flags) -> list[Item]:
        chunks, start, rows = self._coder.rows(windows, self._shortest)
        fields: dict[str, Any] = {
            "input_ids": rows,
            "current_state": windows.states,
            "actions": chunks,
            "action_is_pad": is_pad,
            "episode": windows.episodes.tolist(),
            "frame": windows.starts.tolist(),
            "fingerprint": [self._fingerprint] * len(rows),
        }
        if start.velocity is not None:
            fields["previous_first_order"] = start.velocity
        each = zip(*fields.values(), strict=True)
        return [Item(zip(fields, values, strict=True)) for values in each]
