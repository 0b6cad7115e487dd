"""A compiled decoding loop that keeps to the grammar, and stops at the end of the row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...arrays import Reals
from ...errors import ActionCodec2Error
from .jax_constraint import kept_logits
from .tokenizer import OpenPiTokenizer


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Generated:
    """Rows, with the tokenizer that wrote them, so that no other can read them.

    Attributes:
        tokens: The model's ids, (B, steps), padded with 0.
        is_sound: Whether all of a row's logits were numbers, (B,). Compiled code cannot raise.
    """

    tokens: Any
    is_sound: Any
    tokenizer: OpenPiTokenizer = field(metadata={"static": True})
    shape: tuple[int, int] = field(metadata={"static": True})

    def actions(self, state: Any) -> Reals:
        """The chunk (H, D), once one row has been picked from the batch."""
        if not self.is_sound:
            raise ActionCodec2Error(
                "The policy's logits are NaN or infinite. Stop the robot, and check the "
                "observation, the weights and their dtype."
            )
        return self.tokenizer.extract_actions(self.tokens, *self.shape, state)


def generate(
    tokenizer: OpenPiTokenizer,
    shape: tuple[int, int],
    start: tuple[Any, Any],
    advance: Callable[[Any, Any, Any], tuple[Any, Any]],
    steps: int,
    rng: Any,
    temperature: Any,
) -> Generated:
    """Rows of at most `steps` ids, from a policy that was trained with this tokenizer and shape.

    Args:
        start: The logits (B, V) of the first id, and the model's cache.
        advance: From the latest ids (B,), their place in the output and the cache, the next pair.
    """
    guide = tokenizer.guide(*shape, "shape")
    last_ids = np.array(sorted(guide.last_ids))

    def has_ended(output: Any) -> Any:
        return (output[..., None] == last_ids).any((1, 2))

    def written(count: Any, output: Any, was_sound: Any, logits: Any, cache: Any) -> Any:
        kept, is_sound = kept_logits(guide, logits.astype(jnp.float32), output, count)
        # The largest logit after Gumbel noise is a sample, and with none it is the greedy choice.
        noise = temperature * jax.random.gumbel(jax.random.fold_in(rng, count), kept.shape)
        chosen = jnp.where(is_sound, (kept + noise).argmax(-1), guide.eos)
        is_sound = was_sound & (is_sound | has_ended(output))
        return count + 1, output.at[:, count].set(chosen), is_sound, cache

    def goes_on(progress: Any) -> Any:
        count, output, _, _ = progress
        return (count < steps) & ~has_ended(output).all()

    def step(progress: Any) -> Any:
        count, output, is_sound, cache = progress
        return written(count, output, is_sound, *advance(output[:, count - 1], count - 1, cache))

    batch = len(start[0])
    first = written(0, jnp.zeros((batch, steps), jnp.int32), jnp.ones(batch, bool), *start)
    _, output, is_sound, _ = jax.lax.while_loop(goes_on, step, first)
    return Generated(output, is_sound, tokenizer, shape)
