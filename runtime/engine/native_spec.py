"""A definition's physical layer as the plain values that the kernels are built from."""

from __future__ import annotations

from typing import Any

from ..quantize.point_search import PASSES
from ..quantize.quantizer import Quantizer
from ..quantize.rotation_steps import RotationQuantizer
from ..quantize.steps import LinearQuantizer
from ..quantize.waypoints import WaypointQuantizer
from ..spaces.component import MODES, Motion
from ..spaces.representations import REPRESENTATIONS
from .unusual import Watch


def _dynamics(part: Motion) -> dict[str, Any]:
    return {
        "mode": MODES.index(part.mode),
        "order": part.order,
        "smooth": part.selection == "smooth",
    }


def native_spec(quantizer: Quantizer, watch: Watch) -> dict[str, Any]:
    def channel(column: int) -> dict[str, Any]:
        table, slots, firsts, _ = quantizer.channels[column]
        entries = [digit.tolist() for digit in table.digits]
        digits = list(zip(entries, slots, firsts, table.zeros, strict=True))
        return {"digits": digits, "even": table.even, "margin": table.margin}

    lines, waypoints, rotations, levels = [], [], [], []
    for coder in quantizer.parts:
        anchors = coder.part.anchor or [None] * len(coder.part.columns)
        if isinstance(coder, LinearQuantizer):
            low, high, inset = coder.part._fence()
            own = [
                _dynamics(coder.part)
                | {"channel": channel(column), "column": column, "anchor": anchors[at]}
                | {"tolerance": coder.tolerances[at], "scale": coder.part.scale[at]}
                | {"limited": coder.part.limits is not None, "inset": inset[at]}
                | {"low": low[at], "high": high[at]}
                | {"first_cap": coder.caps[0, at], "later_cap": coder.caps[1, at]}
                for at, column in enumerate(coder.part.columns)
            ]
            if isinstance(coder, WaypointQuantizer):
                waypoints += [
                    {"lines": [own[at] for at in group], "longest": coder.longest}
                    | {"bounds": [coder.bounds[at] for at in group]}
                    | {"passes": PASSES, "prices": coder.prices.tolist()}
                    for group in coder.groups
                ]
            else:
                lines += own
        elif isinstance(coder, RotationQuantizer):
            part = coder.part
            rotations.append(
                _dynamics(part)
                | {"channels": [channel(column) for column in part._channels]}
                | {"columns": part.columns, "anchor": part.anchor, "left": part.side == "left"}
                | {"representation": list(REPRESENTATIONS).index(part.representation)}
                | {"tolerance": part.tolerance, "scale": part.scale}
                | {"first_cap": coder.caps[0], "later_cap": coder.caps[1]}
            )
        else:
            levels += [
                {"channel": channel(column), "column": column, "anchor": anchors[at]}
                | {"near": coder.part._near, "strict": coder.part.tolerance is not None}
                for at, column in enumerate(coder.part.columns)
            ]
    return {
        "lines": lines,
        "waypoints": waypoints,
        "rotations": rotations,
        "levels": levels,
        "single_precision": quantizer.dtype == "float32",
        **{name: values.tolist() for name, values in watch._asdict().items()},
    }
