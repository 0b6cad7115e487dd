"""The codec behind FAST's interface, for hosts that pass normalised chunks."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Reals, Rows, as_reals, split_rows
from ..checks import check_fingerprint, one_of, positive_number, whole_number
from ..codec import ActionCodec2
from ..errors import ActionCodec2Error, warn
from ..generation.codec_methods import processor_for
from ..generation.ids import IdMap, read_id_map
from ..generation.penalties import Penalties
from ..generation.stream import ActionStream
from ..limits import MAX_COLUMNS
from ..remote import importable
from ..spaces.component import Start
from ..storage import publishing
from ..storage.artifact import Artifact
from ..storage.loading import load_adapter_artifact
from ..tokens.grammar import Grammar
from .fitting import HOST_STEPS, AdapterSettings, fitted_shape, read_corpus, warn_of_long_rows
from .inner_codec import PRIMITIVES, Adapted, Shape, read_shape, with_terminator
from .row_decoding import FramedSpec, cut_row, stated_shape, unpadded
from .row_grammar import FramedConstraint

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from ..generation.logits import ActionLogitsProcessor

_ON_CUT = ("raise", "hold")
# Five ids of a policy's can state a shape that takes a gigabyte to decode.
_MOST_UNASKED_VALUES = 1_000_000


class FastAdapter:
    """Turns normalised chunks of any width into rows of ids, and back.

    A row ends in a terminator id and, unless the adapter has only one shape, opens with its
    shape, since hosts check neither.

    It has none of FAST's inner attributes (`bpe_tokenizer`, `scale`, `min_token`) on purpose:
    a host that reads them runs FAST's inverse transform itself, and must fail.

    Args:
        tolerance: The bound on each decoded value, in the chunks' own units.
        primitives: "step", or "ramp" for smoother motion in shorter rows. `fit` uses ramps.
        time_horizon, action_dim: The shape that `decode` requires by default.
        on_cut: For a row with no terminator: "raise", or "hold" to warn and repeat its last final
            frame. Holding suits positions only: a repeated increment keeps moving. It is not saved.
    """

    def __init__(
        self,
        tolerance: float = 0.025,
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
        on_cut: str = "raise",
        backend: str = "auto",
        primitives: str = "step",
    ) -> None:
        one_of("primitives", primitives, PRIMITIVES)
        adapted = Adapted.bundled(positive_number("tolerance", tolerance), primitives, backend)
        self._set_up(adapted, read_shape(time_horizon, action_dim), on_cut)

    def _set_up(self, adapted: Adapted, shape: Shape, on_cut: str) -> None:
        self._adapted, self.openings, self._shape = adapted, adapted.openings, shape
        self._codecs: dict[int, ActionCodec2] = {}
        self._last_spec: tuple[tuple[int, int, str], FramedSpec] | None = None
        self.on_cut = on_cut

    @property
    def on_cut(self) -> str:
        """What `decode` does with a row that was cut. It can be set."""
        return self._on_cut

    @on_cut.setter
    def on_cut(self, value: str) -> None:
        self._on_cut = one_of("on_cut", value, _ON_CUT)

    @property
    def time_horizon(self) -> int | None:
        """The frames in a chunk, T, if they are known. It can be set."""
        return self._shape["time_horizon"]

    @time_horizon.setter
    def time_horizon(self, value: int | None) -> None:
        self._shape = read_shape(value, self.action_dim)

    @property
    def action_dim(self) -> int | None:
        """The columns of an action, D, if they are known. It can be set."""
        return self._shape["action_dim"]

    @action_dim.setter
    def action_dim(self, value: int | None) -> None:
        self._shape = read_shape(self.time_horizon, value)

    @property
    def state_dim(self) -> int | None:
        """The columns, S, of the state that rows count from; None if they need no state."""
        anchoring = self._adapted.anchoring
        return None if anchoring is None else anchoring.state_dim

    @property
    def tolerance(self) -> float:
        """The bound on each value's error, in the host's normalised units."""
        return float(self._adapted.codec.action_space.tolerances[0])

    @property
    def terminator_id(self) -> int:
        """The id that ends every row. It is the highest."""
        return self.openings.base

    @property
    def vocab_size(self) -> int:
        """The number of ids that a row can hold, the terminator included."""
        return self.terminator_id + 1

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of all that decides ids and values. No plain codec has the same."""
        return self._adapted.fingerprint

    def codec(self, width: int) -> ActionCodec2:
        """What codes a row's inner ids. It serves the library, and may change."""
        if width not in self._codecs:
            whole_number("The number of columns", width, 1, MAX_COLUMNS)
            self._codecs[width] = self._adapted.at_width(width)
        return self._codecs[width]

    def __call__(self, action_chunk: Any, *, state: Any = None) -> Rows:
        """A row for each chunk of (B, T, D), or a list of one row for (T, D).

        Args:
            state: The host's normalised state at the start of each chunk, (B, S) or (S,). It is
                read only if the adapter has a `state_dim`.
        """
        chunks = as_reals("action_chunk", action_chunk)
        if chunks.ndim not in (2, 3):
            raise ActionCodec2Error(
                f"action_chunk has shape {chunks.shape}; pass (frames, columns) or "
                "(batch, frames, columns)."
            )
        frames, width = chunks.shape[-2:]
        anchors = self._anchors(state, len(chunks) if chunks.ndim == 3 else 1)
        rows = self.codec(width).encode(chunks, anchors)
        opening, terminator = self.openings.of(frames, width), self.terminator_id
        return [[*opening, *row, terminator] for row in rows]

    def _anchors(self, state: Any, batch: int) -> Floats | None:
        anchoring = self._adapted.anchoring
        return None if anchoring is None else anchoring.anchors(state, batch)

    def _wanted(self, time_horizon: int | None, action_dim: int | None) -> Shape:
        return read_shape(
            self.time_horizon if time_horizon is None else time_horizon,
            self.action_dim if action_dim is None else action_dim,
        )

    def decode(
        self,
        tokens: Any,
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
        state: Any = None,
    ) -> Reals:
        """Chunks (B, T, D). A row that is bad, or codes another shape, raises.

        A side that neither the arguments nor the attributes give is that of the first row.
        `state` is as in encoding.
        """
        rows = split_rows(tokens)
        spec = self._spec(*self._filled_in(self._wanted(time_horizon, action_dim), rows[0]))
        start = Start(self._anchors(state, len(rows)))
        chunks, final, cut = spec.read(rows, start, spec.engine.definition.dtype)
        for index in cut:
            warn(
                f"{cut_row(index, spec.terminator)}. It decides {final[index]} of {spec.horizon} "
                "frames, and the rest repeat the last of them."
            )
        return chunks

    def _filled_in(self, wanted: Shape, first_row: Any) -> tuple[int, int]:
        frames, width = wanted["time_horizon"], wanted["action_dim"]
        if frames and width:
            return frames, width
        row, _ = unpadded(0, first_row, self.terminator_id, self._on_cut)
        own_frames, own_width = stated_shape(0, row, self.openings)
        if own_frames * own_width > _MOST_UNASKED_VALUES:
            raise ActionCodec2Error(
                f"Row 0 codes {own_frames} frames of {own_width} columns. To decode a chunk of "
                f"over {_MOST_UNASKED_VALUES:,} values, give both time_horizon and action_dim."
            )
        return frames or own_frames, width or own_width

    def spec(self, time_horizon: int | None = None, action_dim: int | None = None) -> FramedSpec:
        """What all generated rows of one shape share. It serves the library, and may change."""
        frames, width = self._wanted(time_horizon, action_dim).values()
        if frames is None or width is None:
            raise ActionCodec2Error(
                f"time_horizon is {frames} and action_dim is {width}; generating needs both. Pass "
                "them, or set the adapter's attributes."
            )
        return self._spec(frames, width)

    def _spec(self, frames: int, width: int) -> FramedSpec:
        """A host asks for one shape over and over, so the last is kept."""
        key, last = (frames, width, self._on_cut), self._last_spec
        if last is None or last[0] != key:
            framing: dict[str, Any] = {"anchoring": self._adapted.anchoring, "on_cut": self._on_cut}
            spec = FramedSpec(self.codec(width).engine, frames, openings=self.openings, **framing)
            last = self._last_spec = key, spec
        return last[1]

    def grammar(self, time_horizon: int | None = None, action_dim: int | None = None) -> Grammar:
        """The ids that may follow each prefix of a row of this shape, up to its terminator."""
        return self.spec(time_horizon, action_dim).grammar

    def stream(
        self,
        time_horizon: int | None = None,
        action_dim: int | None = None,
        *,
        state: Any = None,
        last_command: Any = None,
    ) -> ActionStream:
        """A decoder for one row, fed id by id. The terminator releases the last frames.

        Args:
            state: The host's normalised state, (S,), if the adapter has a `state_dim`.
            last_command: What `on_cut="hold"` holds if the row is cut before its first frame, (D,).
        """
        spec = self.spec(time_horizon, action_dim)
        return ActionStream(spec, spec.start(state, None, 1, last_command), spec.dtype(None))

    def logits_processor(
        self,
        prompt_length: int,
        eos_token_id: Any,
        token_offset: int = 0,
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
        id_map: IdMap | None = None,
        start_marker: Any = None,
        penalties: Penalties | None = None,
    ) -> ActionLogitsProcessor:
        """As `ActionCodec2.logits_processor`. It allows `eos_token_id` only after the terminator.

        Its `decode` takes the host's normalised state, and keeps to `on_cut`.
        """
        spec = self.spec(time_horizon, action_dim)
        ids = read_id_map(self, token_offset, id_map)
        constraint = FramedConstraint(spec, ids, eos_token_id, start_marker, penalties)
        return processor_for(constraint, prompt_length)

    def token_features(self, action_dim: int | None = None) -> NDArray[np.float32]:
        """What each id does, (vocab_size, frames, 2 * D + 2), as `ActionCodec2.token_features`.

        The terminator moves nothing, closes every frame and ends a track. An id that can also open
        a row has the features of its motion.
        """
        if (width := self._wanted(None, action_dim)["action_dim"]) is None:
            raise ActionCodec2Error("token_features needs action_dim; pass it, or set it.")
        return with_terminator(self.codec(width).token_features(), self.vocab_size)

    @classmethod
    def fit(
        cls,
        action_data: Iterable[Any],
        scale: float | None = None,
        vocab_size: int = 1024,
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
        tolerance: float | None = None,
        backend: str = "auto",
        primitives: str = "ramp",
        states: Any = None,
        max_decoding_steps: int | None = HOST_STEPS,
        **options: Any,
    ) -> FastAdapter:
        """A new adapter for chunks like these, each (T, D). It takes nothing from an instance.

        Args:
            scale: FAST's measure of precision, 10 unless `tolerance` is given instead. The
                tolerance is 0.4 / scale for ramps and 0.25 / scale for steps, which at 10 gives
                about FAST's mean error.
            vocab_size: All the ids, the terminator included. A small corpus may not fill it.
            primitives: "ramp", or "step" for longer rows of less smooth motion. With ramps or a
                state, chunks of one length give an adapter that codes only that length.
            states: The host's normalised state at the start of each chunk, (N, S). Rows then count
                from it, in the columns that it predicts, so encoding and decoding need `state`.
            max_decoding_steps: It warns of rows that a host with this limit could not generate.
            options: `max_memory`, `seed`, `threads` and `progress`, as in `ActionCodec2.fit`.
        """
        settings = AdapterSettings.read(scale, tolerance, vocab_size, primitives, backend, options)
        if max_decoding_steps is not None:
            whole_number("max_decoding_steps", max_decoding_steps, 1, 2**31)
        chunks = read_corpus(action_data)
        shape = fitted_shape(chunks, read_shape(time_horizon, action_dim))
        adapted = settings.fit(chunks, states)
        if max_decoding_steps is not None:
            warn_of_long_rows(adapted, max_decoding_steps)
        return _assembled(cls, adapted, shape, "raise")

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        *,
        variant: str | None = None,
        subfolder: str | None = None,
    ) -> list[str]:
        """Write a folder that `from_pretrained` and `AutoProcessor` load as this adapter."""
        artifact_for = partial(self._adapted.to_artifact, self._shape)
        return publishing.save(artifact_for, save_directory, variant=variant, subfolder=subfolder)

    def push_to_hub(self, repo_id: str, **options: Any) -> CommitInfo:
        """Save into a Hub repository as one commit, with `ActionCodec2.push_to_hub`'s options."""
        return publishing.push(partial(self._adapted.to_artifact, self._shape), repo_id, **options)

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        fingerprint: str | None = None,
        on_cut: str = "raise",
        backend: str = "auto",
        **hub_options: Any,
    ) -> FastAdapter:
        """Load a saved adapter as data, as `ActionCodec2.from_pretrained` loads a codec."""
        artifact = load_adapter_artifact(source, **hub_options)
        adapter = adapter_in(artifact, backend, on_cut, cls)
        check_fingerprint(adapter, fingerprint)
        return adapter

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((_assembled, (type(self), self._adapted, self._shape, self.on_cut)))

    def __repr__(self) -> str:
        state = "not fitted" if self._adapted.any_width else "fitted"
        return f"<FastAdapter: tolerance {self.tolerance:g}, {self.vocab_size} ids, {state}>"


def adapter_in(
    artifact: Artifact,
    backend: str = "auto",
    on_cut: str = "raise",
    kind: type[FastAdapter] = FastAdapter,
) -> FastAdapter:
    """The adapter that this untrusted data describes."""
    return _assembled(kind, *Adapted.from_artifact(artifact, backend), on_cut)


def _assembled(kind: type[FastAdapter], adapted: Adapted, shape: Shape, on_cut: str) -> FastAdapter:
    adapter = kind.__new__(kind)
    adapter._set_up(adapted, shape, on_cut)  # noqa: SLF001
    return adapter
