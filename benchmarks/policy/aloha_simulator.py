"""gym-aloha's cube transfer, stepped by MuJoCo alone, since states need no rendering.

A state is the 14 joints, in the order and units of an action, and then the cube's position in
metres and its quaternion.
"""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from ..protocol import Array

CUBE_LOW, CUBE_HIGH = np.array([0.0, 0.4, 0.05]), np.array([0.2, 0.6, 0.05])

_SUBSTEPS = 10
_START = np.tile([0, -0.96, 1.16, 0, -0.3, 0, 0.02239, -0.02239], 2)
_CLOSED, _OPEN = 0.01844, 0.058
# An action's gripper, from 0 to 1, drives two fingers in opposite directions.
_COLUMNS = np.array([0, 1, 2, 3, 4, 5, 6, 6, 7, 8, 9, 10, 11, 12, 13, 13])
_GAIN = np.tile([1] * 6 + [_OPEN - _CLOSED, _CLOSED - _OPEN], 2)
_BIAS = np.tile([0] * 6 + [_CLOSED, -_CLOSED], 2)
_JOINTS = np.unique(_COLUMNS, return_index=True)[1]


@cache
def load_model() -> Any:
    # Importing gym_aloha would need its renderer's dependencies, so only its files are used.
    package = find_spec("gym_aloha")
    if package is None or package.origin is None:
        raise SystemExit("The ALOHA task needs: pip install --no-deps gym-aloha==0.1.5")
    path = Path(package.origin).with_name("assets") / "bimanual_viperx_transfer_cube.xml"
    return mujoco.MjModel.from_xml_path(str(path))


def cube_for(start: int) -> Array:
    """Where gym-aloha drops the cube, (3,), when it is reset with this seed."""
    return np.random.RandomState(start).uniform(CUBE_LOW, CUBE_HIGH)


class Workcell:
    """Two arms in their start pose, and a cube that is dropped at `cube`, (3,)."""

    def __init__(self, cube: Array) -> None:
        self.model = load_model()
        self.data = mujoco.MjData(self.model)
        self.data.qpos[:] = [*_START, *cube, 1, 0, 0, 0]
        self.data.ctrl[:] = _START
        mujoco.mj_forward(self.model, self.data)
        self.succeeded = False
        names = "red_box", "table", "vx300s_left/10_left_gripper_finger"
        self._cube, self._table, self._left = (self.model.geom(name).id for name in names)

    def sense(self) -> tuple[Array, Array]:
        """The state, (21,), and its joints, (14,)."""
        joints = ((self.data.qpos[:16] - _BIAS) / _GAIN)[_JOINTS]
        return np.concatenate([joints, self.data.qpos[16:]]), joints

    def step(self, action: Array) -> None:
        """Run one action (14,) for 20 ms.

        As in gym-aloha, success is when the left gripper touches the cube and the table does not.
        """
        self.data.ctrl[:] = action[_COLUMNS] * _GAIN + _BIAS
        mujoco.mj_step(self.model, self.data, _SUBSTEPS)
        touched = {b for a, b in self.data.contact.geom.tolist() if a == self._cube}
        self.succeeded |= self._left in touched and self._table not in touched

    def between_right_fingers(self, joints: Array) -> Array:
        """The point (3,) that the right gripper closes on, at these 14 joint positions."""
        data = mujoco.MjData(self.model)
        data.qpos[:16] = joints[_COLUMNS] * _GAIN + _BIAS
        mujoco.mj_kinematics(self.model, data)
        return np.array(data.site("cali_right_site1").xpos)
