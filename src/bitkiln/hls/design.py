"""A whole trainer for Vitis HLS: its interface, kernels, top function, test bench and script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bitkiln.arithmetic import random
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.lowering import Kernel, lower
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program
from bitkiln.hls.kernels import Function, print_kernel
from bitkiln.hls.lanes import Lanes
from bitkiln.hls.names import Names
from bitkiln.hls.tails import Symbols, counter_name
from bitkiln.hls.types import format_type
from bitkiln.hls.writer import Writer, call
from bitkiln.templating import render_template

_FILES = (
    "README.md", "trainer.h", "trainer.cpp", "types.h", "kernels.h", "functions.h", "support.h",
    "testbench.cpp", "run_hls.tcl",
)  # fmt: skip


@dataclass(frozen=True)
class Project:
    """`top` names the top function. `part` is a device as Vivado knows it."""

    top: str
    lanes: Lanes
    part: str
    clock_mhz: float
    golden_steps: int


class Interface:
    """What crosses the ports, in order. `points` starts with the rounding points of training."""

    def __init__(self, program: Program) -> None:
        training, inference = program.training().graph, program.inference().graph
        self.program = program
        self.states = program.graph.all(nodes.State)
        self.coefficients = program.graph.all(nodes.Coefficient)
        self.training_inputs = sorted(training.all(nodes.Input), key=lambda node: node.name)
        self.inference_inputs = sorted(inference.all(nodes.Input), key=lambda node: node.name)
        self.outputs = dict(program.graph.outputs)
        self.training_points = [node.name for node in training.all(nodes.Quantize)]
        others = [node.name for node in inference.all(nodes.Quantize)]
        self.points = list(dict.fromkeys([*self.training_points, *others]))


def generate(program: Program, project: Project) -> dict[str, str]:
    """The text of each file, by name."""
    _check_formats(program)
    modes = {"train": program.training(), "predict": program.inference()}
    lowered = {mode: lower(modes[mode].graph) for mode in modes}
    symbols = Symbols(program, Names(program, [*lowered["train"], *lowered["predict"]]))
    library = _Library(symbols, project.lanes)
    calls = {mode: [library.add(modes[mode], k) for k in lowered[mode]] for mode in modes}
    context: dict[str, Any] = {
        "program": program,
        "project": project,
        "interface": Interface(program),
        "symbols": symbols,
        "name": symbols.names.of,
        "kernels": library.definitions,
        "calls": calls,
        "arrays": library.arrays(),
    }
    return {name: render(name, **context) for name in _FILES}


def render(template: str, **context: Any) -> str:
    helpers = {"random": random, "format_type": format_type, "counter_name": counter_name}
    return render_template("bitkiln.hls", template, helpers | context)


def _check_formats(program: Program) -> None:
    for node in program.graph.all(nodes.Quantize):
        chosen = program.fixed(node)
        if chosen.codes.low == chosen.codes.high:
            raise InputError(
                f"{node.name} is {chosen}, which holds only 0, and ap_fixed has no such type. "
                "Give it two bits or more."
            )


class _Library:
    """The kernels' functions. Prediction calls one of training's wherever the code is the same."""

    def __init__(self, symbols: Symbols, lanes: Lanes) -> None:
        self._symbols, self._lanes = symbols, lanes
        self._known: dict[tuple[Sequence[str], str], str] = {}
        self._banks: dict[Node, Lanes] = dict.fromkeys(
            symbols.program.graph.all(nodes.State), (1, 1)
        )
        self.definitions: list[str] = []

    def add(self, program: Program, kernel: Kernel) -> str:
        """The statement that runs `kernel`."""
        function = print_kernel(self._symbols, program, kernel, self._lanes)
        for node, (rows, columns) in function.banks.items():
            known = self._banks.get(node, (1, 1))
            self._banks[node] = max(known[0], rows), max(known[1], columns)
        key = function.parameters, function.body
        if key not in self._known:
            prefix = "kernel" if program.graph.updates else "predict"
            self._known[key] = self._symbols.names.fresh(f"{prefix}_{kernel.name}")
            self._define(self._known[key], function)
        return call(self._known[key], function.arguments, margin=10) + ";"

    def _define(self, name: str, function: Function) -> None:
        out = Writer()
        with out.block(call(f"static void {name}", function.parameters), "inline off"):
            out.line(function.body)
        self.definitions.append(out.text)

    def arrays(self) -> str:
        """The declarations of all memories, banked for their most parallel reader."""
        out = Writer()
        for node, banks in self._banks.items():
            name = self._symbols.names.of(node)
            out.line(f"static {self._symbols.type(node)} {name}[{node.shape[0]}][{node.shape[1]}];")
            for dim, (count, size) in enumerate(zip(banks, node.shape, strict=True), start=1):
                if count > 1:
                    kind = "complete" if count == size else f"cyclic factor={count}"
                    out.pragma(f"array_partition variable={name} type={kind} dim={dim}")
        return out.text
