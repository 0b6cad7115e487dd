"""Map-style datasets of chunks and their rows. They suit torch's loaders, but need no torch."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from ..arrays import as_array, as_reals
from ..checks import require_one_robot, show
from ..codec import ActionCodec2
from ..engine.arguments import read_clock, read_flag, read_horizon, read_start
from ..errors import ActionCodec2Error
from ..keys import STATE, STEP
from ..remote import importable
from ..spaces.component import PerColumn
from ..spaces.episodes import recordings, suited
from ..spaces.space import ActionSpace
from ..windows.accelerations import needs_gained_speed, steps_before
from ..windows.anchors import require_fitted_anchor, uses_anchor
from ..windows.cutting import WindowBatch
from .items import Item
from .transform import ChunkTransform

STATE_NOISE = 1.0


class ChunkDataset:
    """A chunk from every frame of the episodes, encoded afresh from a noisy state at each reading.

    An item is used as a dict. `input_ids` is the row, `actions` the chunk, (T, D), and
    `current_state` the state that it was encoded from, (D,), as is any `observation.state`.
    `episode` and `frame` count from 0, and say where the chunk starts. Past the episode's end a
    chunk holds still, and `action_is_pad`, (T,), marks those frames. A second-order space adds
    `previous_first_order`. `fingerprint` is the codec's.

    Args:
        episodes, states: As `fit` takes them. They are kept in memory. With no states,
            `current_state` is the action before the chunk. Give states if, and only if, the codec
            was fitted on them. A state that `load_episodes` found by itself follows that rule.
        fps: Their rate, for a codec with `codec_fps`. By default it is the `fps` of what
            `load_episodes` returned, or else the rate that the codec was fitted at.
        horizon: The frames in a chunk; by default, those that the codec was fitted with.
        state_noise: The largest standard deviation of the noise, in tolerances: one number, or
            one for each column. Each item takes a share of it, from 0 to 1. Only positions that
            count from the state get noise.
        parse: As for `encode`. Merge order is the default here, because it is faster.
        seed: The same seed and order of reading give the same noise. In a torch worker, the noise
            also depends on the seed that torch gives that worker.
    """

    def __init__(
        self,
        codec: ActionCodec2,
        episodes: Iterable[Any],
        horizon: int | None = None,
        *,
        states: Iterable[Any] | None = None,
        state_noise: PerColumn = STATE_NOISE,
        parse: str = "merge",
        fps: float | None = None,
        seed: int = 0,
    ) -> None:
        require_one_robot(codec, "A ChunkDataset")
        space, fit = codec.action_space, codec.fit_summary
        self._horizon = read_horizon(fit.horizon if horizon is None and fit else horizon)
        fps = _rate(codec, episodes, fps)
        read_clock(codec.codec_fps, self._horizon, fps)
        episodes = suited(episodes, space, fit.anchored_on if fit else None)
        recorded = list(recordings(episodes, states, space.width))
        self._actions = np.concatenate([recording.actions for recording in recorded])
        self._states = _joined([recording.states for recording in recorded])
        self._steps = _joined([steps_before(space, recording) for recording in recorded])
        self._bounds = np.cumsum([0, *(len(recording.actions) for recording in recorded)])
        has_states = self._states is not None
        remedy = "Leave out states=" if has_states else "Pass states="
        require_fitted_anchor(codec.engine.definition, has_states, remedy)
        self._transform = ChunkTransform(codec, has_states, state_noise, parse, fps, seed)

    @staticmethod
    def wrap(
        codec: ActionCodec2,
        dataset: Any,
        *,
        action_key: str = "action",
        state_key: str | None = "observation.state",
        state_is_command: bool = False,
        state_noise: PerColumn = STATE_NOISE,
        parse: str = "merge",
        fps: float | None = None,
        seed: int = 0,
    ) -> WrappedDataset:
        """The same for a map-style dataset of your own, such as a `LeRobotDataset`.

        Its items keep their fields and gain those above. The noisy state replaces the one under
        `state_key`. `episode` and `frame` are its `episode_index` and `frame_index`, or else 0.
        For second-order columns and accelerations, each item needs a `previous_first_order`, (D,).

        Args:
            action_key: The field with the chunk, (T, D). The frames that `<action_key>_is_pad`
                marks are replaced by holding still. For an offset space it holds positions.
            state_key: The field with the state, (D,), or with a history, (n, D), that ends in it.
                None suits a space that needs no state, and `current_state` is then a constant.
            state_is_command: That field holds the action before the chunk, and no observed state,
                as a codec that was fitted without states needs.
            fps: By default the dataset's `fps`, or else the rate that the codec was fitted at.
        """
        require_one_robot(codec, "A ChunkDataset")
        fps = _rate(codec, dataset, fps)
        is_command = read_flag("state_is_command", state_is_command)
        has_states = state_key is not None and not is_command
        transform = ChunkTransform(codec, has_states, state_noise, parse, fps, seed)
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise ActionCodec2Error(f"dataset is {show(dataset)}; it must have a length and items.")
        if state_key is None and uses_anchor(codec.action_space):
            raise ActionCodec2Error("This action space is measured from the state; pass state_key.")
        remedy = "Name the observed state in state_key, and leave out state_is_command"
        if has_states:
            remedy = "Name the action before each chunk in state_key, with state_is_command=True"
        require_fitted_anchor(codec.engine.definition, has_states, remedy)
        return WrappedDataset(dataset, transform, codec.action_space, action_key, state_key)

    def __len__(self) -> int:
        return len(self._actions)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Several items, which is faster than one at a time. torch's loader calls this."""
        at = np.array([range(len(self))[operator.index(index)] for index in indices], np.int64)
        if not len(at):
            return []
        episodes = np.searchsorted(self._bounds, at, side="right") - 1
        first, end = self._bounds[episodes, None], self._bounds[episodes + 1, None]
        frames = at[:, None] + np.arange(self._horizon)
        windows = WindowBatch(
            episodes=episodes,
            starts=at - first[:, 0],
            actions=self._actions[np.minimum(frames, end - 1)],
            history=self._actions[np.maximum(at[:, None] - [2, 1], first)],
            states=None if self._states is None else self._states[at],
            steps=None if self._steps is None else self._steps[at],
        )
        items = self._transform(windows, frames >= end)
        for item in () if self._states is None else items:
            item[STATE] = item["current_state"]
        return items

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))


def _rate(codec: ActionCodec2, data: Any, given: float | None) -> float | None:
    """One codec with a `codec_fps` serves datasets of several rates."""
    if given is not None:
        return given
    own: float | None = getattr(data, "fps", None) if codec.codec_fps else None
    return codec.fit_summary.fps if own is None and codec.fit_summary else own


def _joined(arrays: list[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)


class WrappedDataset:
    """What `ChunkDataset.wrap` returns."""

    def __init__(
        self,
        dataset: Any,
        transform: ChunkTransform,
        space: ActionSpace,
        action_key: str,
        state_key: str | None,
    ) -> None:
        self.dataset, self._transform, self._space = dataset, transform, space
        self._action_key, self._state_key = action_key, state_key

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Item:
        given = self.dataset[index]
        actions = self._field(given, self._action_key, "action_key", (2,))[None]
        states = None
        if self._state_key is not None:
            history = self._field(given, self._state_key, "state_key", (1, 2))
            states = np.atleast_2d(history)[-1:]
        name = f"{self._action_key}_is_pad"
        is_pad = as_array(name, given.get(name, np.zeros(actions.shape[1]))).astype(bool)[None]
        if is_pad.shape != actions.shape[:2]:
            raise ActionCodec2Error(
                f"{name} has shape {is_pad.shape[1:]}; it must be ({actions.shape[1]},)."
            )
        at_rest = self._transform.holding(actions[:, 0] if states is None else states)
        episode, frame = (
            np.array([int(given.get(k, 0))]) for k in ("episode_index", "frame_index")
        )
        windows = WindowBatch(episode, frame, actions, at_rest[:, None], states, self._steps(given))
        (item,) = self._transform(windows, is_pad)
        if self._state_key is None:
            # The chunk's first action stood in for the state, and a policy must not be shown that.
            item["current_state"] = np.empty_like(item["current_state"])
            for part in self._space.components:
                item["current_state"][list(part.columns)] = part.neutral_state
        else:
            item[self._state_key] = _ending_in(given[self._state_key], item["current_state"])
        return Item({**given, **item})

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))

    def _steps(self, item: Mapping[str, Any]) -> Any:
        """The step into the chunk, (1, D), if its row depends on that."""
        columns = [
            column
            for part in self._space.moving
            if (needs_gained_speed(part) if part.mode == "acceleration" else part.order == 2)
            for column in part.columns
        ]
        if columns and STEP not in item:
            raise ActionCodec2Error(
                f"The rows of columns {columns} count from the speed before each chunk, and an "
                f"item has no {STEP!r}. Add that field, or give ChunkDataset whole episodes."
            )
        return read_start(None, item[STEP], 1, self._space.width).velocity if columns else None

    def _field(self, item: Any, key: str, option: str, axes: tuple[int, ...]) -> Any:
        width, hint = self._space.width, ""
        if option == "state_key" and not uses_anchor(self._space):
            hint = " This action space needs no state, so you can pass state_key=None."
        if not isinstance(item, Mapping) or key not in item:
            held = list(item) if isinstance(item, Mapping) else item
            raise ActionCodec2Error(
                f"An item has no {key!r}, but {show(held)}; set {option}.{hint}"
            )
        values = as_reals(key, item[key])
        if values.ndim not in axes or values.shape[-1] != width or not values.size:
            shape = f"({width},)" if 1 in axes else f"(frames, {width})"
            hint = hint if 1 in axes else " Give a LeRobotDataset delta_timestamps for it."
            raise ActionCodec2Error(f"{key} has shape {values.shape}; it must be {shape}.{hint}")
        return values


def _ending_in(history: Any, state: Any) -> Any:
    """A copy of a state, or of a history of them, whose latest is `state`. A tensor stays one."""
    values = as_reals("The state", history).copy()
    np.atleast_2d(values)[-1] = state
    torch = sys.modules.get("torch")
    if not torch or not torch.is_tensor(history):
        return values
    # Integers and half precision would show another state than the row starts from.
    dtype = torch.float64 if history.dtype == torch.float64 else torch.float32
    return torch.from_numpy(values).to(history.device, dtype)
