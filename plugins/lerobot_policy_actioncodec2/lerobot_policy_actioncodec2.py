"""LeRobot imports every distribution named `lerobot_policy_*`, which registers our policies."""

import actioncodec2.integrations.lerobot  # noqa: F401
