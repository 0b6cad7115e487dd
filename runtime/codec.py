"""The codec that users hold: action chunks <-> token rows."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from .arrays import Floats, Reals, Rows, as_array, thread_count
from .checks import one_of, positive_number, show, whole_number
from .engine import arguments as calls
from .engine import budget
from .engine.backends import NumpyEngine, make_engine
from .engine.definition import FitSummary
from .engine.padding import as_batch, as_tensors
from .engine.transcoding import decode_rows, encode_chunks
from .errors import ActionCodec2Error
from .generation.calls import GenerationCalls
from .kernels import load_native
from .limits import MAX_HORIZON, MAX_VOCAB_SIZE
from .spaces.component import Motion
from .spaces.presets import print_action_spaces, resolve_space
from .spaces.space import ActionSpace, errors_in_tolerances
from .storage import load_artifact, pickling, publishing
from .storage.bundled import bundled_lexicon, over_lexicon
from .storage.sealing import check_digests, check_samples
from .storage.serialization import fingerprint_of, from_artifact

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from .fitting.evaluation import Evaluation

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
    """

    print_action_spaces = staticmethod(print_action_spaces)

    def __init__(
        self,
        action_space: ActionSpace | str,
        backend: str = "auto",
        *,
        codec_fps: float | None = None,
        gripper: str | None = None,
    ) -> None:
        self._space = resolve_space(action_space, gripper)
        self._codec_fps = None if codec_fps is None else positive_number("codec_fps", codec_fps)
        self._backend = backend
        load_native(backend)
        # Made on first use, so that a codec that is fitted at once never reads the bundled one.
        self._built: NumpyEngine | None = None

    @property
    def _engine(self) -> NumpyEngine:
        if self._built is None:
            definition = over_lexicon(self._space, bundled_lexicon(), self._codec_fps, True)
            engine = make_engine(definition, self._backend)
            self._built = self._built or engine
        return self._built

    @classmethod
    def _running(cls, engine: NumpyEngine, backend: str) -> ActionCodec2:
        codec = cls(engine.space, backend, codec_fps=engine.definition.codec_fps)
        codec._built = engine
        return codec

    @property
    def action_space(self) -> ActionSpace:
        return self._space

    @property
    def codec_fps(self) -> float | None:
        return self._codec_fps

    @property
    def backend(self) -> str:
        """The backend in use: "native" or "numpy"."""
        return "numpy" if load_native(self._backend) is None else "native"

    @property
    def vocab_size(self) -> int:
        """The number of ids that a row can hold. A small corpus may not fill the size asked for."""
        return self._engine.rows.format.vocab_size

    @property
    def pad_token_id(self) -> int:
        """The id that pads a batch. It is outside the vocabulary, so it never becomes motion."""
        return self.vocab_size

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of all that decides ids and decoded values."""
        return fingerprint_of(self._engine.definition)

    @property
    def fit_summary(self) -> FitSummary | None:
        """What `fit` saw, with the mean, p99 and longest row; None if it was not fitted."""
        return None if self._built is None else self._built.definition.fit

    def fit(
        self,
        episodes: Iterable[Any],
        fps: float | None = None,
        horizon: int | None = None,
        vocab_size: int = 2048,
        states: Iterable[Any] | None = None,
        *,
        stride: int | None = None,
        max_memory: int = 256 * 2**20,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> ActionCodec2:
        """Learn tables and a vocabulary, in place. If it fails, the codec stays as it was.

        Args:
            episodes: Arrays (T_i, D), read once. An offset space takes absolute episodes.
            horizon: The frames in a chunk; by default, one second's.
            states: Each frame's observed state. Without it, a window is anchored on the action
                before it.
            stride: The frames between training windows; by default, a tenth of the horizon.
            max_memory: Roughly the bytes that training may take. If the windows need more, it
                takes a uniform sample of them, chosen by `seed`.
        """
        # Imported here because the progress bar's library is slow to load.
        from .fitting.fitter import FitSettings, fit_definition

        rate = None if fps is None else positive_number("fps", fps)
        if horizon is None and rate is None:
            raise ActionCodec2Error("fit needs horizon=, the frames in a chunk, or fps=.")
        frames = max(1, round(rate or 0)) if horizon is None else horizon
        frames = whole_number("horizon", frames, 1, MAX_HORIZON)
        calls.read_clock(self._codec_fps, frames, rate)
        settings = FitSettings(
            rate,
            self._codec_fps,
            frames,
            max(1, frames // 10) if stride is None else whole_number("stride", stride, 1, 2**31),
            whole_number("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE),
            whole_number("max_memory, in bytes,", max_memory, 2**20, 2**62),
            whole_number("seed", seed, 0, 2**64),
            self._backend,
            thread_count(threads),
            progress,
        )
        definition = fit_definition(self._space, episodes, _states_of(episodes, states), settings)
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
        engine, width = self._engine, self._space.width
        if parse not in _PARSES:
            one_of("parse", parse, _PARSES)
        chunks = calls.read_actions(actions, width)
        start = calls.read_start(current_state, previous_first_order, len(chunks), width)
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
        complete: Any = True,
        previous_first_order: Any = None,
        fps: float | None = None,
        smooth: bool = False,
        dtype: Any = None,
        threads: int | None = None,
    ) -> Reals:
        """Actions (B, horizon, D). A row that is not valid raises, and never becomes motion.

        Args:
            rows: Lists of ids, a padded array with its `attention_mask`, or what calling the
                codec returned.
            complete: False, or a flag per row, for rows that were cut or forced to end. Only
                their final frames move, and the rest holds.
            smooth: Take out the staircase. The bound is then 1.5 tolerances.
            dtype: float32 (the default) or float64.
        """
        engine, frames = self._engine, calls.read_horizon(horizon)
        batch = calls.read_rows(rows, attention_mask, frames)
        return decode_rows(
            engine,
            batch,
            frames,
            calls.read_complete(complete, len(batch)),
            calls.read_start(current_state, previous_first_order, len(batch), self._space.width),
            fps,
            calls.read_dtype(engine.definition, dtype),
            smooth is not False and calls.read_flag("smooth", smooth),
            thread_count(threads),
        )[0]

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
        start = calls.read_start(current_state, previous_first_order, batch, width)
        counts = as_array("executed_steps", frames if executed_steps is None else executed_steps)
        if counts.shape not in ((), (batch,)):
            raise ActionCodec2Error(f"executed_steps must be one count, or {batch}.")
        done = [whole_number("executed_steps", n, 0, frames) for n in np.resize(counts, batch)]
        steps = np.zeros((batch, frames + 1, width))
        steps[:, 0] = 0.0 if start.velocity is None else start.velocity
        for part in self._space.components:
            if isinstance(part, Motion):
                steps[:, 1:, part._channels] = part._increments(part._to_trajectory(actions, start))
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
        chunks = calls.read_actions(actions, self._space.width)
        shared: dict[str, Any] = {"previous_first_order": previous_first_order, "fps": fps}
        rows = self.encode(chunks, current_state, parse="merge", **shared)
        dtype = self._engine.definition.dtype
        back = self.decode(
            rows, chunks.shape[1], current_state, smooth=smooth, dtype=dtype, **shared
        )
        start = calls.read_start(current_state, previous_first_order, *chunks.shape[::2])
        return errors_in_tolerances(self._space, chunks, back, start)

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
        from .fitting.evaluation import evaluate

        return evaluate(self._engine, episodes, _states_of(episodes, states), horizon, fps)

    def for_action_space(
        self, action_space: ActionSpace | str, *, gripper: str | None = None
    ) -> ActionCodec2:
        """A new codec for another action space, over this one's vocabulary."""
        space, definition = resolve_space(action_space, gripper), self._engine.definition
        if space != self._space:
            lexicon = definition.lexicons[0]
            definition = over_lexicon(space, lexicon, self._codec_fps, definition.fit is None)
        return self._running(make_engine(definition, self._backend), self._backend)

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
        return publishing.save(
            self, save_directory, evaluation, variant=variant, subfolder=subfolder, code=code
        )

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
            self,
            repo_id,
            evaluation,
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
        action_space: ActionSpace | str | None = None,
        gripper: str | None = None,
        fingerprint: str | None = None,
        **hub_options: Any,
    ) -> ActionCodec2:
        """Load a folder or a Hub repository as data; none of its code is run.

        Args:
            action_space: Use the saved vocabulary for this space, as `for_action_space` does.
            fingerprint: Refuse to return a codec with any other.
            hub_options: `variant`, `subfolder`, `revision`, `token`, `cache_dir`,
                `local_files_only`, `force_download` and `proxies`.
        """
        artifact = load_artifact(source, **hub_options)
        definition = from_artifact(artifact)
        check_digests(artifact, definition)
        codec = cls._running(make_engine(definition, backend), backend)
        check_samples(artifact, codec._engine)
        if action_space is not None or gripper is not None:
            codec = codec.for_action_space(action_space or codec.action_space, gripper=gripper)
        if fingerprint is not None and fingerprint != codec.fingerprint:
            raise ActionCodec2Error(
                f"This codec's fingerprint is {codec.fingerprint}, not {show(fingerprint)}, so its "
                "ids mean other motion. Load the revision that the policy was trained with."
            )
        return codec

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self)

    def __repr__(self) -> str:
        state = "fitted" if self.fit_summary else "not fitted"
        return f"<ActionCodec2: {self._space.width} columns, {state}, backend {self.backend}>"


def _states_of(episodes: Any, states: Any) -> Any:
    """A dataset that was loaded with its states brings them along."""
    return episodes if states is None and getattr(episodes, "has_states", False) else states
