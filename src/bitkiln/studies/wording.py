"""Figures as text, the same on the command line, in a notebook and in a report."""

import math
from dataclasses import dataclass

DEFAULT_TOLERANCE = 0.005


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def known(value: float | None) -> bool:
    return value is not None and not math.isnan(value)


def number(value: float | None, spec: str = ",.0f", infinite: str = "∞") -> str:
    if value is None or math.isnan(value):
        return "–"
    return infinite if math.isinf(value) else format(value, spec)


def with_interval(
    value: float | None, low: float | None, high: float | None, spec: str, infinite: str = "∞"
) -> str:
    text = number(value, spec, infinite)
    if not known(low) or low == math.inf:
        return text
    return f"{text} ({number(low, spec, infinite)} to {number(high, spec, infinite)})"


@dataclass(frozen=True)
class Units:
    """A classifier's error is in per cent, and a difference between two in points."""

    percent: bool

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    def error(self, value: float | None) -> str:
        return number(value, ".2%" if self.percent else ".4g")

    def gap(self, value: float | None, sign: str = "+") -> str:
        if self.percent and value is not None and math.isfinite(value):
            return f"{value * 100:{sign}.2f} points"
        return number(value, f"{sign}.3g")

    def interval(self, value: float | None, low: float | None, high: float | None) -> str:
        value, low, high = (end and end * self.scale for end in (value, low, high))
        return with_interval(value, low, high, "+.2f" if self.percent else "+.3g")
