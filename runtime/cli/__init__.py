"""The `actioncodec2` command.

Each verb is a module whose `add_parser(subparsers)` sets `run(options) -> dict`. The dispatcher
adds `--json` and `--progress` to every verb, prints the dict under `--json`, and exits with 1 if
it holds an "error". A verb may also set `trial(options)`, a run that writes nothing.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any, NoReturn

from ..checks import printable
from ..errors import ActionCodec2Error, ActionCodec2Warning, UnclearError
from . import decode, demo, encode, evaluate, family, fit, fit_adapter, inspect, serve
from .questions import answer, read_through

__all__ = ["main"]

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141
_EPILOG = """\
Start with `actioncodec2 fit DATA --out DIR`; `actioncodec2 COMMAND --help` lists the options.
The exit status is 0 on success, 1 for input that is refused, and 2 for a mistyped command."""


class _UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise _UsageError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="actioncodec2", description="An action tokenizer for robot learning.", epilog=_EPILOG
    )
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (fit, fit_adapter, evaluate, encode, decode, inspect, family, serve, demo):
        module.add_parser(verbs)
    for verb in verbs.choices.values():
        add = verb.add_argument_group("output", conflict_handler="resolve").add_argument
        add("--json", action="store_true", help="print one JSON object, and all else to stderr")
        add(
            "--progress",
            action=argparse.BooleanOptionalAction,
            help="draw progress bars (default: on a terminal)",
        )
        verb.set_defaults(
            progress=sys.stderr.isatty(), trial=verb.get_default("trial") or read_through
        )
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    options, rest = parser.parse_known_args(words)
    # Older Pythons leave over the ids that follow an option, as in `inspect CODEC --json 5 17`.
    if hasattr(options, "ids") and not any(word.startswith("--") for word in rest):
        options.ids += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def _complain(kind: str, message: object) -> None:
    lines = (printable(line) for line in str(message).split("\n"))
    print(f"actioncodec2: {kind}:", "\n  ".join(lines), file=sys.stderr)


def _result(words: Sequence[str]) -> dict[str, Any]:
    options = _parse(words)
    try:
        with redirect_stdout(sys.stderr) if options.json else nullcontext():
            return dict(options.run(options))
    except UnclearError as error:
        return answer(words, error, _parse)


def _run(words: Sequence[str]) -> tuple[dict[str, Any], int]:
    try:
        result = _result(words)
        return result, _FAILED if "error" in result else 0
    except _UsageError as error:
        return {"error": str(error)}, _MISUSED
    except BrokenPipeError:
        raise
    except (ActionCodec2Error, OSError) as error:
        return {"error": str(error)}, _FAILED
    except MemoryError:
        return {"error": "Out of memory. Lower --max-memory, or free some."}, _FAILED
    except KeyboardInterrupt:
        return {"error": "Interrupted."}, _INTERRUPTED


def main(argv: Sequence[str] | None = None) -> int:
    """Run one verb, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    warned: list[str] = []

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        # The data is read more than once, and would say the same each time.
        if str(message) not in warned:
            warned.append(str(message))
            _complain("warning", message)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ActionCodec2Warning)
            warnings.showwarning = show_warning
            result, status = _run(words)
        if status:
            _complain("error", result["error"])
        # Read from the words, since a command that does not parse has no options.
        if "--json" in words:
            print(json.dumps(result | {"warnings": warned}))
        sys.stdout.flush()
    except OSError as error:
        # Or Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        _complain("error", f"Cannot write to stdout ({error.strerror}). Send it somewhere else.")
        return _FAILED
    return status
