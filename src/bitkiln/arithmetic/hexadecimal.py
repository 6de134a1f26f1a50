"""Codes as lines of text, made for a whole tensor at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Characters = NDArray[np.uint8]
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def digits(codes: NDArray[Any], bits: int) -> Characters:
    """A row for each code, in two's complement of this width."""
    words = (codes.astype(np.int64).ravel() & (1 << bits) - 1).astype(np.uint32)
    shifts = np.arange((bits - 1) // 4 * 4, -1, -4, dtype=np.uint32)
    return np.asarray(_DIGITS[words[:, None] >> shifts & 15])


def lines(first: Characters, *rest: Characters | bytes) -> bytes:
    """Columns of characters side by side, where bytes repeat on every line."""
    columns = [
        np.tile(np.frombuffer(part, np.uint8), (len(first), 1)) if isinstance(part, bytes) else part
        for part in rest
    ]
    return np.hstack([first, *columns]).tobytes()
