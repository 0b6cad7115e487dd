"""A saved policy gives the same scores, rows and motion for ever.

If this fails, mend the library: a fixture never changes.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from actioncodec2.policy import Policy
from scripts.build_fixture.policy import TEMPERATURE, observation

FIXTURE = Path(__file__).parents[1] / "fixtures" / "policy_format_1"


def test_a_saved_policy_gives_what_it_did():
    policy = Policy.from_pretrained(FIXTURE)
    for case in json.loads((FIXTURE / "expected.json").read_text()):
        seen = observation(case)
        assert policy.sample(seen, 1, temperature=0).rows == [case["row"]]
        np.testing.assert_allclose(policy.act(seen, temperature=0), case["actions"], atol=1e-6)
        got = policy.log_probs([seen | {"input_ids": case["row"]}], TEMPERATURE)
        assert got.item() == pytest.approx(case["log_prob"], abs=1e-3)
