"""Draw a trained policy's ALOHA rollout as a strip of stills. It needs MuJoCo's renderer."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np
import torch
from PIL import Image, ImageDraw

from ..protocol import Array
from .acting import PolicyActor
from .aloha import FRAMES
from .aloha_simulator import Workcell, cube_for
from .closed_loop import roll_out
from .recipes import read_recipe
from .runs import FIRST_START, trained
from .tasks import load_task
from .training import Setup

STILLS, WIDTH, HEIGHT, FPS = 4, 300, 240, 50
STARTS = 10


class FilmedWorkcell(Workcell):
    """It keeps every pose, and runs on after the handover."""

    def __init__(self, cube: Array) -> None:
        super().__init__(cube)
        self.poses: list[Array] = []
        self.handed_over = False

    def step(self, action: Array) -> None:
        super().step(action)
        self.poses.append(self.data.qpos.copy())
        self.handed_over, self.succeeded = self.succeeded, False


def save_strip(cell: FilmedWorkcell, path: Path) -> None:
    camera, strip = mujoco.MjvCamera(), Image.new("RGB", (STILLS * WIDTH, HEIGHT))
    camera.lookat, camera.distance, camera.elevation = (0.02, 0.5, 0.19), 0.75, -15
    with mujoco.Renderer(cell.model, 2 * HEIGHT, 2 * WIDTH) as renderer:
        for index, frame in enumerate(np.linspace(FRAMES // 4, FRAMES - 1, STILLS).astype(int)):
            cell.data.qpos[:] = cell.poses[frame]
            mujoco.mj_forward(cell.model, cell.data)
            renderer.update_scene(cell.data, camera)
            still = Image.fromarray(renderer.render()).reduce(2)
            ImageDraw.Draw(still).text((8, 6), f"{(frame + 1) / FPS:.0f} s", "white", font_size=16)
            strip.paste(still, (index * WIDTH, 0))
    strip.quantize(128, Image.Quantize.FASTOCTREE).save(path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--output", type=Path, required=True, help="of the policy benchmark")
    parser.add_argument("--picture", type=Path, default=Path("aloha_handover.png"))
    options = parser.parse_args(argv)
    torch.set_num_threads(1)
    options.output.mkdir(parents=True, exist_ok=True)
    task = load_task("aloha", options.data, options.output)
    setup = Setup(task.data, task.budget, read_recipe("aloha", "ramp"))
    actor = PolicyActor(setup, trained(setup, 0, options.output)[0], True, 0)
    cells = [FilmedWorkcell(cube_for(FIRST_START + start)) for start in range(STARTS)]
    roll_out(actor, cells, FRAMES)
    if not (holding := [cell for cell in cells if cell.handed_over and len(cell.poses) == FRAMES]):
        raise SystemExit(f"None of {STARTS} rollouts ended with the cube in the left gripper.")
    save_strip(holding[0], options.picture)


if __name__ == "__main__":
    main()
