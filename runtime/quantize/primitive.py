"""What every kind of primitive can do. CONTRIBUTING.md says how to add a kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays import Flags, Floats, Integers, Reals
from ..spaces.component import Component, Start
from .tables import Channel, PrimitiveTable

Part = TypeVar("Part", bound=Component)
# One kernel's channels, by column, and its numbers, by name.
KernelSpec = tuple[Sequence[int], dict[str, Any]]


class Seen(NamedTuple):
    """What a fit saw.

    Attributes:
        low, high: (2, D). Row 0 is the actions' range, and row 1 the states'.
        slowdown: The data's frames for each of the codec's, and at least 1.
        top_speed: (D,), the longest physical move in one of the data's frames.
    """

    low: Floats
    high: Floats
    horizon: int
    slowdown: float
    top_speed: Floats


class Size(NamedTuple):
    """What one channel's table needs.

    Attributes:
        margin: The part of the tolerance that is kept for rounding, in the table's units.
        reach: For an evenly spaced table, the most steps in one cell; else None.
    """

    margin: float = 0.0
    reach: int | None = None


class Primitive(ABC, Generic[Part]):
    """Turns one component's trajectories into entries of its tables, and back, in NumPy.

    The class methods come first: they size the tables. An instance then has the tables. `steps`
    is (B, T, channels), and holds each frame's table entry.
    """

    # The name under which kinds.hpp knows the same algorithm.
    kernel: ClassVar[str]
    # Whether a cell lasts until another replaces it. Otherwise a frame with no atom has zero.
    is_absolute: ClassVar[bool] = False
    # The largest base in which its steps are written as digits.
    largest_base: ClassVar[int] = 11

    @classmethod
    def size(cls, part: Part, column: int, seen: Seen | None, dtype: str) -> Size:
        """What a channel needs for the data `seen`, or for any usual data if that is None."""
        return Size()

    @classmethod
    def useful_reach(cls, part: Part, column: int, jump: float) -> int:
        """The steps that a move of physical size `jump` takes, as far as the options allow one.

        It is 0 where `size` already reaches every move.
        """
        return 0

    @classmethod
    @abstractmethod
    def least_bins(cls, part: Part, column: int) -> int:
        """The cells that a channel's first slot must have."""

    @classmethod
    @abstractmethod
    def table(
        cls, part: Part, column: int, radices: Sequence[int], margin: float
    ) -> PrimitiveTable:
        """A channel's table, for slots of these radices."""

    @classmethod
    def saved_margin(cls, part: Part, column: int, saved: Floats) -> float:
        """The margin in a file's array, which nobody vouches for."""
        return 0.0

    def __init__(self, part: Part, channels: Mapping[int, Channel], dtype: str) -> None:
        self.part, self.dtype = part, dtype
        self.tables = [channels[column].table for column in part.channels]

    def check(self, actions: Reals, start: Start) -> None:
        """Refuse values that no rate makes codable, such as those outside the limits."""

    @abstractmethod
    def encode(self, actions: Reals, start: Start) -> Floats:
        """The steps for whole actions (B, T, D). A miss of the tolerance raises `ChunkError`."""

    @abstractmethod
    def follow(self, steps: Floats, start: Start) -> Iterator[Floats]:
        """The component's trajectory, a frame (B, ...) at a time.

        A stream fills `steps` in as it goes, and asks for a frame only once that is final.
        """

    def decode(self, steps: Floats, start: Start) -> Floats:
        """The whole trajectory, (B, T, ...)."""
        return np.stack(list(self.follow(steps, start)), axis=1)

    def final_frames(self, steps: Floats, closed: Integers) -> Integers:
        """How many frames no later token can change, given how many are `closed`, (B,)."""
        return closed

    def hold(self, path: Floats, final: Integers, start: Start) -> Floats:
        """The trajectory, standing still from frame `final` (B,) on."""
        before = self.part.confined(np.tile(self.part.zero, (len(final), 1, 1)), start)
        times = np.arange(1, path.shape[1] + 1)
        # A velocity stands still at zero, which is where its trajectory starts.
        rest = 0 if self.part.mode == "velocity" else final[:, None]
        times = np.where(times > final[:, None], rest, times)
        return np.take_along_axis(np.concatenate([before, path], axis=1), times[..., None], axis=1)

    def lasting(self, horizon: int) -> Flags:
        """For each frame, whether its cell bears on all the rest of the chunk, (T,)."""
        return np.ones(horizon, bool)

    def speed_limits(self) -> Iterator[tuple[tuple[int, ...], float, float]]:
        """What the grammar enforces: some channels, and their longest first and later step."""
        return iter(())

    @abstractmethod
    def kernel_specs(self) -> Iterator[KernelSpec]:
        """What the kernels need to do the same."""

    @abstractmethod
    def describe(self, column: int, entry: float) -> tuple[str, float]:
        """What a frame's table entry does: a word for its kind, and its physical size."""
