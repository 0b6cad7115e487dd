"""A compiled decoding loop with the contract of openpi's, over logits that are given."""

import jax
import jax.numpy as jnp

EOS = 1


@jax.jit
def decode(logits, constraint=None):
    """Greedy. `logits` is (steps, B, V), and the output (B, steps) is in floats, padded with 0.

    As in openpi, the constraint is an argument that `jit` traces, and the loop stops at the step
    in which every sequence writes EOS.
    """

    def write(progress):
        count, output, _ = progress
        scores = logits[count][:, None]
        if constraint is not None:
            scores = constraint(scores, output, count)
        chosen = scores[:, 0].argmax(-1)
        return count + 1, output.at[:, count].set(chosen.astype(float)), (chosen == EOS).all()

    start = 0, jnp.zeros(logits.shape[1::-1]), False
    return jax.lax.while_loop(lambda p: (p[0] < len(logits)) & ~p[2], write, start)[1]
