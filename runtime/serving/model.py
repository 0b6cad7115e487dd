"""One policy that several clients share."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..arrays import Reals, as_reals
from ..checks import show
from ..control.controller import PlanTerms
from ..errors import ActionCodec2Error
from ..spaces.component import Start


class SharedModel:
    """Runs the policy on one thread, so that its clients take turns, a step each.

    A lock would not do, since the thread that releases one usually wins it back.

    Attributes:
        cameras: The keys of those that it was trained with, if it says.
    """

    def __init__(self, policy: Any, plan_options: Mapping[str, Any]) -> None:
        if not (hasattr(policy, "terms") and hasattr(policy, "plan")):
            raise ActionCodec2Error(f"policy is {show(type(policy))}; pass a Policy.")
        if hasattr(policy, "eval"):  # Or one plan's end would turn dropout on within another.
            policy.eval()
        trained = policy.settings.inputs.values() if hasattr(policy, "settings") else ()
        self.cameras = {camera for inputs in trained for camera in inputs.cameras}
        self._policy, self._plan_options = policy, dict(plan_options)
        self._thread = ThreadPoolExecutor(1, "actioncodec2-model")

    def terms(self, observation: Mapping[str, Any]) -> PlanTerms:
        terms: PlanTerms = self._in_turn(self._policy.terms, observation)
        return terms

    def plan(
        self, observation: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Generator[Reals, None, None]:
        steps = self._in_turn(self._policy.plan, observation, **{**self._plan_options, **options})
        try:
            while (frames := self._in_turn(next, steps, None)) is not None:
                yield frames
        finally:
            self._in_turn(steps.close)

    def commands(self, observation: Mapping[str, Any]) -> Reals:
        """A whole plan (T, D). openpi's clients play it as it is, so offsets become positions."""
        terms, actions = self.terms(observation), np.concatenate([*self.plan(observation, {})])
        for part in terms.codec.action_space.moving:
            if part.mode == "offset":
                key, at = str(terms.starts_from), list(part.columns)
                state = np.atleast_2d(as_reals(key, observation[key]))[-1:].astype(np.float64)
                path = part.to_trajectory(actions[None], Start(state))[0]
                actions[:, at] = part.state_after(state[:, at].repeat(len(path), 0), path)
        return actions

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _in_turn(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self._thread.submit(call, *arguments, **options).result()
