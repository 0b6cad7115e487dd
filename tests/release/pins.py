"""Reads the fixtures that hold each release's promises.

If a test in this folder fails, mend the library: a fixture never changes. Pin a new release with
`python -m scripts.pin_release tests/fixtures/release_N`.
"""

import json
from pathlib import Path

import pytest

RELEASES = sorted((Path(__file__).parent.parent / "fixtures").glob("release_*"))


def pins(release, part):
    return json.loads((release / f"{part}.json").read_text())


def cases(part):
    """(release, name, pinned) for each entry of every release's `part`."""
    return [
        pytest.param(release, name, pinned, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, pinned in pins(release, part).items()
    ]
