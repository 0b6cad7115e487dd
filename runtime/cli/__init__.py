"""The `actioncodec2` command. Each verb is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ..errors import ActionCodec2Error
from . import demo

__all__ = ["main"]

_VERBS = {"demo": demo}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one verb, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="actioncodec2", description="An action tokenizer for robot learning."
    )
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _VERBS.items():
        verb = verbs.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(verb)
        verb.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except ActionCodec2Error as error:
        print("actioncodec2: error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
