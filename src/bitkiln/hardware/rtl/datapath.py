"""A pipelined netlist as a circuit: a lane of a tail, or the multiplier of an array's lane."""

from collections.abc import Callable
from typing import Any

import numpy as np
from amaranth.hdl import Const, Module, Mux, Signal
from amaranth.lib.memory import Memory

from bitkiln.hardware.gates import Gate
from bitkiln.hardware.pipeline import Pipeline
from bitkiln.hardware.resources import LARGEST_LUT_ROM
from bitkiln.hardware.rtl.parts import IN_LOGIC, below, register, shape_of, wire


def datapath(m: Module, pipeline: Pipeline, port: Callable[[Any], Any]) -> list[Any]:
    """The outputs, `pipeline.latency` cycles after the inputs that `port` gives."""
    gates = pipeline.netlist.gates
    copies: list[list[Any]] = []  # each gate's value, then that value one cycle later, and so on

    def at(index: int, stage: int) -> Any:
        own, wait = copies[index], stage - pipeline.stages[index]
        if gates[index].op == "const":
            return own[0]
        while len(own) <= wait:
            own.append(register(m, f"{gates[index].op}{index}_{len(own)}", own[-1]))
        return own[wait]

    for index, gate in enumerate(gates):
        name, shape = f"{gate.op}{index}", shape_of(gate.interval)
        args = [at(arg, pipeline.reads_at(index)) for arg in gate.args]
        match gate.op:
            case "const":
                value: Any = Const(gate.data, shape)
            case "input":
                value = wire(m, name, port(gate.data), shape)
            case "mul":
                value = register(m, name, args[0] * args[1], shape)
            case "lookup":
                value = _lookup(m, name, gate, args[0])
            case _:
                value = wire(m, name, _combinational(gate, *args), shape)
        copies.append([value])
    return [at(output, pipeline.latency) for output in pipeline.netlist.outputs]


def _combinational(gate: Gate, a: Any, b: Any = None, c: Any = None) -> Any:
    match gate.op:
        case "add":
            return a + b
        case "sub":
            return a - b
        case "shl":
            return a.shift_left(gate.data)
        case "shr":
            return a.shift_right(gate.data)
        case "and":
            return a & gate.data
        case "wrap":
            return a
        case "less":
            return a < b
        case "below":
            return below(a, gate.data)
        case "mux":
            return Mux(a, b, c)
        case "clamp":
            return Mux(b, gate.data[0], Mux(c, a, gate.data[1]))
    raise NotImplementedError(gate.op)


def _lookup(m: Module, name: str, gate: Gate, index: Any) -> Signal:
    entries, shape = np.frombuffer(gate.data, np.int64).tolist(), shape_of(gate.interval)
    attrs = IN_LOGIC if len(entries) <= LARGEST_LUT_ROM else {"rom_style": "block"}
    m.submodules[f"{name}_table"] = rom = Memory(
        shape=shape, depth=len(entries), init=entries, attrs=attrs
    )
    port = rom.read_port()
    port.addr.name, port.data.name = f"{name}_index", f"{name}_entry"
    m.d.comb += port.addr.eq(index)
    return wire(m, name, port.data)
