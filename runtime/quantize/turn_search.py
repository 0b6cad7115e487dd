"""Looking ahead for turns that stay at `max_action`, in NumPy. turn_search.hpp does the same.

An axis that is held at the bound cannot make up a lag, so the nearest cell in one frame can leave
none within the tolerance in a later one. This search keeps many paths alive. Saved codecs depend
on every number and tie in this file.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..arrays import Floats
from ..spaces import so3

# Paths whose errors round to the same point of a grid, of this many steps to the radius, have
# nearly the same future, so only the cheapest goes on.
_STEPS_TO_RADIUS = 6
# The cost of a squared error of one radius.
_UNIT = 256


def searched_turns(
    target: Floats, corners_of: Callable[[Floats], Floats], side: str, radius: float
) -> Floats:
    """The cheapest turns that keep within `radius` of the orientations `target` (T, 4).

    Args:
        corners_of: For requests (N, 3), the turns to try, (N, 8, 3).

    Returns:
        (frames, 3), which stops before the first frame that no path reaches. Ties go to the
        earlier path, and then to the earlier corner.
    """
    reached, costs, history = so3.IDENTITY[None], np.zeros(1, np.int64), []
    for wanted in target:
        turns = corners_of(so3.log(so3.between(reached, wanted, side)))
        after = so3.compose(reached[:, None], so3.exp(turns), side)
        errors = so3.log(so3.between(after, wanted, side)) / radius
        squares = so3.dot(errors, errors)
        path, corner = np.nonzero(squares <= 1)
        if not len(path):
            break
        totals = costs[path] + np.rint(squares[path, corner] * _UNIT).astype(np.int64)
        places = np.rint(errors[path, corner] * _STEPS_TO_RADIUS).astype(np.int64)
        order = np.argsort(totals, kind="stable")
        kept = order[np.unique(places[order], axis=0, return_index=True)[1]]
        path, corner = path[kept], corner[kept]
        reached, costs = after[path, corner], totals[kept]
        history.append((path, turns[path, corner]))
    steps, best = np.empty((len(history), 3)), int(costs.argmin())
    for frame, (parents, turns) in reversed(list(enumerate(history))):
        steps[frame], best = turns[best], parents[best]
    return steps
