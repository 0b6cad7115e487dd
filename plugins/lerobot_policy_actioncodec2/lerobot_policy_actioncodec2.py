"""LeRobot imports every distribution named `lerobot_policy_*`, and this registers the policy."""

import actioncodec2.integrations.lerobot  # noqa: F401
