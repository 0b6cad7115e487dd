"""Several robots' codecs over one vocabulary, for a policy that is trained on all of them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from .arrays import Reals, Rows
from .checks import check_fingerprint, fields, listed, positive_number, show, whole_number
from .codec import ActionCodec2
from .engine.backends import NumpyEngine
from .engine.definition import Seating, check_track_ids
from .errors import ActionCodec2Error, about
from .fitting import family_fit
from .fitting.evaluation import Evaluation
from .fitting.fitter import Fitter, read_sample
from .fitting.planning import groups_for
from .fitting.settings import MAX_MEMORY, VOCAB_SIZE, FitSettings
from .generation.per_row import MOST_ROWS, check_shared, per_row
from .limits import MAX_ROBOTS
from .remote import importable
from .spaces.component import USUAL_KNOT_SPACING
from .spaces.episodes import recordings, suited
from .spaces.levels import Levels
from .spaces.linear import Linear
from .spaces.presets import resolve_space
from .spaces.space import ActionSpace
from .storage import load_artifact, publishing
from .storage.artifact import Artifact
from .storage.card import check_evaluation, with_family_card
from .storage.families import (
    FAMILY_FIELD,
    check_room,
    evaluation_of,
    joined,
    members_of,
    read_robot_name,
)
from .storage.sealing import sealed
from .storage.serialization import vocabulary_fingerprint

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from .generation.mixed import MixedLogitsProcessor

_NEEDED = ["action_space", "episodes"]
_OPTIONAL = ["fps", "horizon", "states", "stride", "gripper", "codec_fps"]


def _space(robot: Mapping[str, Any], primitives: Any) -> ActionSpace:
    return resolve_space(robot["action_space"], robot.get("gripper"), primitives)


def _fitter(robot: Mapping[str, Any], space: ActionSpace, **shared: Any) -> Fitter:
    """Reads the robot's episodes, once."""
    rate = robot.get("codec_fps")
    rate = None if rate is None else positive_number("codec_fps", rate)
    own: dict[str, Any] = {"stride": robot.get("stride"), "codec_fps": rate}
    settings = FitSettings(robot.get("fps"), robot.get("horizon"), **own, **shared)
    read = recordings(suited(robot["episodes"], space), robot.get("states"), space.width)
    sample = read_sample(space, read, settings)
    return Fitter(space, sample, settings, sample.census)


def _check_tracks(space: ActionSpace, seating: Seating, ids: int) -> None:
    tracks = len(groups_for(space, seating) or ())
    check_track_ids(tracks, tracks * ids)


class CodecFamily(Mapping[str, ActionCodec2]):
    """Codecs for several robots that all have the same ids. `family[name]` is one of them.

    An id means the same motion, counted in tolerances, on each. Make one with `fit`. To an `IdMap`,
    a `ChunkCollator` or a `Policy`, pass the family as you would a codec.
    """

    def __init__(self, members: Mapping[str, ActionCodec2]) -> None:
        if not isinstance(members, Mapping) or not members:
            raise ActionCodec2Error(f"members is {show(members)}; use CodecFamily.fit.")
        whole_number("The number of robots", len(members), 1, MAX_ROBOTS)
        self._members = {read_robot_name(name): codec for name, codec in members.items()}
        # The held-out figures that were last saved or loaded, which the next card keeps.
        self._evaluations: dict[str, Evaluation] = {}
        self._check_members()

    @classmethod
    def fit(
        cls,
        robots: Mapping[str, Mapping[str, Any]],
        vocab_size: int = VOCAB_SIZE,
        *,
        primitives: str | None = None,
        backend: str = "auto",
        max_memory: int = MAX_MEMORY,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> CodecFamily:
        """Learn one vocabulary from all the robots. Other arguments are `ActionCodec2.fit`'s.

        Args:
            robots: By name, a dict with `action_space` and `episodes`, and with `fps`, `horizon`,
                `states`, `stride`, `gripper` and `codec_fps` as for one codec. Its `weight`, 1 by
                default, sets its share of the training, however much data it has.
            primitives: For all their moving columns; by default, ramps where a space names none.
                Ramps get a knot every five frames unless they say otherwise.
        """
        if not isinstance(robots, Mapping):
            raise ActionCodec2Error(f"robots is {show(robots)}; pass a dict of dicts, by name.")
        count = whole_number("The number of robots", len(robots), 1, MAX_ROBOTS)
        weights, spaces = [], {}
        for name, robot in robots.items():
            label = f"The robot {read_robot_name(name)!r}"
            fields(label, robot, _NEEDED, [*_OPTIONAL, "weight"])
            weights.append(positive_number(f"The weight of {name!r}", robot.get("weight", 1)))
            with about(f"Robot {name!r}"):
                spaces[name] = _space(robot, primitives)
        check_room(spaces)
        shared = {"vocab_size": vocab_size, "backend": backend, "seed": seed, "threads": threads}
        shared |= {"max_memory": max_memory, "progress": progress, "sharers": count}
        fitters = {}
        for name, robot in robots.items():
            with about(f"Robot {name!r}"):
                fitters[name] = _fitter(robot, spaces[name], **shared)
        return cls.from_fitters(fitters, weights)

    @classmethod
    def from_fitters(cls, fitters: Mapping[str, Fitter], weights: Sequence[float]) -> CodecFamily:
        """`fit`, once the data is read. It serves the library, and may change."""
        check_room({name: fitter.space for name, fitter in fitters.items()})
        blank = family_fit.blank_for(list(fitters.values()))
        for name, fitter in fitters.items():
            with about(f"Robot {name!r}"):
                _check_tracks(fitter.space, blank, fitter.settings.vocab_size)
        fitted = family_fit.fit_together(fitters, weights)
        backends = (fitter.settings.backend for fitter in fitters.values())
        return cls(
            dict(zip(fitters, map(ActionCodec2.from_definition, fitted, backends), strict=True))
        )

    def join(
        self,
        name: str,
        *,
        primitives: str | None = None,
        max_memory: int = MAX_MEMORY,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
        **robot: Any,
    ) -> ActionCodec2:
        """Add a robot, and return its codec. No id changes, and nor does any other member.

        Args:
            primitives: Columns that name none get ramps if the family's first robot has any.
            robot: `action_space`, `episodes` and the rest, as in `fit`. It has no weight.
        """
        if read_robot_name(name) in self:
            raise ActionCodec2Error(f"The family has a robot {name!r}; choose another name.")
        whole_number("The number of robots", len(self) + 1, 1, MAX_ROBOTS)
        fields(f"The robot {name!r}", robot, _NEEDED, _OPTIONAL)
        first, spacing = self._first(), self._spacing()
        shared: dict[str, Any] = {"max_memory": max_memory, "seed": seed, "threads": threads}
        shared |= {"vocab_size": self.vocab_size, "backend": first.backend, "progress": progress}
        defaults = "ramp" if spacing else "step", spacing or USUAL_KNOT_SPACING
        space = _space(robot, primitives)
        check_room({own: codec.action_space for own, codec in self.items()} | {name: space})
        seating = self.engine.definition.seatings[0]
        _check_tracks(space, seating, seating.vocabulary.size)
        fitter = _fitter(robot, space, **shared)
        fitter = fitter.for_space(fitter.space, *defaults)
        definition = family_fit.join(fitter, self.engine.definition)
        self._members[name] = first.with_definition(definition)
        return self[name]

    def __getitem__(self, name: str) -> ActionCodec2:
        if name not in self:
            raise _NoSuchRobot(f"The family has no robot {show(name)}, but {', '.join(self)}.")
        if not self._members[name].engine.definition.in_family:
            self._check_members()
        return self._members[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def engine(self) -> NumpyEngine:
        """The first member's, for its vocabulary. It serves the library, and may change."""
        return self._first().engine

    @property
    def vocab_size(self) -> int:
        """The number of ids, which is the same for every member."""
        return self._first().vocab_size

    @property
    def end_token_id(self) -> int | None:
        """The id that ends a row, which is the same for every member."""
        return self._first().end_token_id

    @property
    def pad_token_id(self) -> int:
        """The id that pads a batch, which is the same for every member."""
        return self.vocab_size

    @property
    def library(self) -> ModuleType:
        """The `actioncodec2` package, as `ActionCodec2.library` gives it."""
        return self._first().library

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the vocabulary. It stays the same when a robot joins."""
        return vocabulary_fingerprint(self.engine.definition)

    def token_features(self) -> NDArray[np.float32]:
        """`ActionCodec2.token_features`, for no robot in particular, so D is 9.

        The columns are a track's eight lanes, and then its level, whose height is its index.
        """
        seating, first = self.engine.definition.seatings[0], self._first()
        lanes, levels = len(seating.lanes), seating.vocabulary.layout.bins[seating.level_slots[0]]
        motion = Linear(
            range(lanes), 1.0, "offset", primitives="ramp" if self._spacing() else "step"
        )
        level = Levels([lanes], range(levels), tolerance=1.0)
        return first.for_action_space(ActionSpace([motion, level])).token_features()

    @overload
    def encode(
        self,
        robots: Any,
        actions: Any,
        current_states: Any = None,
        *,
        overflow: Literal["shorten"],
        **more: Any,
    ) -> tuple[Rows, list[int]]: ...

    @overload
    def encode(
        self, robots: Any, actions: Any, current_states: Any = None, **more: Any
    ) -> Rows: ...

    def encode(
        self,
        robots: Any,
        actions: Any,
        current_states: Any = None,
        *,
        previous_first_orders: Any = None,
        **options: Any,
    ) -> Rows | tuple[Rows, list[int]]:
        """A row for each of the chunks `actions`, which are (T, D) for the robot of that place.

        Args:
            robots: A name for each chunk.
            current_states, previous_first_orders: For each chunk, (D,) or None.
            options: As for `ActionCodec2.encode`. `fps` is by default the rate that was fitted.
        """
        check_shared(options)
        members = self._each(robots)
        given = {"actions": actions, "current_states": current_states}
        given |= {"previous_first_orders": previous_first_orders}
        each = zip(members, *(per_row(*pair, len(members)) for pair in given.items()), strict=True)
        coded: list[Any] = []
        for index, (codec, chunk, state, step) in enumerate(each):
            with about(f"Chunk {index}, of {robots[index]!r}"):
                how = _rate(codec) | options | {"previous_first_order": step}
                coded.append(codec.encode([chunk], state, **how))
        if options.get("overflow") == "shorten":
            return [row for (row,), _ in coded], [frames for _, (frames,) in coded]
        return [row for (row,) in coded]

    def decode(
        self,
        robots: Any,
        rows: Any,
        horizons: Any = None,
        current_states: Any = None,
        *,
        attention_mask: Any = None,
        complete: Any = None,
        last_commands: Any = None,
        previous_first_orders: Any = None,
        **options: Any,
    ) -> list[Reals]:
        """A chunk (T, D) for each row, as a list, since their shapes differ.

        Args:
            horizons: One for all rows, or one for each. By default, each robot's fitted horizon.
            current_states, last_commands, previous_first_orders: For each row, (D,) or None.
            attention_mask, complete: As for `ActionCodec2.decode`, which also takes the `options`.
        """
        check_shared(options)
        members = self._each(robots)
        given = {"rows": rows, "horizons": horizons, "current_states": current_states}
        given |= {"attention_mask": attention_mask, "complete": complete}
        given |= {"last_commands": last_commands, "previous_first_orders": previous_first_orders}
        each = zip(members, *(per_row(*pair, len(members)) for pair in given.items()), strict=True)
        chunks = []
        for index, (codec, row, horizon, state, mask, whole, last, step) in enumerate(each):
            how = _rate(codec) | options | {"last_command": last, "previous_first_order": step}
            how |= {"attention_mask": None if mask is None else [mask], "complete": whole}
            with about(f"Row {index}, of {robots[index]!r}"):
                chunks.append(codec.decode([row], _horizon(codec, horizon), state, **how)[0])
        return chunks

    def logits_processor(
        self,
        robots: Any,
        prompt_length: int,
        eos_token_id: Any,
        *,
        horizons: Any = None,
        **options: Any,
    ) -> MixedLogitsProcessor:
        """`ActionCodec2.logits_processor` for a batch in which each prompt has its own robot.

        Args:
            robots: A name for each prompt.
            horizons: As for `decode`.
        """
        members, made = self._each(robots), {}
        frames = per_row("horizons", horizons, len(members))
        kinds = [
            (codec, _horizon(codec, horizon))
            for codec, horizon in zip(members, frames, strict=True)
        ]
        for codec, horizon in dict.fromkeys(kinds):
            how = _rate(codec) | options
            made[codec, horizon] = codec.logits_processor(
                horizon, prompt_length, eos_token_id, **how
            )
        from .generation.mixed import MixedLogitsProcessor  # It needs torch.

        return MixedLogitsProcessor([made[kind] for kind in kinds])

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        *,
        evaluations: Mapping[str, Evaluation] | None = None,
        variant: str | None = None,
        subfolder: str | None = None,
        code: bool = True,
    ) -> list[str]:
        """Write one folder for the whole family, as `ActionCodec2.save_pretrained` does.

        Args:
            evaluations: By robot, what its codec's `evaluate` returned, for the model card. A
                robot that is left out keeps the figures that it was last saved or loaded with.
        """
        self._note(evaluations)
        place = {"variant": variant, "subfolder": subfolder}
        return publishing.save(self._with_card, save_directory, **place, code=code)

    def push_to_hub(
        self, repo_id: str, *, evaluations: Mapping[str, Evaluation] | None = None, **options: Any
    ) -> CommitInfo:
        """Save into a Hub repository. The `options` are those of `ActionCodec2.push_to_hub`."""
        self._note(evaluations)
        return publishing.push(self._with_card, repo_id, **options)

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        backend: str = "auto",
        fingerprint: str | None = None,
        **hub_options: Any,
    ) -> CodecFamily:
        """Load all the members, as data. For one, use `ActionCodec2.from_pretrained(robot=)`."""
        artifact = load_artifact(source, **hub_options)
        if FAMILY_FIELD not in artifact.description:
            raise ActionCodec2Error(f"{source} holds one codec; use ActionCodec2.from_pretrained.")
        members = members_of(artifact).items()
        family = cls({name: ActionCodec2.from_artifact(own, backend) for name, own in members})
        check_fingerprint(family, fingerprint)
        for name, codec in family.items():
            if found := evaluation_of(artifact, name, codec.fingerprint, codec.action_space.width):
                family._evaluations[name] = found
        return family

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((type(self), (self._members,), {"_evaluations": self._evaluations}))

    def __repr__(self) -> str:
        return f"<CodecFamily: {self.vocab_size} ids for {', '.join(self)}>"

    def _first(self) -> ActionCodec2:
        return self[next(iter(self))]

    def _spacing(self) -> int | None:
        """The frames between the first robot's knots, or None if it has no ramps."""
        spacings = (part.knot_spacing for part in self._first().action_space.moving)
        return next(filter(None, spacings), None)

    def _check_members(self) -> None:
        for name, codec in self._members.items():
            if not hasattr(codec, "with_definition"):
                raise ActionCodec2Error(f"{name!r} is {show(codec)}; use CodecFamily.fit.")
        definitions = [codec.engine.definition for codec in self._members.values()]
        kinds = {
            (vocabulary_fingerprint(each), each.in_family, each.ends_rows) for each in definitions
        }
        if len(kinds) != 1 or not definitions[0].in_family:
            raise ActionCodec2Error(
                "These codecs do not share one vocabulary. Make a family with CodecFamily.fit, add "
                "to it with join, and do not call fit on a member."
            )

    def _each(self, robots: Any) -> list[ActionCodec2]:
        names = listed("robots, which has a name for each row,", robots, MOST_ROWS)
        if not names:
            raise ActionCodec2Error("robots is empty; pass a name for each row.")
        return [self[name] for name in names]

    def _artifact(self) -> Artifact:
        self._check_members()
        return joined(
            {name: sealed(codec.engine) for name, codec in self.items()}, self._evaluations
        )

    def _note(self, evaluations: Mapping[str, Evaluation] | None) -> None:
        given = fields("evaluations", {} if evaluations is None else evaluations, [], list(self))
        measured = {name: found for name, found in given.items() if found is not None}
        for name, found in measured.items():
            with about(f"Robot {name!r}"):
                check_evaluation(found, self[name].fingerprint)
        self._evaluations |= measured

    def _with_card(self, repo_id: str | None = None, **place: str) -> Artifact:
        definitions = {name: codec.engine.definition for name, codec in self.items()}
        return with_family_card(self._artifact(), definitions, self._evaluations, repo_id, **place)


class _NoSuchRobot(ActionCodec2Error, KeyError):
    """A mapping must raise a KeyError, which would otherwise quote its message."""

    __str__ = ValueError.__str__


def _horizon(codec: ActionCodec2, given: Any) -> Any:
    return codec.fit_summary.horizon if given is None and codec.fit_summary else given


def _rate(codec: ActionCodec2) -> dict[str, Any]:
    return {"fps": codec.fit_summary and codec.fit_summary.fps}
