"""`OpenPiTokenizer.constraint` inside a compiled loop, with the real JAX.

test_openpi_jax.py runs these.
"""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from actioncodec2.integrations.openpi import OpenPiTokenizer
from tests.adapter.adapters import HORIZON, case, refused
from tests.integrations.pages import snippet
from tests.text_tokenizers import SIZE, CharacterPieces

STEPS, BATCH, EOS, TEXT = 120, 4, 1, CharacterPieces()
(BAR,) = TEXT.encode("|")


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


class Served:
    def __init__(self, kind):
        self.adapter, self.chunks, self.states = case(kind)
        self.options = {"adapter": self.adapter, "fingerprint": self.adapter.fingerprint}
        self.tokenizer = OpenPiTokenizer(250, text_tokenizer=TEXT, action_dim=3, **self.options)
        self.constraint = self.tokenizer.constraint(HORIZON, 32)
        pairs = zip(self.states[:BATCH], self.chunks, strict=False)
        sequences = (self.tokenizer.tokenize("go", *pair) for pair in pairs)
        self.taught = [tokens[loss] for tokens, _, _, loss in sequences]
        self.lead = len(TEXT.encode("Action: ")) + len(self.adapter.spec().opening)

    def logits(self, known=STEPS):
        """Random, but for the first `known` ids that were taught."""
        logits = np.random.default_rng(0).random((STEPS, BATCH, SIZE), np.float32)
        for index, ids in enumerate(self.taught):
            logits[np.arange(len(ids))[:known], index, ids[:known]] = 9
        return logits

    def read(self, output, index):
        ids = np.asarray(output[index]).astype(np.int32)
        return self.tokenizer.extract_actions(ids, HORIZON, 32, self.states[index])


@pytest.fixture(scope="module", params=["unfitted_ramps", "steps_with_state"])
def served(request):
    return Served(request.param)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rows_that_were_taught_pass_and_the_loop_stops_with_the_last(served, dtype):
    output = np.asarray(decode(jnp.asarray(served.logits(), dtype), served.constraint))
    longest = max(map(len, served.taught))
    for index, ids in enumerate(served.taught):
        padding = [EOS] * (longest - len(ids)) + [0] * (STEPS - longest)
        assert output[index].tolist() == [*ids, *padding]
        error = served.read(output, index)[:, :3] - served.chunks[index]
        assert np.abs(error).max() <= served.adapter.tolerance


def test_random_logits_give_whole_rows_only_under_the_constraint(served):
    logits = served.logits(served.lead)
    output = decode(logits, served.constraint)
    assert [served.read(output, index).shape for index in range(BATCH)] == [(HORIZON, 32)] * BATCH
    with refused("no terminator|no 'Action: '|max_decoding_steps"):
        served.read(decode(logits), 0)


def test_the_policy_can_neither_begin_late_nor_end_early(served):
    logits, taught = served.logits(), decode(served.logits(), served.constraint)
    logits[0, :, TEXT.encode(" ")] = logits[:, :, BAR] = logits[:, :, EOS] = 10
    assert np.array_equal(decode(logits, served.constraint), taught)


def test_a_policy_that_was_taught_another_horizon_is_refused():
    served = Served("unfitted_ramps")
    output = decode(served.logits(), served.tokenizer.constraint(HORIZON + 1, 32))
    with refused(f"codes {HORIZON} frames"):
        served.tokenizer.extract_actions(np.asarray(output[0]), HORIZON + 1, 32)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_finite_cut_the_row(served, fault):
    logits = served.logits()
    logits[served.lead + 1 :, 0] = fault
    output = decode(logits, served.constraint)
    with refused("no terminator"):
        served.read(output, 0)
    assert served.read(output, 1).shape == (HORIZON, 32)


def test_the_pages_lines_make_a_constraint_and_apply_it(served, monkeypatch):
    stand_in = SimpleNamespace(create_trained_policy=lambda *_, sample_kwargs: sample_kwargs)
    monkeypatch.setitem(sys.modules, "openpi.policies.policy_config", stand_in)
    model = SimpleNamespace(max_token_len=250, action_horizon=HORIZON, action_dim=3)
    model.fast_model_tokenizer_kwargs = served.options | {"text_tokenizer": TEXT}
    made = {"config": SimpleNamespace(model=model), "checkpoint": "checkpoints/1"}
    exec(snippet("openpi", "sample_kwargs"), {"OpenPiTokenizer": OpenPiTokenizer}, made)
    taught = served.taught[0]
    loop = {"last_logit": jnp.zeros((1, 1, SIZE)), "output_tokens": taught[None] * 1.0}
    loop |= {"step": len(taught) - 2, **made["policy"]}
    exec(snippet("openpi", "if constraint"), loop)
    assert np.flatnonzero(loop["last_logit"] == 0).tolist() == [BAR]
