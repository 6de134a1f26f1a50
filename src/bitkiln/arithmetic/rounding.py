"""The rounding and overflow modes. Each rounding mode is an offset added before a right shift."""

from typing import Any, Literal, TypeVar, get_args

Rounding = Literal[
    "floor",
    "toward_zero",
    "half_up",
    "half_down",
    "half_away",
    "half_toward_zero",
    "half_even",
    "stochastic",
]
Overflow = Literal["saturate", "symmetric", "zero", "wrap"]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)

VITIS_ROUNDING: dict[Rounding, str] = {
    "floor": "AP_TRN",
    "toward_zero": "AP_TRN_ZERO",
    "half_up": "AP_RND",
    "half_down": "AP_RND_MIN_INF",
    "half_away": "AP_RND_INF",
    "half_toward_zero": "AP_RND_ZERO",
    "half_even": "AP_RND_CONV",
}
VITIS_OVERFLOW: dict[Overflow, str] = {
    "saturate": "AP_SAT",
    "symmetric": "AP_SAT_SYM",
    "zero": "AP_SAT_ZERO",
    "wrap": "AP_WRAP",
}

# Python integers, NumPy arrays and symbolic expressions all serve.
Integers = TypeVar("Integers", bound=Any)


def round_off(
    value: Integers, drop: int, mode: Rounding, *, width: int, draw: Any = 0, draw_bits: int = 0
) -> Integers:
    """Drop the low `drop` bits of a two's complement `value` of at most `width` bits."""
    if drop <= 0:
        return value << -drop  # type: ignore[no-any-return]
    half = 1 << drop - 1
    match mode:
        case "floor":
            offset = 0
        case "toward_zero":
            offset = (value >> width - 1) & (2 * half - 1)
        case "half_up":
            offset = half
        case "half_down":
            offset = half - 1
        case "half_away":
            offset = (value >> width - 1) + half
        case "half_toward_zero":
            offset = (half - 1) - (value >> width - 1)
        case "half_even":
            offset = ((value >> drop) & 1) + (half - 1)
        case "stochastic" if drop <= draw_bits:
            offset = draw >> draw_bits - drop
        case "stochastic":
            # Aim at the middle of the draw's step, or a short draw would bias every sum downwards.
            offset = (draw << drop - draw_bits) + (half >> draw_bits)
    return (value + offset) >> drop  # type: ignore[no-any-return]
