"""Golden vectors, which every target shares: a stimulus, and what the model makes of it.

A file holds one tensor, row by row, with one code a line in two's complement hexadecimal at the
width of its format. Comments start with `//`, so `$readmemh` reads it. Nothing depends on how a
target packs its streams.

| File under `vectors/` | Holds |
|---|---|
| `seed.hex` | the 32-bit seed; steps count from 0 |
| `initial/STATE.hex` | every state before training |
| `coefficients/NAME.hex` | every coefficient, the same for all steps |
| `batches/INPUT.hex` | every input, with the batches one below another |
| `expected/STATE.hex` | every state after training on all batches |
| `overflows.hex` | a 32-bit count for each name in `counted(program)`, over that training |
| `predictions/OUTPUT.hex` | every output, from the trained state, for the same batches and steps |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic import hexadecimal
from bitkiln.arithmetic.formats import Fixed
from bitkiln.deploy.target import Simulation
from bitkiln.errors import ToolError
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.program import Arrays, Program

FOLDER = "vectors"
GOLDEN_STEPS = 2
_WORD = Fixed(32, 0, signed=False)


@dataclass(frozen=True)
class Vectors:
    """`feed.data` holds just the batches, in order."""

    initial: Arrays
    feed: Feed
    expected: Arrays
    overflows: Mapping[str, int]
    predictions: Arrays

    @property
    def steps(self) -> int:
        return len(self.feed.rows)


def counted(program: Program) -> list[str]:
    """The rounding points of a training step, in the order of `overflows.hex`."""
    return [node.name for node in program.training().graph.all(nodes.Quantize)]


def record(program: Program, model: Simulation, state: Arrays, feeds: Sequence[Feed]) -> Vectors:
    """The first steps of `feeds`, all at the first one's coefficients, and the model's answers."""
    steps = [(feed, rows) for feed in feeds[:GOLDEN_STEPS] for rows in feed.rows[:GOLDEN_STEPS]]
    steps = steps[:GOLDEN_STEPS]
    batches = {
        node.name: np.vstack([feed.data[node.name][rows] for feed, rows in steps])
        for node in program.graph.all(nodes.Input)
    }
    rows = np.arange(sum(len(rows) for _, rows in steps)).reshape(len(steps), -1)
    feed = Feed(batches, rows, feeds[0].coefficients, feeds[0].seed)
    expected, overflows = model.train(state, feed)
    return Vectors(state, feed, expected, overflows, model.predict(expected, feed))


def to_files(program: Program, vectors: Vectors) -> dict[str, str]:
    """The text of each file, by its path from the trainer's folder."""
    groups, files = _groups(vectors), {}
    for group, name, chosen in _tensors(program):
        codes = np.atleast_2d(groups[group][name])
        header = f"// {name}: {codes.shape[0]} x {codes.shape[1]}, {chosen.describe()}\n"
        files[f"{FOLDER}/{group}/{name}.hex"] = header + _to_hex(codes, chosen)
    files[f"{FOLDER}/seed.hex"] = _to_hex(np.array(vectors.feed.seed), _WORD)
    files[f"{FOLDER}/overflows.hex"] = "".join(
        f"{min(vectors.overflows.get(name, 0), _WORD.codes.high):08x} // {name}\n"
        for name in counted(program)
    )
    return files


def read(program: Program, folder: Path, like: Vectors) -> Vectors:
    """The vectors in a trainer's folder, as they are on disk. `like` gives the shapes."""
    shapes = _groups(like)
    groups: dict[str, Arrays] = {group: {} for group in shapes}
    for group, name, chosen in _tensors(program):
        path = folder / FOLDER / group / f"{name}.hex"
        groups[group][name] = _from_hex(path, chosen, np.shape(shapes[group][name]))
    names = counted(program)
    counts = _from_hex(folder / FOLDER / "overflows.hex", _WORD, (len(names),))
    seed = int(_from_hex(folder / FOLDER / "seed.hex", _WORD, ()))
    return Vectors(
        groups["initial"],
        Feed(groups["batches"], like.feed.rows, groups["coefficients"], seed),
        groups["expected"],
        dict(zip(names, counts.tolist(), strict=True)),
        groups["predictions"],
    )


def _groups(vectors: Vectors) -> dict[str, Mapping[str, NDArray[Any]]]:
    return {
        "initial": vectors.initial,
        "coefficients": vectors.feed.coefficients,
        "batches": vectors.feed.data,
        "expected": vectors.expected,
        "predictions": vectors.predictions,
    }


def _tensors(program: Program) -> Iterator[tuple[str, str, Fixed]]:
    kinds: dict[str, type[nodes.Named]] = {
        "initial": nodes.State,
        "coefficients": nodes.Coefficient,
        "batches": nodes.Input,
        "expected": nodes.State,
    }
    for group, kind in kinds.items():
        for node in program.graph.all(kind):
            yield group, node.name, program.fixed(node)
    for name, output in program.graph.outputs.items():
        yield "predictions", name, program.fixed(output)


def _to_hex(codes: NDArray[Any], chosen: Fixed) -> str:
    return hexadecimal.lines(hexadecimal.digits(codes, chosen.bits), b"\n").decode()


def _from_hex(path: Path, chosen: Fixed, shape: tuple[int, ...]) -> NDArray[np.int64]:
    try:
        words = (line.partition("//")[0].strip() for line in path.read_text().splitlines())
        codes = np.array([int(word, 16) for word in words if word], np.int64).reshape(shape)
        if (codes >> chosen.bits).any():
            raise ValueError
    except (OSError, ValueError, OverflowError):
        raise ToolError(
            f"{path} is missing or damaged: it should hold {int(np.prod(shape))} "
            f"hexadecimal values of {chosen.bits} bits."
        ) from None
    return np.asarray(codes - ((codes >> chosen.bits - 1) << chosen.bits) * chosen.signed)
