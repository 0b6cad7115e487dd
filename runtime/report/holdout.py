"""Which fifth of a dataset `fit` leaves out, for `eval` to measure on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ..data.episode import Episode

ONE_IN = 5


class Piece(NamedTuple):
    """An episode, or the side of it that lies in one part."""

    number: int
    first_frame: int
    is_held_out: bool
    episode: Episode


def is_held_out(number: int) -> bool:
    """For an episode of a dataset that has five or more."""
    return number % ONE_IN == ONE_IN - 1


def frames_before_stretch(source: Iterable[Episode]) -> int | None:
    """Where the held-out stretch of time begins; None if there are episodes enough to spare."""
    lengths = [len(episode.actions) for episode in islice(source, ONE_IN)]
    # One stretch, as a fifth of each short episode might not hold a whole chunk.
    return None if len(lengths) == ONE_IN else sum(lengths) - sum(lengths) // ONE_IN


def split(number: int, episode: Episode, frames_before: int, stretch: int | None) -> list[Piece]:
    """One episode's pieces. `stretch` is what `frames_before_stretch` returned."""
    if stretch is None:
        return [Piece(number, 0, is_held_out(number), episode)]
    left = stretch - frames_before
    if not 0 < left < len(episode.actions):
        return [Piece(number, 0, left <= 0, episode)]
    return [
        Piece(number, 0, False, cut(episode, slice(left))),
        Piece(number, left, True, cut(episode, slice(left, None))),
    ]


def pieces(source: Iterable[Episode]) -> Iterator[Piece]:
    """Every frame of `source` once, in order."""
    stretch, frames = frames_before_stretch(source), 0
    for number, episode in enumerate(source):
        yield from split(number, episode, frames, stretch)
        frames += len(episode.actions)


def cut(episode: Episode, frames: slice) -> Episode:
    """Those frames of the actions and of any states."""
    states = None if episode.states is None else episode.states[frames]
    return replace(episode, actions=episode.actions[frames], states=states)


def training_part(source: Iterable[Episode]) -> Iterator[Episode]:
    """All that is not held out."""
    return (piece.episode for piece in pieces(source) if not piece.is_held_out)


def describe_holdout(source: Iterable[Episode]) -> str:
    """A noun phrase for the part that is held out."""
    if frames_before_stretch(source) is None:
        return "every fifth episode"
    return "a stretch of time (the last fifth of the frames, as there are under five episodes)"
