"""What the kit asks of the codec that it is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..checks import show
from ..errors import ActionCodec2Error


def require_ids(codec: Any) -> None:
    """A codec or a family. Remote code has classes of its own, so they are known by a method."""
    if not hasattr(codec, "token_features"):
        raise ActionCodec2Error(f"codec is {show(codec)}; pass an ActionCodec2.")


def require_one_robot(codec: Any, job: str) -> None:
    """A codec, and no family."""
    require_ids(codec)
    if isinstance(codec, Mapping):
        raise ActionCodec2Error(
            f"{job} is for one robot. Pass a member of the family, such as "
            f"family[{next(iter(codec))!r}]."
        )
