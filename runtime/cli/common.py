"""What the verbs share: their common options, and how they speak."""

from __future__ import annotations

import argparse
import re
import shlex
import sys
from typing import Any

from ..checks import positive_number, printable
from ..codec import ActionCodec2
from ..data.episode import EpisodeSource
from ..data.loading import load_episodes
from ..data.text import some
from ..jobs.agreement import agreed_timing, as_fitted
from ..proposal.tolerances import Tolerance
from ..spaces.space import ActionSpace
from ..windows.anchors import uses_anchor

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def byte_size(text: str) -> int:
    """An argparse type. "2GB" counts in thousands, "2GiB" in 1,024s, and a bare number in bytes."""
    found = _SIZE.fullmatch(text.strip()[:40])
    if found is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; write it as 500MB or 2GB")
    number, prefix, binary = found.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def positive(text: str) -> float:
    """An argparse type: a finite number above zero."""
    try:
        return positive_number("The value", float(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number") from None


def parse_tolerance(text: str) -> Tolerance:
    """An argparse type."""
    try:
        if not text.strip().endswith("%"):
            return Tolerance(values=tuple(map(positive, text.split(","))))
        if (percent := positive(text.strip()[:-1])) < 100:
            return Tolerance(percent / 100)
    except argparse.ArgumentTypeError:
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a positive value (0.005), a list with one for each column "
        "(0.005,0.005,0.02) or a percentage under 100 (1%); decimals take a point"
    )


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Sets `data`, `column`, `state_column`, `fps` and `revision`."""
    parser.add_argument("data", metavar="DATA", help="a dataset's folder, file or Hub id")
    group = parser.add_argument_group("reading the data")
    add = group.add_argument
    add(
        "--column",
        metavar="NAME",
        action="extend",
        nargs="+",
        help="the field that holds the action; several are joined side by side",
    )
    state = group.add_mutually_exclusive_group()
    state.add_argument(
        "--state-column",
        metavar="NAME",
        help="the field that holds the observed state, on which chunks are anchored (default: one "
        "that matches the action, unless the codec was fitted without it)",
    )
    state.add_argument(
        "--no-state",
        dest="state_column",
        action="store_const",
        const=False,
        help="anchor each chunk on the action before it, even if the data has an observed state",
    )
    add("--fps", type=positive, help="frames per second, if the data does not say")
    add("--revision", help="the branch, tag or commit of a dataset on the Hub")


def open_data(options: argparse.Namespace) -> EpisodeSource:
    """The dataset. Its `.fps` is its own; `options.fps` is the user's, and comes first."""
    return load_episodes(
        options.data, options.column, state_column=options.state_column, revision=options.revision
    )


def try_codec_on_data(options: argparse.Namespace) -> None:
    """The trial of a verb that uses a codec: all of the data can be read, and suits it."""
    codec = open_codec(options)
    source = as_fitted(codec, open_data(options))
    agreed_timing(codec, source, options.horizon, options.fps)
    for _ in source:
        pass


def data_words(options: argparse.Namespace) -> list[str]:
    """The arguments that name the same data again, for a command to print."""
    words = [as_operand(options.data), *(f"--column={name}" for name in options.column or ())]
    state = ["--no-state"] if options.state_column is False else flag_words(options, "state_column")
    return words + state + flag_words(options, "fps", "revision")


def anchor_text(source: EpisodeSource, space: ActionSpace) -> str:
    """What the chunks of `source` start from, and how to choose otherwise."""
    if not uses_anchor(space):
        return "none: neither the observed state nor the previous action is needed"
    if source.has_states:
        text = f"the observed state ({some(source.state_columns)}) at each chunk's first frame"
        return text + "; --no-state takes the previous action instead" * source.is_state_found
    for field, reason in source.unmatched_states.items():
        return (
            f"the previous action, and not {some(field.split(','))}: {reason}. To anchor on it "
            f"anyway, add --state-column {shlex.quote(field)}"
        )
    field = shlex.quote(next(iter(source.state_candidates), "NAME"))
    return f"the previous action; to anchor on the observed state, add --state-column {field}"


def flag_words(options: argparse.Namespace, *names: str) -> list[str]:
    """Those of the named options that have a value, as they would be typed."""
    given = ((name.replace("_", "-"), getattr(options, name)) for name in names)
    return [f"--{flag}={value}" for flag, value in given if value is not None]


def add_codec_arguments(parser: argparse.ArgumentParser) -> None:
    """Sets `codec`, `codec_revision`, `subfolder`, `variant`, `robot` and `backend`."""
    parser.add_argument("codec", metavar="CODEC", help="a codec's folder or Hub id")
    add = parser.add_argument_group("loading the codec").add_argument
    add("--codec-revision", metavar="REVISION", help="the branch, tag or commit on the Hub")
    add("--subfolder", help="the codec's folder within CODEC")
    add("--variant", help="the name under which the codec was saved beside others")
    add("--robot", metavar="NAME", help="the member to take, if CODEC holds a family")
    add_backend_argument(add)


def add_backend_argument(add: Any) -> None:
    add(
        "--backend",
        choices=("auto", "native", "numpy"),
        default="auto",
        help="all give the same ids (default: the C++ kernels, if they can be built)",
    )


def open_codec(options: argparse.Namespace) -> ActionCodec2:
    place = {
        "revision": options.codec_revision,
        "subfolder": options.subfolder,
        "variant": options.variant,
        "robot": options.robot,
    }
    return ActionCodec2.from_pretrained(options.codec, backend=options.backend, **place)


def say(*texts: str) -> None:
    """Print each text on a line of its own. Under --json, stdout is by now stderr."""
    encoding = sys.stdout.encoding or "utf-8"
    lines = "\n".join(printable(line) for text in texts for line in text.split("\n"))
    print(lines.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(**facts: str) -> None:
    """Print each fact on one line, after its topic."""
    say(*(f"{topic:<10}{printable(text)}" for topic, text in facts.items()))


def as_operand(path: object) -> str:
    """A path that no command takes for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def command(*words: object) -> str:
    """An `actioncodec2` command that can be pasted into a POSIX shell."""
    return shlex.join(["actioncodec2", *map(str, words)])
