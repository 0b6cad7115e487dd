"""Prints the report's trajectory plots for a held-out chunk of synthetic motion, as one SVG."""

import numpy as np

from actioncodec2 import ActionCodec2, ActionSpace, Levels, Linear
from actioncodec2.jobs.synthetic import FPS, JOINTS, synthetic_episode
from actioncodec2.report import charts

TOLERANCE, SHOWN_JOINTS = 0.01, 3

random = np.random.default_rng(0)
*training, held_out = (synthetic_episode(random) for _ in range(25))
space = ActionSpace([Linear(range(JOINTS), TOLERANCE, unit="rad"), Levels([JOINTS], [0, 1])])
codec = ActionCodec2(space, primitives="ramp").fit(training, fps=FPS, progress=False)
windows = np.stack([held_out[at : at + FPS + 1] for at in range(len(held_out) - FPS)])
rows = codec.encode(windows[:, 1:], windows[:, 0])
lengths = np.array([len(row) for row in rows])
typical = np.abs(lengths - lengths.mean()).argmin()
state, chunk, row = windows[typical, 0], windows[typical, 1:], rows[typical]
(decoded,) = codec.decode([row], FPS, state)

print('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 980 270" font-family="sans-serif">')
print('<rect width="980" height="270" fill="white"/>')
print(
    f'<text x="16" y="26" font-size="15" font-weight="bold">One second of {JOINTS} joints and a '
    f"gripper ({chunk.size} values) in {len(row)} tokens</text>"
    f'<text x="16" y="46" font-size="13">Original in black, <tspan fill="{charts.BLUE}">decoded in '
    f"blue</tspan>, and the tolerance of {TOLERANCE} rad in grey. "
    f"Synthetic motion: {SHOWN_JOINTS} joints of an average held-out chunk.</text>"
)
busiest = sorted(np.argsort(np.ptp(chunk[:, :JOINTS], axis=0))[-SHOWN_JOINTS:])
for place, joint in enumerate(busiest):
    left, plot = 10 + 320 * place, charts.trajectory(chunk[:, joint], decoded[:, joint], TOLERANCE)
    print(f'<text x="{left + 58}" y="82" font-size="13">joint {joint}, in rad</text>')
    print(f'<svg x="{left}" y="80" width="320" height="180">{plot.svg()}</svg>')
print("</svg>")
