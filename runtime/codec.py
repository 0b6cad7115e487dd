"""The codec that users hold: action chunks <-> token rows."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Reals, Rows, as_array, thread_count
from .checks import check_fingerprint, one_of, positive_number, printable, whole_number
from .control.executor import Executor
from .engine import arguments, budget
from .engine.backends import NumpyEngine, make_engine
from .engine.definition import Definition, FitSummary
from .engine.features import token_features
from .engine.padding import as_batch, as_tensors
from .engine.transcoding import decode_rows, encode_chunks, hold_unmoved
from .errors import ActionCodec2Error
from .fitting.evaluation import Evaluation, measure_episodes
from .fitting.fitter import fit_definition, read_sample
from .fitting.knots import drawn_like
from .fitting.planning import over_seating
from .fitting.settings import MAX_MEMORY, FitSettings
from .generation.chunk import ChunkSpec
from .generation.codec_methods import GenerationCalls
from .kernels import load_native
from .remote import importable
from .spaces.episodes import recordings, suited
from .spaces.presets import print_action_spaces, resolve_space
from .spaces.resample import takes_opening_frame
from .spaces.space import ActionSpace
from .storage import load_artifact, pickling, publishing
from .storage.artifact import Artifact
from .storage.bundled import bundled_seating, is_bundled
from .storage.card import with_card
from .storage.families import member_of
from .storage.sealing import check_digests, check_samples, sealed
from .storage.serialization import fingerprint_of, from_artifact

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

_PARSES = ("shortest", "merge")


class ActionCodec2(GenerationCalls):
    """Turns action chunks into token rows and back, within the action space's tolerances.

    Until `fit` is called it uses the bundled vocabulary. Threads may share one codec.

    Args:
        action_space: An `ActionSpace`, or the name of a preset.
        backend: "native" or "numpy"; "auto" takes the kernels if they can be built.
        codec_fps: Resample all chunks to this rate. The tolerance then holds at the codec's
            frames only; `measure_error` gives the error at yours.
        gripper: For a preset: "binary", "multilevel" or "continuous".
        primitives: "ramp", "step" or "waypoint", for all the moving columns but those that
            have a `quantum`. By default, `fit` takes ramps and an unfitted codec has steps.
    """

    print_action_spaces = staticmethod(print_action_spaces)

    def __init__(
        self,
        action_space: ActionSpace | str,
        backend: str = "auto",
        *,
        codec_fps: float | None = None,
        gripper: str | None = None,
        primitives: str | None = None,
    ) -> None:
        self._space = resolve_space(action_space, gripper, primitives)
        self._codec_fps = None if codec_fps is None else positive_number("codec_fps", codec_fps)
        self._backend = backend
        load_native(backend)
        # Made on first use, so that a codec that is fitted at once never reads the bundled one.
        self._built: NumpyEngine | None = None

    @property
    def engine(self) -> NumpyEngine:
        """What runs the codec's definition. It serves the library, and may change."""
        if self._built is None:
            seating = bundled_seating(self._space)
            definition = over_seating(self._space, seating, self._codec_fps, True)
            engine = make_engine(definition, self._backend)
            self._built = self._built or engine
        return self._built

    @classmethod
    def from_definition(cls, definition: Definition, backend: str) -> ActionCodec2:
        """The codec that runs a definition. It serves the library, and may change."""
        codec = cls(definition.space, backend, codec_fps=definition.codec_fps)
        codec._built = make_engine(definition, backend)
        return codec

    @classmethod
    def from_artifact(cls, artifact: Artifact, backend: str) -> ActionCodec2:
        """The codec that was saved as this, checked. It serves the library, and may change."""
        definition = from_artifact(artifact)
        check_digests(artifact, fingerprint_of(definition))
        codec = cls.from_definition(definition, backend)
        check_samples(artifact, codec.engine)
        return codec

    def with_definition(self, definition: Definition) -> ActionCodec2:
        """`from_definition`, with this codec's choice of backend."""
        return self.from_definition(definition, self._backend)

    @property
    def action_space(self) -> ActionSpace:
        """What each column means, and its tolerance. `fit` fills in what was left open."""
        return self._space if self._built is None else self._built.space

    @property
    def codec_fps(self) -> float | None:
        """The frames per second that chunks are resampled to, or None if they are not."""
        return self._codec_fps

    @property
    def backend(self) -> str:
        """The backend in use: "native" or "numpy"."""
        return "numpy" if load_native(self._backend) is None else "native"

    @property
    def vocab_size(self) -> int:
        """The number of ids that a row can hold. A small corpus may not fill the size asked for."""
        return self.engine.rows.format.vocab_size

    @property
    def end_token_id(self) -> int | None:
        """The last id, which ends every whole row. A codec saved by version 0.1 has None."""
        return self.engine.rows.format.row_end

    @property
    def pad_token_id(self) -> int:
        """The id that pads a batch. It is outside the vocabulary, so it never becomes motion."""
        return self.vocab_size

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of all that decides ids and decoded values."""
        return fingerprint_of(self.engine.definition)

    @property
    def fit_summary(self) -> FitSummary | None:
        """What `fit` saw, with the mean, p99 and longest row; None if it was not fitted."""
        return None if self._built is None else self._built.definition.fit

    def fit(
        self,
        episodes: Iterable[Any],
        fps: float | None = None,
        horizon: int | None = None,
        vocab_size: int | None = None,
        states: Iterable[Any] | None = None,
        *,
        stride: int | None = None,
        max_memory: int = MAX_MEMORY,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> ActionCodec2:
        """Learn tables and a vocabulary, in place. If it fails, the codec stays as it was.

        Args:
            episodes: Arrays (T_i, D), read once. An offset space takes absolute episodes.
            horizon: The frames in a chunk; by default, one second's.
            vocab_size: The most ids. By default it grows with the data, up to 2,048.
            states: Each frame's observed state; by default, any that `load_episodes` found.
                Without one, a window is anchored on the action before it.
            stride: The frames between training windows; by default, a tenth of the horizon.
            max_memory: Roughly the bytes that training may take. If the windows need more, it
                takes a uniform sample of them, chosen by `seed`.
        """
        settings = FitSettings(
            fps,
            horizon,
            vocab_size,
            self._backend,
            codec_fps=self._codec_fps,
            stride=stride,
            max_memory=max_memory,
            seed=seed,
            threads=threads,
            progress=progress,
        )
        episodes = suited(episodes, self._space)
        if progress and states is None and (field := getattr(episodes, "state_column", None)):
            print(f"Chunks start from the observed state ({printable(field)}).", file=sys.stderr)
        sample = read_sample(self._space, recordings(episodes, states, self._space.width), settings)
        definition = fit_definition(self._space, sample, settings, sample.census)
        self._built = make_engine(definition, self._backend)
        return self

    @overload
    def encode(
        self, actions: Any, current_state: Any = None, *, overflow: Literal["shorten"], **more: Any
    ) -> tuple[Rows, list[int]]: ...

    @overload
    def encode(self, actions: Any, current_state: Any = None, **more: Any) -> Rows: ...

    def encode(  # type: ignore[misc]
        self,
        actions: Any,
        current_state: Any = None,
        *,
        previous_first_order: Any = None,
        fps: float | None = None,
        parse: str = "shortest",
        max_tokens: int | None = None,
        overflow: str = "raise",
        threads: int | None = None,
    ) -> Rows | tuple[Rows, list[int]]:
        """A row of ids for each chunk of `actions`, (B, T, D) or (T, D).

        Args:
            current_state: The position before each chunk, (B, D). Absolute columns need it.
            previous_first_order: The physical step into that position, (B, D), for second-order
                and acceleration columns. It is zero if not given.
            parse: "shortest" searches for a short row; "merge" applies the merges in order.
            max_tokens: A longer row raises. With `overflow="shorten"` it codes fewer frames
                instead, and the result is (rows, frames): decode each with its own horizon.
            threads: How many to use: one by default, or -1 for all cores.
        """
        engine, width = self.engine, self._space.width
        if parse not in _PARSES:
            one_of("parse", parse, _PARSES)
        chunks = arguments.read_actions(actions, width)
        start = arguments.read_start(current_state, previous_first_order, len(chunks), width)
        shortest = parse == "shortest"
        rows = encode_chunks(engine, chunks, start, fps, shortest, thread_count(threads))
        if max_tokens is None and overflow == "raise":
            return rows

        def encode_prefix(index: int, frames: int) -> list[int]:
            one = slice(index, index + 1)
            prefix = chunks[one, :frames]
            return encode_chunks(engine, prefix, start.select(one), fps, shortest, 1)[0]

        return budget.within(rows, chunks.shape[1], max_tokens, overflow, encode_prefix)

    def decode(
        self,
        rows: Any,
        horizon: int | None = None,
        current_state: Any = None,
        *,
        attention_mask: Any = None,
        complete: Any = None,
        last_command: Any = None,
        previous_first_order: Any = None,
        fps: float | None = None,
        smooth: bool = False,
        dtype: Any = None,
        threads: int | None = None,
    ) -> Reals:
        """Actions (B, horizon, D). A row that breaks the grammar, or lacks its end id, raises.

        Args:
            rows: Lists of ids, a padded array with its `attention_mask`, or what calling the
                codec returned.
            complete: For rows with no end id, as one flag or one for each. False means that the
                row was cut: only its final frames move, and the rest holds. True means that you
                know it to be whole.
            last_command: What was last sent, (B, D), with offsets given as positions. A cut row
                that has no final frame repeats it, or else stays at `current_state`.
            smooth: Take out the staircase. The bound is then 1.5 tolerances.
            dtype: float32 (the default) or float64.
        """
        engine, frames = self.engine, arguments.read_horizon(horizon)
        batch = arguments.read_rows(rows, attention_mask, frames)
        flags, width = arguments.read_complete(complete, len(batch)), self._space.width
        start = arguments.read_start(
            current_state, previous_first_order, len(batch), width, last_command
        )
        actions, final = decode_rows(
            engine,
            batch,
            frames,
            flags,
            start,
            fps,
            arguments.read_dtype(engine.definition, dtype),
            smooth is not False and arguments.read_flag("smooth", smooth),
            thread_count(threads),
        )
        if flags is not None:
            hold_unmoved(engine, actions, final, start)
        return actions

    def __call__(
        self,
        actions: Any,
        current_state: Any = None,
        *,
        padding: bool | str = False,
        max_length: int | None = None,
        return_tensors: str | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """`encode`, as `input_ids` and `attention_mask`: lists, or "np" or "pt" tensors."""
        if options.pop("truncation", False):
            raise ActionCodec2Error("Rows are never cut, so there is no truncation; leave it out.")
        coded: Any = self.encode(actions, current_state, **options)
        rows, frames = coded if isinstance(coded, tuple) else (coded, None)
        batch = as_batch(rows, self.pad_token_id, padding, max_length, return_tensors)
        if frames is not None:
            batch |= as_tensors({"frames": np.array(frames)}, return_tensors)
        return batch

    def final_first_order(
        self,
        rows: Any,
        horizon: int | None = None,
        current_state: Any = None,
        *,
        executed_steps: Any = None,
        previous_first_order: Any = None,
        **options: Any,
    ) -> Floats:
        """The physical step into the last executed frame: the next chunk's `previous_first_order`.

        The shape is (B, D), with a rotation's step as a rotation vector in its first three
        columns. `executed_steps` is a count, or one per row; other arguments are `decode`'s.
        """
        options |= {"previous_first_order": previous_first_order, "dtype": "float64"}
        actions = self.decode(rows, horizon, current_state, **options)
        batch, frames, width = actions.shape
        start = arguments.read_start(current_state, previous_first_order, batch, width)
        counts = as_array("executed_steps", frames if executed_steps is None else executed_steps)
        if counts.shape not in ((), (batch,)):
            raise ActionCodec2Error(f"executed_steps must be one count, or {batch}.")
        done = [whole_number("executed_steps", n, 0, frames) for n in np.resize(counts, batch)]
        steps = np.zeros((batch, frames + 1, width))
        steps[:, 0] = 0.0 if start.velocity is None else start.velocity
        for part in self._space.moving:
            steps[:, 1:, part.channels] = part.increments(part.to_trajectory(actions, start))
        return steps[np.arange(batch), done]

    def measure_error(
        self,
        actions: Any,
        current_state: Any = None,
        *,
        previous_first_order: Any = None,
        fps: float | None = None,
        smooth: bool = False,
    ) -> Floats:
        """The error of a round trip at your own frames, in tolerances: (B, T, D)."""
        chunks = arguments.read_actions(actions, self._space.width)
        shared: dict[str, Any] = {"previous_first_order": previous_first_order, "fps": fps}
        rows = self.encode(chunks, current_state, parse="merge", **shared)
        dtype = self.engine.definition.dtype
        back = self.decode(
            rows, chunks.shape[1], current_state, smooth=smooth, dtype=dtype, **shared
        )
        start = arguments.read_start(current_state, previous_first_order, *chunks.shape[::2])
        return self._space.errors(chunks, back, start)

    def evaluate(
        self,
        episodes: Iterable[Any],
        states: Iterable[Any] | None = None,
        *,
        horizon: int | None = None,
        fps: float | None = None,
    ) -> Evaluation:
        """Row lengths and errors on held-out episodes, given as to `fit` and by default cut alike.

        Pass the result to `save_pretrained` or `push_to_hub` as `evaluation=`, for the model card.
        """
        return measure_episodes(self.engine, episodes, states, horizon, fps, self.fingerprint)

    def executor(
        self,
        horizon: int,
        current_state: Any = None,
        *,
        last_command: Any = None,
        margin: float | None = 0.1,
        blend: int = 4,
        max_late_ticks: int | None = 50,
        max_clamped_ticks: int | None = 50,
        top_speed: Any = None,
        previous_first_order: Any = None,
        fps: float | None = None,
        max_tokens: int | None = None,
        dtype: Any = None,
    ) -> Executor:
        """The control loop of one episode, for plans of `horizon` frames.

        Args:
            current_state: Where the robot is, (D,).
            last_command: What to hold until the first plan has a frame, (D,), if not that state.
                Pass it if the robot is already being commanded.
            margin: How far commands may pass what `fit` saw, as a share of each column's range and
                of its top speed. With None, only the action space's own limits apply.
            blend: The ticks over which a change of plan is spread.
            max_late_ticks: It raises once held ticks outnumber played ones by more than this.
            max_clamped_ticks: The same, for the ticks in which one column is clamped.
            top_speed: The longest physical move in one tick, as one number or (D,), in place of
                what `fit` saw.
            dtype: By default the codec's, or float64 if a position has a `period`.
        """
        spec = ChunkSpec(self.engine, horizon, fps, max_tokens)
        start = spec.start(current_state, previous_first_order, 1, last_command)
        patience = max_late_ticks, max_clamped_ticks
        return Executor(spec, start, dtype, margin, top_speed, blend, *patience)

    def token_features(self) -> NDArray[np.float32]:
        """What each id does, as (vocab_size, frames, 2 * D + 2). Frames count from the id's own.

        At `[id, frame]`, the first D numbers are each column's primitive in tolerances: a step, the
        move to a waypoint or a knot, a ramp's correction, or a level's height above the lowest. A
        rotation has its rotation vector in its first three columns. The next D are 1 for the
        columns that the id sets. The last two are 1 if it closes the frame, and if it ends a track.
        An id that several tracks share has its meaning in each of them, and a row gives it one.
        """
        return token_features(self.engine.definition)

    @property
    def library(self) -> ModuleType:
        """The `actioncodec2` package, for a codec from `AutoProcessor` where none is installed."""
        return import_module(__name__.rpartition(".")[0])

    def for_action_space(
        self,
        action_space: ActionSpace | str,
        *,
        gripper: str | None = None,
        primitives: str | None = None,
    ) -> ActionCodec2:
        """A new codec for another action space, over this one's vocabulary.

        Columns that name no primitives keep this codec's. If the vocabulary is a bundled one,
        `primitives` also chooses between the bundled vocabularies.
        """
        space, definition = resolve_space(action_space, gripper, primitives), self.engine.definition
        seating = definition.seatings[0]
        if primitives is not None and is_bundled(seating):
            seating = bundled_seating(space)
        else:
            space = drawn_like(definition.space, space)
        if space != definition.space:
            other = over_seating(space, seating, self._codec_fps, definition.fit is None)
            # A family's members must all have the same ids.
            ends_rows = definition.ends_rows or not definition.in_family
            opens = definition.opening_frame and takes_opening_frame(space, self._codec_fps)
            definition = replace(
                other, in_family=definition.in_family, ends_rows=ends_rows, opening_frame=opens
            )
        return self.with_definition(replace(definition, space=space))

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        *,
        variant: str | None = None,
        subfolder: str | None = None,
        evaluation: Evaluation | None = None,
        code: bool = True,
    ) -> list[str]:
        """Write a folder that `from_pretrained`, `AutoProcessor` and `AutoModel` all load.

        Args:
            variant: A name under which this codec is kept beside others.
            evaluation: What `evaluate` returned, for the model card.
            code: False writes the data alone, which only `from_pretrained` loads.
        """
        place = {"variant": variant, "subfolder": subfolder}
        return publishing.save(self._with_card(evaluation), save_directory, **place, code=code)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        variant: str | None = None,
        subfolder: str | None = None,
        evaluation: Evaluation | None = None,
        private: bool | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        create_pr: bool = False,
    ) -> CommitInfo:
        """Save into a Hub repository as one commit, and return its `CommitInfo`.

        The repository, and the branch `revision`, are made if they are missing.
        """
        return publishing.push(
            self._with_card(evaluation),
            repo_id,
            variant=variant,
            subfolder=subfolder,
            private=private,
            revision=revision,
            token=token,
            commit_message=commit_message,
            commit_description=commit_description,
            create_pr=create_pr,
        )

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        backend: str = "auto",
        robot: str | None = None,
        action_space: ActionSpace | str | None = None,
        gripper: str | None = None,
        primitives: str | None = None,
        fingerprint: str | None = None,
        **hub_options: Any,
    ) -> ActionCodec2:
        """Load a folder or a Hub repository as data; none of its code is run.

        Args:
            robot: Which member to take, if the source holds a `CodecFamily`.
            action_space: Use the saved vocabulary for this space, as `for_action_space` does,
                with `gripper` and `primitives`.
            fingerprint: Refuse to return a codec with any other.
            hub_options: `variant`, `subfolder`, `revision`, `token`, `cache_dir`,
                `local_files_only`, `force_download` and `proxies`.
        """
        codec = cls.from_artifact(
            member_of(load_artifact(source, **hub_options), robot, source), backend
        )
        if any(option is not None for option in (action_space, gripper, primitives)):
            space = action_space or codec.action_space
            codec = codec.for_action_space(space, gripper=gripper, primitives=primitives)
        check_fingerprint(codec, fingerprint)
        return codec

    def _with_card(self, evaluation: Evaluation | None) -> publishing.ArtifactFor:
        return partial(with_card, sealed(self.engine), self.engine.definition, evaluation)

    def __reduce__(self) -> tuple[Any, ...]:
        text = pickling.to_text(self.engine.definition)
        asked = json.dumps(self._space.to_dict())
        return importable((restored, (type(self), self._backend, text, asked)))

    def __repr__(self) -> str:
        state = "fitted" if self.fit_summary else "not fitted"
        return f"<ActionCodec2: {self._space.width} columns, {state}, backend {self.backend}>"


def restored(kind: type[ActionCodec2], backend: str, text: str, asked: str) -> ActionCodec2:
    """What a pickle calls. It holds plain data, since the kernels' objects do not pickle."""
    codec = kind.from_definition(pickling.from_text(text), backend)
    codec._space = ActionSpace.from_dict(json.loads(asked))  # noqa: SLF001
    return codec
