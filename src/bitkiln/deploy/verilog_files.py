"""The files beside a trainer's Verilog: header, test bench, Vivado script and datasheet."""

import io
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from bitkiln.arithmetic.formats import Fixed
from bitkiln.deploy.vectors import counted
from bitkiln.hardware.diagram import timing_figure
from bitkiln.hardware.pins import pins
from bitkiln.hardware.plan import Plan
from bitkiln.hardware.registers import BUSY, RANGE_ERROR, Address, Command, RegisterMap
from bitkiln.hardware.simulation import patience
from bitkiln.hardware.tools import render


class _VectorFile(NamedTuple):
    array: str
    format: Fixed
    words: int


def companions(plan: Plan, name: str, steps: int, figures: Mapping[str, Any]) -> dict[str, str]:
    """`steps` is the number of golden steps, and `figures` has what synthesis found, if it ran."""
    design, target = plan.design, plan.spec.target
    registers = RegisterMap(design)
    resources = {"estimated": plan.resources.as_dict()}
    if "resources" in figures:
        resources["counted by Yosys"] = figures["resources"]
    values = {
        "name": name,
        "plan": plan,
        "summary": plan.summary(),
        "resources": resources,
        "routed_mhz": figures.get("routed_mhz"),
        "part": None if target.family == "ecp5" else target.part,
        "registers": registers,
        "pins": pins(registers),
        "streams": design.transfers,
        "transfers": vars(design.transfers),
        "files": _vector_files(registers, steps),
        "counted": counted(design.program),
        "steps": steps,
        "patience": patience(design),
        "busy": BUSY,
        "range_error": RANGE_ERROR,
        "Address": Address,
        "Command": Command,
    }
    templates = {
        f"{name}.h": "core.h",
        f"{name}_tb.v": "testbench.v",
        f"{name}.xdc": "core.xdc",
        "vivado.tcl": "vivado.tcl",
        "datasheet.md": "datasheet.md",
    }
    files = {path: render(template, **values) for path, template in templates.items()}
    return files | {"timing.svg": _diagram(plan)}


def _vector_files(registers: RegisterMap, steps: int) -> dict[tuple[str, str], _VectorFile]:
    """By folder and tensor."""
    streams = registers.design.transfers
    found = {
        ("coefficients", name): _VectorFile(f"coefficients_{name}", registers.format(name), 1)
        for name in registers.coefficients
    }
    for group, transfer in (
        ("initial", streams.state),
        ("expected", streams.state),
        ("batches", streams.batch),
        ("batches", streams.query),
        ("predictions", streams.outputs),
    ):
        for name, node in transfer.tensors.items():
            words = math.prod(node.shape) * (steps if transfer.interleaved else 1)
            found[group, name] = _VectorFile(f"{group}_{name}", registers.format(node.name), words)
    return found


def _diagram(plan: Plan) -> str:
    import matplotlib

    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "bitkiln", "svg.fonttype": "none"}):
        timing_figure(plan).savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
