"""The codec inside a `FastAdapter`, and its saved form. docs/hosts/fast.md is the reference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import UPGRADE, fields, show, whole_number
from ..codec import ActionCodec2
from ..engine.arguments import read_flag
from ..engine.definition import Definition, TrackPlan
from ..engine.features import CLOSES, ENDS_TRACK
from ..errors import ActionCodec2Error
from ..fitting.planning import make_tables
from ..limits import MAX_COLUMNS, MAX_HORIZON
from ..spaces.linear import Linear
from ..spaces.space import ActionSpace
from ..storage.artifact import Artifact
from ..storage.bundled import bundled_seating
from ..storage.card import CARD_HEAD
from ..storage.loading import ADAPTER_FIELD
from ..storage.sealing import check_digests, check_samples, checksum_of, sealed
from ..storage.serialization import fingerprint_of, from_artifact, json_sha256
from .anchoring import Anchoring
from .shape_header import COMMON_WIDTHS, Openings

Shape = Mapping[str, int | None]
PRIMITIVES = ("step", "ramp")
# The second kind has ramps, one horizon or a state. A release that lacks them refuses its name.
_KIND, _SECOND_KIND = "fast", "fast_2"


def read_shape(frames: Any, width: Any) -> Shape:
    frames = None if frames is None else whole_number("time_horizon", frames, 1, MAX_HORIZON)
    width = None if width is None else whole_number("action_dim", width, 1, MAX_COLUMNS)
    return {"time_horizon": frames, "action_dim": width}


def normalised_space(
    width: int, tolerance: float, primitives: Any, has_state: bool, knots: int | None = None
) -> ActionSpace:
    """With no state, each chunk's first step counts from zero."""
    options = {"anchor": None if has_state else 0.0, "primitives": primitives}
    return ActionSpace([Linear(range(width), tolerance, knot_spacing=knots, **options)])


def with_terminator(features: NDArray[np.float32], vocab_size: int) -> NDArray[np.float32]:
    """The codec's token features, continued to the adapter's last id."""
    features = np.pad(features, ((0, vocab_size - len(features)), (0, 0), (0, 0)))
    features[-1, :, CLOSES] = features[-1, 0, ENDS_TRACK] = 1
    return features


def _like(space: ActionSpace, width: int, has_state: bool) -> ActionSpace:
    part, tolerance = space.moving[0], float(space.tolerances[0])
    return normalised_space(width, tolerance, part.primitives, has_state, part.knot_spacing)


def _at_width(definition: Definition, width: int) -> Definition:
    """Part of the saved format, so it does not ask the planner, which may improve."""
    space = _like(definition.space, width, False)
    seatings = definition.seatings[:1]
    groups = np.array_split(range(width), -(-width // len(seatings[0].lanes)))
    tracks = tuple(TrackPlan(0, tuple(group.tolist())) for group in groups)
    margins = dict.fromkeys(range(width), definition.tables[0].margin)
    tables = make_tables(space, seatings, tracks, margins)
    return replace(definition, space=space, seatings=seatings, tracks=tracks, tables=tables)


def _with_two_tracks(definition: Definition) -> Definition:
    """Two tracks use every id, the track end included, so the terminator suits any width."""
    return _at_width(definition, len(definition.seatings[0].lanes) + 1)


@dataclass(frozen=True)
class Adapted:
    """A codec for normalised chunks. With `any_width`, it is the pattern for the other widths.

    Attributes:
        frames: The only horizon that it codes, if its rows do not state theirs.
    """

    codec: ActionCodec2
    any_width: bool
    frames: int | None = None
    anchoring: Anchoring | None = None

    @classmethod
    def bundled(cls, tolerance: float, primitives: str, backend: str) -> Adapted:
        space = normalised_space(1, tolerance, primitives, False)
        space = _like(space, len(bundled_seating(space).lanes), False)
        definition = replace(ActionCodec2(space, backend).engine.definition, ends_rows=False)
        return cls(ActionCodec2.from_definition(_with_two_tracks(definition), backend), True)

    @classmethod
    def fitted(
        cls, codec: ActionCodec2, frames: int | None, anchoring: Anchoring | None
    ) -> Adapted:
        definition = codec.engine.definition
        # Normalised values may all pass near zero at once, which is no sign of other units.
        summary = definition.fit and replace(
            definition.fit, least_peak=0.0, top_speed=None, envelope=None
        )
        # The terminator takes the place of the codec's end id, and is the same number.
        inner = codec.with_definition(replace(definition, fit=summary, ends_rows=False))
        return cls(inner, False, frames, anchoring)

    def at_width(self, width: int) -> ActionCodec2:
        if width == (own := self.codec.action_space.width):
            return self.codec
        if not self.any_width:
            raise ActionCodec2Error(
                f"This adapter was fitted on {own} columns, and cannot code {width}. Fit it on "
                "the chunks as the host passes them, with any padding, or use FastAdapter()."
            )
        return self.codec.with_definition(_at_width(self.codec.engine.definition, width))

    @property
    def openings(self) -> Openings:
        own = self.codec.action_space.width
        widths = COMMON_WIDTHS if self.any_width else range(own, own + 1)
        return Openings(self.codec.vocab_size, widths, self.frames)

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self.codec.engine.definition, self._entry)

    @property
    def _entry(self) -> dict[str, Any]:
        return _entry(self.codec.action_space, self.any_width, self.frames, self.anchoring)

    def to_artifact(self, shape: Shape, repo_id: str | None, **place: str) -> Artifact:
        """Its card says to load it from `place` in `repo_id`, or with None from a folder."""
        artifact = sealed(self.codec.engine)
        entry = {**self._entry, **shape}
        description = artifact.description | {ADAPTER_FIELD: entry, "fingerprint": self.fingerprint}
        description["checksum"] = checksum_of(description)
        card = self._card(repo_id or "path/to/this/folder", place)
        return replace(artifact, description=description, card=card)

    @classmethod
    def from_artifact(cls, artifact: Artifact, backend: str) -> tuple[Adapted, Shape]:
        saved = artifact.description
        entry = saved[ADAPTER_FIELD]
        any_width, frames, shape = _read_entry(entry)
        plain = {key: value for key, value in saved.items() if key != ADAPTER_FIELD}
        definition = from_artifact(replace(artifact, description=plain))
        space, lines = definition.space, entry.get("anchoring")
        anchoring = None if lines is None else Anchoring.read(lines, space.width)
        check_digests(
            artifact, _fingerprint(definition, _entry(space, any_width, frames, anchoring))
        )
        if not _suits_an_adapter(definition, any_width, frames, anchoring is not None):
            raise ActionCodec2Error(f"The adapter's codec is not one of plain columns. {UPGRADE}")
        codec = ActionCodec2.from_definition(definition, backend)
        check_samples(artifact, codec.engine)
        return cls(codec, any_width, frames, anchoring), shape

    def _card(self, source: str, place: dict[str, str]) -> str:
        space, terminator = self.codec.action_space, self.codec.vocab_size
        loading = [repr(source), "trust_remote_code=True"]
        loading += [f"{key}={value!r}" for key, value in place.items()]
        state = "" if self.anchoring is None else ", state=state"
        framing = (
            f"Each row opens with its shape and ends in id {terminator}, the highest; one without "
            "either is refused."
            if self.frames is None
            else f"Each row codes {self.frames} frames and ends in id {terminator}, the highest; "
            "one without it is refused."
        )
        blocks = [
            f"{CARD_HEAD}, with FAST's interface",
            f"Turns normalised action chunks of {'any width' if self.any_width else space.width}"
            f"{'' if self.any_width else ' columns'} into rows of ids, and back, with every value "
            f"within {space.tolerances[0]:g}. {framing} A policy works only with "
            f"the tokenizer that it was trained with; this one's fingerprint is "
            f"`{self.fingerprint}`.",
            "```python\nfrom transformers import AutoProcessor",
            f"tokenizer = AutoProcessor.from_pretrained({', '.join(loading)})\n"
            f"rows = tokenizer(chunks{state})  # (batch, frames, columns)\n"
            f"decoded = tokenizer.decode(rows, time_horizon=frames, action_dim=columns{state})"
            "\n```",
            "With `actioncodec2` installed, `FastAdapter.from_pretrained` loads the same files as "
            "data, and runs none of the code that comes with them.",
        ]
        return "\n\n".join(blocks) + "\n"


def _entry(
    space: ActionSpace, any_width: bool, frames: int | None, anchoring: Anchoring | None
) -> dict[str, Any]:
    """The saved fields that decide ids and values, in the fingerprint's order."""
    has_ramps = any(part.primitives == "ramp" for part in space.moving)
    if not (has_ramps or frames or anchoring):
        return {"kind": _KIND, "any_width": any_width}
    lines = None
    if anchoring is not None:
        lines = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(anchoring).items()}
    return {"kind": _SECOND_KIND, "any_width": any_width, "frames": frames, "anchoring": lines}


def _fingerprint(definition: Definition, entry: dict[str, Any]) -> str:
    return json_sha256([*entry.values(), fingerprint_of(definition)])


def _read_entry(entry: Any) -> tuple[bool, int | None, Shape]:
    kind = entry.get("kind") if isinstance(entry, Mapping) else _KIND
    if kind not in (_KIND, _SECOND_KIND):
        raise ActionCodec2Error(f"The adapter's kind is {show(kind)}. {UPGRADE}")
    more = ["frames", "anchoring"] if kind == _SECOND_KIND else []
    fields("The adapter", entry, ["kind", "any_width", "time_horizon", "action_dim", *more])
    frames = read_shape(entry.get("frames"), None)["time_horizon"]
    shape = read_shape(entry["time_horizon"], entry["action_dim"])
    return read_flag("any_width", entry["any_width"]), frames, shape


def _suits_an_adapter(
    definition: Definition, any_width: bool, frames: int | None, has_state: bool
) -> bool:
    space = definition.space
    if (
        definition.codec_fps
        or definition.ends_rows
        or [type(part) for part in space.components] != [Linear]
    ):
        return False
    if space.moving[0].primitives not in PRIMITIVES or space != _like(
        space, space.width, has_state
    ):
        return False
    if not any_width:
        return True
    return (frames, has_state, len(definition.seatings)) == (None, False, 1) and (
        fingerprint_of(_with_two_tracks(definition)) == fingerprint_of(definition)
    )
