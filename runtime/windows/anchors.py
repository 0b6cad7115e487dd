"""Whether recorded chunks start from the kind of state that the codec was fitted with."""

from __future__ import annotations

from ..engine.definition import Definition
from ..engine.transcoding import includes_lag
from ..errors import ActionCodec2Error
from ..spaces.space import ActionSpace


def uses_anchor(space: ActionSpace) -> bool:
    """Whether a chunk's ids depend on what it is anchored on."""
    return any(part.needs_state or part.mode == "offset" for part in space.components)


def require_fitted_anchor(definition: Definition, has_states: bool, remedy: str) -> None:
    """The codec's record of its anchor decides how a policy's rows are played, so it must be true.

    `remedy` says how the caller gets the anchor that the codec was fitted with.
    """
    fitted = definition.fit.anchored_on if definition.fit else None
    anchors = "the observed state", "the previous action"
    if has_states and fitted == "action" and includes_lag(definition.space):
        now, then = anchors
    elif not has_states and fitted == "state" and uses_anchor(definition.space):
        then, now = anchors
    else:
        return
    raise ActionCodec2Error(
        f"The codec was fitted on chunks anchored on {then}, and these are anchored on {now}. A "
        "policy that learnt these rows would be off by the lag between the two in every plan. "
        f"{remedy}, or fit the codec {'with' if has_states else 'without'} states."
    )
