"""The `ap_fixed` type of a format or of an exact value, and constants in them."""

import math

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.interval import Interval
from bitkiln.arithmetic.rounding import VITIS_OVERFLOW, VITIS_ROUNDING
from bitkiln.graph.program import Span


def format_type(chosen: Fixed) -> str:
    """Stochastic rounding adds its noise first, and then truncates."""
    modes = f"{VITIS_ROUNDING.get(chosen.rounding, 'AP_TRN')}, {VITIS_OVERFLOW[chosen.overflow]}"
    return f"ap_{'' if chosen.signed else 'u'}fixed<{chosen.bits}, {chosen.int_bits}, {modes}>"


def exact_type(span: Span) -> str:
    """The narrowest type that holds every value of `span`."""
    bits = span.codes.bits
    return f"ap_{'' if span.codes.signed else 'u'}fixed<{bits}, {bits - span.frac_bits}>"


def constant(code: int, frac_bits: int) -> tuple[str, str]:
    """The narrowest type and the literal of a constant. It came from a double, so fits one."""
    zeros = (code & -code).bit_length() - 1 if code else frac_bits
    odd = code >> max(zeros, 0)
    value = math.ldexp(code, -frac_bits)
    literal = repr(int(value) if value.is_integer() and abs(value) < 2**31 else value)
    return exact_type(Span(Interval(odd, odd), frac_bits - zeros)), literal
