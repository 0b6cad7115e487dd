"""Picks the kind of fixture, and refuses to overwrite one."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import codecs, unfitted


def write_policy(folder: Path) -> None:
    from . import policy  # Only this kind needs torch and transformers.

    policy.write(folder)


WRITERS: dict[str, Callable[[Path], None]] = {
    **{name: partial(codecs.write_codec, space=space) for name, space in codecs.SPACES.items()},
    "states": codecs.write_states,
    "family": codecs.write_family,
    "adapters": partial(codecs.write_adapters, primitives="step"),
    "ramp_adapters": partial(codecs.write_adapters, primitives="ramp"),
    "unfitted": unfitted.write,
    "policy": write_policy,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.build_fixture")
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists, and a fixture never changes; name a new folder.")
    WRITERS[options.kind](options.folder)


if __name__ == "__main__":
    main()
