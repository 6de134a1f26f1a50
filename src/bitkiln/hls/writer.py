"""Indented C++, and loops that spread a dimension over lanes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

WIDTH = 100


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def line(self, text: str = "") -> None:
        self.lines += ["  " * self._depth + part for part in text.splitlines()] or [""]

    def pragma(self, text: str) -> None:
        self.line(f"#pragma HLS {text}")

    def assign(self, target: str, value: str) -> None:
        """A long statement breaks after the `=`, and then after a comma or before a `+`."""
        room = WIDTH - 2 * (self._depth + 1)  # a function's body is indented afterwards
        lines = [f"{target} = {value};"]
        if len(lines[0]) > room:
            lines = [f"{target} =", f"    {value};"]
        if len(lines[-1]) > room and (cut := _outermost_break(lines[-1][:room])):
            lines[-1:] = [lines[-1][:cut], " " * 8 + lines[-1][cut + 1 :]]
        self.line("\n".join(lines))

    @contextmanager
    def block(self, opening: str | None, *pragmas: str) -> Iterator[None]:
        """With no `opening`, the body stands alone, and the pragmas go too."""
        if opening is None:
            yield
            return
        self.line(f"{opening} {{")
        self._depth += 1
        for pragma in pragmas:
            self.pragma(pragma)
        yield
        self._depth -= 1
        self.line("}")


def _outermost_break(text: str) -> int:
    """The last space, among the least nested, that follows a comma or comes before a sign."""
    depths = {
        found.start(): sum(map(text[: found.start()].count, "(["))
        - sum(map(text[: found.start()].count, ")]"))
        for found in re.finditer(r"(?<=,) (?![-\d]|AP_)| (?=[-+] )", text)
    }
    return max(depths, key=lambda place: (-depths[place], place), default=0)


def call(head: str, arguments: Sequence[str], margin: int = 2) -> str:
    """`head(arguments)`, over several lines if it is long."""
    lines = [f"{head}("]
    if margin + len(head) + sum(len(argument) + 2 for argument in arguments) > WIDTH:
        lines.append("    ")
    for argument in arguments:
        if lines[-1].strip() and margin + len(lines[-1]) + len(argument) + 1 > WIDTH:
            lines.append("    ")
        lines[-1] += f"{argument}, "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + ")"


@dataclass(frozen=True)
class Axis:
    """A dimension cut into tiles of `lanes`. A loop that would run once is left out."""

    size: int
    lanes: int
    tile: str
    lane: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "lanes", min(self.lanes, self.size))

    @property
    def tile_loop(self) -> str | None:
        advance = f"++{self.tile}" if self.lanes == 1 else f"{self.tile} += {self.lanes}"
        loop = f"for (int {self.tile} = 0; {self.tile} < {self.size}; {advance})"
        return loop if self.lanes < self.size else None

    @property
    def lane_loop(self) -> str | None:
        loop = f"for (int {self.lane} = 0; {self.lane} < {self.lanes}; ++{self.lane})"
        return loop if self.lanes > 1 else None

    @property
    def lane_index(self) -> str:
        return self.lane if self.lanes > 1 else "0"

    @property
    def index(self) -> str:
        parts = [self.tile] * bool(self.tile_loop) + [self.lane] * bool(self.lane_loop)
        return " + ".join(parts) or "0"

    @contextmanager
    def each_lane(self, out: Writer, *pragmas: str, label: str = "") -> Iterator[None]:
        """The lanes of a tile, short of those that overhang the end."""
        with out.block(labelled(label, self.lane_loop), *pragmas):
            if self.size % self.lanes:
                out.line(f"if ({self.index} >= {self.size}) continue;")
            yield


def labelled(label: str, loop: str | None) -> str | None:
    """Vitis names a loop by its label in reports."""
    return f"{label}: {loop}" if label and loop else loop
