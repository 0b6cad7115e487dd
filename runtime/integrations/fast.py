"""The codec behind FAST's interface, for hosts that pass normalised chunks and no state."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..arrays import Reals, Rows, as_reals, as_row, split_rows
from ..checks import one_of, positive_number, show, whole_number
from ..codec import ActionCodec2
from ..core.pickling import importable
from ..errors import ActionCodec2Error, warn
from ..limits import MAX_COLUMNS, MAX_VOCAB_SIZE
from ..storage import place_artifact
from ..storage.loading import load_adapter_artifact
from .adapted import SHAPE_LIMITS, Adapted, Shape, normalised_space

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

_ON_CUT = ("raise", "hold")


class _Size:
    """One side of a chunk. A row does not say it, so `decode` assumes it only if it is sure."""

    def __init__(self, name: str, stated: int | None) -> None:
        self._name = name
        self.stated = None if stated is None else self._checked(stated)
        self.seen = set() if self.stated is None else {self.stated}

    def _checked(self, value: object) -> int:
        return whole_number(self._name, value, 1, SHAPE_LIMITS[self._name])

    def resolve(self, given: int | None) -> int:
        if given is not None:
            return self._checked(given)
        if len(self.seen) != 1:
            doubt = f"could be any of {show(sorted(self.seen))}" if self.seen else "is missing"
            raise ActionCodec2Error(
                f"{self._name} {doubt}, and a row does not say it. Pass {self._name}= to decode, "
                "or assign the attribute."
            )
        return next(iter(self.seen))


class FastAdapter:
    """Turns normalised chunks of any width into rows that end in a terminator id, and back.

    It has none of FAST's inner attributes (`bpe_tokenizer`, `scale`, `min_token`) on purpose:
    a host that reads them runs FAST's inverse transform itself, and must fail.

    Args:
        tolerance: The bound on each decoded value, in the chunks' own units.
        time_horizon, action_dim: The shape that `decode` returns by default.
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
    ) -> None:
        adapted = Adapted.bundled(positive_number("tolerance", tolerance), backend)
        self._set_up(adapted, {"time_horizon": time_horizon, "action_dim": action_dim}, on_cut)

    def _set_up(self, adapted: Adapted, shape: Shape, on_cut: str) -> None:
        self._adapted = adapted
        self._codecs: dict[int, ActionCodec2] = {}
        self.time_horizon, self.action_dim = shape["time_horizon"], shape["action_dim"]
        self.on_cut = one_of("on_cut", on_cut, _ON_CUT)

    @property
    def time_horizon(self) -> int | None:
        return self._frames.stated

    @time_horizon.setter
    def time_horizon(self, value: int | None) -> None:
        self._frames = _Size("time_horizon", value)

    @property
    def action_dim(self) -> int | None:
        return self._columns.stated

    @action_dim.setter
    def action_dim(self, value: int | None) -> None:
        self._columns = _Size("action_dim", value)

    @property
    def _shape(self) -> Shape:
        """A side that is in doubt is left out, or a copy would take the stated one for granted."""
        return {
            "time_horizon": self.time_horizon if len(self._frames.seen) < 2 else None,
            "action_dim": self.action_dim if len(self._columns.seen) < 2 else None,
        }

    @property
    def tolerance(self) -> float:
        return float(self._adapted.codec.action_space.tolerances[0])

    @property
    def terminator_id(self) -> int:
        """The id that ends every row. It is the highest."""
        return self._adapted.codec.vocab_size

    @property
    def vocab_size(self) -> int:
        """The number of ids that a row can hold, the terminator included."""
        return self.terminator_id + 1

    @property
    def fingerprint(self) -> str:
        """A SHA-256 digest of all that decides ids and values. No plain codec has the same."""
        return self._adapted.fingerprint

    def _codec(self, width: int) -> ActionCodec2:
        if width not in self._codecs:
            whole_number("The number of columns", width, 1, MAX_COLUMNS)
            self._codecs[width] = self._adapted.at_width(width)
        return self._codecs[width]

    def __call__(self, action_chunk: Any) -> Rows:
        """A row for each chunk of (B, T, D), or a list of one row for (T, D)."""
        chunks = as_reals("action_chunk", action_chunk)
        if chunks.ndim not in (2, 3):
            raise ActionCodec2Error(
                f"action_chunk has shape {chunks.shape}; pass (frames, columns) or "
                "(batch, frames, columns)."
            )
        frames, width = chunks.shape[-2:]
        rows, terminator = self._codec(width).encode(chunks), self.terminator_id
        self._frames.seen.add(frames)
        self._columns.seen.add(width)
        return [[*row, terminator] for row in rows]

    def decode(
        self, tokens: Any, *, time_horizon: int | None = None, action_dim: int | None = None
    ) -> Reals:
        """Chunks (B, T, D). What follows a terminator is padding. A bad row raises."""
        frames = self._frames.resolve(time_horizon)
        codec, terminator = self._codec(self._columns.resolve(action_dim)), self.terminator_id
        rows, whole = [], []
        for index, given in enumerate(split_rows(tokens)):
            if given is None:
                raise ActionCodec2Error(
                    f"Row {index} is None: the policy gave no action ids. No motion is safe to "
                    "make up, so stop the robot or generate again."
                )
            row = given if type(given) is list else as_row(f"Row {index}", given)
            whole.append(terminator in row)
            rows.append(row[: row.index(terminator)] if whole[-1] else row)
            if not whole[-1]:
                self._check_cut(codec, index, row, frames)
        dtype = codec._engine.definition.dtype
        return codec.decode(rows, frames, complete=all(whole) or whole, dtype=dtype)

    def _check_cut(self, codec: ActionCodec2, index: int, row: list[int], frames: int) -> None:
        cut = f"Row {index} has no terminator (id {self.terminator_id}), so it was cut"
        if one_of("on_cut", self.on_cut, _ON_CUT) == "raise":
            raise ActionCodec2Error(
                f"{cut} after {len(row)} ids. Allow longer rows and generate again; or, if the "
                'actions are positions, set on_cut="hold".'
            )
        try:
            final = len(codec.decode_prefix(row, frames, dtype="float64"))
        except ActionCodec2Error as error:
            raise ActionCodec2Error(f"{cut}, and is not valid. {error}") from None
        if not final:
            raise ActionCodec2Error(
                f"{cut}, before its first frame. There is no position to hold, so stop the robot "
                "or generate again."
            )
        warn(f"{cut}. It decides {final} of {frames} frames, and the rest repeat the last of them.")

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
        **options: Any,
    ) -> FastAdapter:
        """A new adapter for chunks like these, each (T, D). It takes nothing from an instance.

        Args:
            scale: FAST's measure of precision, 10 unless `tolerance` is given instead. The
                tolerance is 0.25 / scale, which at 10 gives about FAST's mean error.
            vocab_size: All the ids, the terminator included. A small corpus may not fill it.
            options: `max_memory`, `seed`, `threads` and `progress`, as in `ActionCodec2.fit`.
        """
        if tolerance is None:
            tolerance = 0.25 / positive_number("scale", 10 if scale is None else scale)
        elif scale is not None:
            raise ActionCodec2Error("Pass scale or tolerance, not both; tolerance = 0.25 / scale.")
        size = whole_number("vocab_size", vocab_size, 2, MAX_VOCAB_SIZE)
        chunks = _read_corpus(action_data)
        lengths, width = {len(chunk) for chunk in chunks}, chunks[0].shape[1]
        if time_horizon is None and len(lengths) == 1:
            time_horizon = len(chunks[0])
        if _Size("action_dim", action_dim).stated not in (None, width):
            raise ActionCodec2Error(f"action_dim is {action_dim}; the chunks have {width} columns.")
        shape = {"time_horizon": _Size("time_horizon", time_horizon).stated, "action_dim": width}
        space = normalised_space(width, positive_number("tolerance", tolerance))
        codec = ActionCodec2(space, backend)
        # No chunk is longer than the horizon, so each is one training window.
        codec.fit(chunks, horizon=max(lengths), vocab_size=size - 1, states=None, **options)
        return _assembled(cls, Adapted.fitted(codec), shape, "raise")

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        *,
        variant: str | None = None,
        subfolder: str | None = None,
    ) -> list[str]:
        """Write a folder that `from_pretrained` and `AutoProcessor` load as this adapter."""
        artifact = self._adapted.to_artifact(self._shape, "path/to/this/folder")
        return place_artifact(artifact, save_directory, variant=variant, subfolder=subfolder)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        variant: str | None = None,
        subfolder: str | None = None,
        private: bool | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        create_pr: bool = False,
    ) -> CommitInfo:
        """Save into a Hub repository as one commit, as `ActionCodec2.push_to_hub` does."""
        # Imported here because the Hub's client is slow to load.
        from ..storage.pushing import push_artifact

        return push_artifact(
            partial(self._adapted.to_artifact, self._shape, subfolder=subfolder, variant=variant),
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
        fingerprint: str | None = None,
        on_cut: str = "raise",
        backend: str = "auto",
        **hub_options: Any,
    ) -> FastAdapter:
        """Load a saved adapter as data, as `ActionCodec2.from_pretrained` loads a codec."""
        artifact = load_adapter_artifact(source, **hub_options)
        adapter = _assembled(cls, *Adapted.from_artifact(artifact, backend), on_cut)
        check_fingerprint(adapter, fingerprint)
        return adapter

    def __reduce__(self) -> tuple[Any, ...]:
        return importable((_assembled, (type(self), self._adapted, self._shape, self.on_cut)))

    def __repr__(self) -> str:
        state = "not fitted" if self._adapted.any_width else "fitted"
        return f"<FastAdapter: tolerance {self.tolerance:g}, {self.vocab_size} ids, {state}>"


def check_fingerprint(adapter: FastAdapter, fingerprint: str | None) -> None:
    if fingerprint is not None and fingerprint != adapter.fingerprint:
        raise ActionCodec2Error(
            f"This adapter's fingerprint is {adapter.fingerprint}, not {show(fingerprint)}, so its "
            "ids mean other motion. Load the one that the policy was trained with."
        )


def _assembled(kind: type[FastAdapter], adapted: Adapted, shape: Shape, on_cut: str) -> FastAdapter:
    adapter = kind.__new__(kind)
    adapter._set_up(adapted, shape, on_cut)
    return adapter


def _read_corpus(action_data: Any) -> list[Reals]:
    given = action_data if isinstance(action_data, Iterable) else ()
    chunks = [as_reals(f"Chunk {index}", chunk) for index, chunk in enumerate(given)]
    if not chunks:
        raise ActionCodec2Error(f"action_data is {show(action_data)}; pass at least one chunk.")
    for index, chunk in enumerate(chunks):
        if chunk.ndim != 2 or not chunk.size or chunk.shape[1] != chunks[0].shape[1]:
            raise ActionCodec2Error(
                f"Chunk {index} has shape {chunk.shape}; action_data must hold chunks "
                "(frames, columns) that all have the same columns."
            )
    return chunks
