"""Holding an action space's column names against a dataset's."""

from __future__ import annotations

from collections.abc import Sequence

from ..checks import show
from ..errors import ActionCodec2Error, warn
from ..spaces.space import ActionSpace


def check_names(space: ActionSpace, names: Sequence[str] | None, whose: str) -> None:
    """The same names in another order are refused. Others may be mere renaming, so they warn."""
    if not space.names or not names or len(names) != space.width:
        return
    ours, theirs = ([name.casefold() for name in each] for each in (space.names, names))
    odd = [at for at in range(space.width) if ours[at] != theirs[at]]
    if not odd:
        return
    example = f"column {odd[0]} is {show(names[odd[0]])}, not {show(space.names[odd[0]])}"
    if sorted(ours) == sorted(theirs):
        raise ActionCodec2Error(
            f"The data has the {whose}'s columns in another order: {example}. Reorder them (with "
            "--column, if they are separate fields), or fit a codec in the data's order."
        )
    warn(
        f"The data and the {whose} name {len(odd)} of {space.width} columns differently: "
        f"{example}. Columns are matched by place, so check that they mean the same."
    )
