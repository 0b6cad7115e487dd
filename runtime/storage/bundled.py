"""Definitions for a space that no data was seen for: over the bundled vocabulary, or another's."""

from __future__ import annotations

from functools import cache

from ..engine.definition import Definition, Lexicon, TrackPlan
from ..errors import ActionCodec2Error, warn
from ..fitting.planning import make_tables, plan_groups, seat_in, shared_lexicon
from ..fitting.sizing import unfitted_sizes
from ..limits import MAX_VOCAB_SIZE
from ..spaces.space import ActionSpace
from . import bundled_folder, load_artifact
from .sealing import check_digests
from .serialization import from_artifact


@cache
def bundled_lexicon() -> Lexicon:
    artifact = load_artifact(bundled_folder())
    definition = from_artifact(artifact)
    check_digests(artifact, definition)
    return definition.lexicons[0]


def over_lexicon(
    space: ActionSpace, lexicon: Lexicon, codec_fps: float | None, or_atoms: bool
) -> Definition:
    """With `or_atoms`, a space whose tables do not fit the lexicon gets one of atoms alone."""
    sizes = unfitted_sizes(space)
    plan = seat_in(space, lexicon)
    if plan is None:
        if not or_atoms:
            raise ActionCodec2Error(
                "This vocabulary has no slots for that action space's rotations, levels or custom "
                "primitives. Use ActionCodec2(space), and fit it if you can."
            )
        warn("The bundled vocabulary has no room for these tables, so rows are long; call fit().")
        groups, base = plan_groups(space, sizes.reach, MAX_VOCAB_SIZE)
        atoms = shared_lexicon(space, groups, sizes.reach, base)
        plan = atoms, tuple(TrackPlan(0, group) for group in groups)
    lexicons, tracks = (plan[0],), plan[1]
    tables = make_tables(space, lexicons, tracks, sizes.margins)
    return Definition(space, lexicons, tracks, tables, sizes.dtype, codec_fps)
