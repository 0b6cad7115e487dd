"""A saved policy gives the same scores, rows and motion for ever.

If this fails, mend the library: a fixture never changes.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from actioncodec2.policy import Policy
from scripts.build_fixture.policy import TEMPERATURE, observation

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("name", ["policy_format_1", "policy_format_1_pose"])
def test_a_saved_policy_gives_what_it_did(name):
    policy = Policy.from_pretrained(FIXTURES / name)
    for case in json.loads((FIXTURES / name / "expected.json").read_text()):
        seen = observation(case)
        assert policy.sample(seen, 1, temperature=0).rows == [case["row"]]
        np.testing.assert_allclose(policy.act(seen, temperature=0), case["actions"], atol=1e-6)
        got = policy.log_probs([seen | {"input_ids": case["row"]}], TEMPERATURE)
        assert got.item() == pytest.approx(case["log_prob"], abs=1e-3)
