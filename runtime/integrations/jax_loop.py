"""The grammar inside a compiled JAX decoding loop. Only this module needs JAX."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..adapter.pi0_layout import Guide


def constraint_for(guide: Guide, eos: int) -> Any:
    """What `OpenPiTokenizer.constraint` returns. The grammar runs on the CPU, in a callback."""

    def constrained(logits: Any, output_tokens: Any, step: Any) -> Any:
        batch, width = logits.shape[0], logits.shape[-1]

        def allowed_after(tokens: Any, count: Any) -> Any:
            # openpi keeps its output in floats.
            outputs = np.asarray(tokens)[:, : int(count)].astype(np.int64).tolist()
            return guide.bias(outputs, width) == 0

        shape = jax.ShapeDtypeStruct((batch, width), jnp.bool_)  # type: ignore[no-untyped-call, unused-ignore]
        allowed = jax.pure_callback(allowed_after, shape, output_tokens, step)
        kept = jnp.where(allowed.reshape(logits.shape), logits, -jnp.inf)
        # Compiled code cannot raise. So NaN ends the output, and the row is refused as cut.
        ending = jnp.where(jnp.arange(width) == eos, 0, -jnp.inf).astype(logits.dtype)
        is_sound = jnp.isfinite(kept).any(-1, keepdims=True) & (kept < jnp.inf).all(
            -1, keepdims=True
        )
        return jnp.where(is_sound, kept, ending)

    # A Partial is a pytree with no leaves, so `jit` takes it without being told that it is static.
    return jax.tree_util.Partial(constrained)  # type: ignore[no-untyped-call, unused-ignore]
