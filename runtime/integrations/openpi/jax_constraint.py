"""The grammar inside compiled JAX code. It runs on the CPU, in a callback."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...adapter.pi0_layout import Guide


def kept_logits(guide: Guide, logits: Any, output: Any, count: Any) -> tuple[Any, Any]:
    """The logits with -inf for each banned id, and whether an id can be chosen by them."""
    batch, width = logits.shape[0], logits.shape[-1]

    def allowed_after(tokens: Any, count: Any) -> Any:
        # openpi's own loop keeps its output in floats.
        outputs = np.asarray(tokens)[:, : int(count)].astype(np.int64).tolist()
        return guide.bias(outputs, width) == 0

    shape = jax.ShapeDtypeStruct((batch, width), jnp.bool_)  # type: ignore[no-untyped-call, unused-ignore]
    allowed = jax.pure_callback(allowed_after, shape, output, count)
    kept = jnp.where(allowed.reshape(logits.shape), logits, -jnp.inf)
    return kept, jnp.isfinite(kept).any(-1) & (kept < jnp.inf).all(-1)


def constraint_for(guide: Guide) -> Any:
    """What `OpenPiTokenizer.constraint` returns."""

    def constrained(logits: Any, output_tokens: Any, step: Any) -> Any:
        kept, is_sound = kept_logits(guide, logits, output_tokens, step)
        # Compiled code cannot raise. So NaN ends the output, and the row is refused as cut.
        ending = jnp.where(jnp.arange(logits.shape[-1]) == guide.eos, 0, -jnp.inf)
        return jnp.where(is_sound[..., None], kept, ending.astype(logits.dtype))

    # A Partial is a pytree with no leaves, so `jit` takes it without being told that it is static.
    return jax.tree_util.Partial(constrained)  # type: ignore[no-untyped-call, unused-ignore]
