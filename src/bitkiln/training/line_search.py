"""How far to go along a direction, from the loss alone."""

import math
from collections.abc import Callable

_MOST_PROBES = 12
_NEAR = 0.7, 1.4  # a step this close to the parabola's lowest point is kept
_LEAST_CHANGE, _MOST_CHANGE = 0.1, 3.0


def search_line(
    loss_at: Callable[[float], float], loss: float, slope: float, step: float
) -> tuple[float, float]:
    """The best step found, starting from `step`, and its loss. It is 0 if none beats `loss`.

    Each probe gives a parabola with the loss and the slope at 0, and the next goes to its bottom.
    """
    best_loss, best_step = loss, 0.0
    for _ in range(_MOST_PROBES):
        found = loss_at(step)
        improved = found < best_loss
        if improved:
            best_loss, best_step = found, step
        elif best_step:
            break
        above_tangent = found - loss - slope * step if math.isfinite(found) else math.inf
        change = -slope * step / (2 * above_tangent) if above_tangent > 0 else math.inf
        if improved and _NEAR[0] <= change <= _NEAR[1]:
            break
        step *= min(max(change, _LEAST_CHANGE), _MOST_CHANGE)
    return best_step, best_loss
