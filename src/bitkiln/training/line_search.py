"""How far to go along a direction, from the loss alone."""

import math
from collections.abc import Callable

_MOST_PROBES = 12
_GROWTH = 2.0
_LEAST_SHARE = 0.1  # of a step that went much too far


def search_line(loss_at: Callable[[float], float], loss: float, slope: float, step: float) -> float:
    """The step to the lowest loss, starting from a guess. It is 0 if none beats `loss`.

    Shrink the guess until the loss falls, grow it until the loss rises again, and take the bottom
    of the parabola through the last three points.
    """
    for _ in range(_MOST_PROBES):
        if (found := loss_at(step)) < loss:
            break
        above_tangent = found - loss - slope * step
        share = -slope * step / (2 * above_tangent) if above_tangent > 0 else 0
        step *= max(share, _LEAST_SHARE)
    else:
        return 0.0
    before, loss_before = 0.0, loss
    for _ in range(_MOST_PROBES):
        beyond = _GROWTH * step
        loss_beyond = loss_at(beyond)
        if not math.isfinite(loss_beyond):
            break
        if loss_beyond >= found:
            fall = (loss_before - found) / (step - before)
            rise = (loss_beyond - found) / (beyond - step)
            return (before + step + (beyond - before) * fall / (fall + rise)) / 2
        before, loss_before, step, found = step, found, beyond, loss_beyond
    return step
