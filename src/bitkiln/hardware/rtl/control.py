"""The registers, the commands, and the cycle counter that every walker follows."""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import Const, Module, Mux, Shape, Signal

from bitkiln.hardware.registers import BUSY, RANGE_ERROR, Address, Command, RegisterMap
from bitkiln.hardware.rtl.bus import read_channel, write_channel
from bitkiln.hardware.rtl.parts import (
    any_of,
    counter_shape,
    flag,
    one_of,
    shape_of,
    submodule,
    wire,
    within,
)
from bitkiln.hardware.rtl.streams import Stream
from bitkiln.hardware.rtl.unit import Settings

_WORD = Shape(32)


class Control:
    """Makes the signals that the other parts need first, and its own logic in `build`."""

    def __init__(self, registers: RegisterMap, pins: Mapping[str, Signal]) -> None:
        self._registers, self._pins, self._design = registers, pins, registers.design
        program, line = self._design.program, self._design.timeline
        self.settings = Settings(
            Signal(counter_shape(line.prediction.stop), name="now"),
            Signal(_WORD, name="seed"),
            Signal(_WORD, name="draw_step"),
            {
                name: Signal(
                    shape_of(registers.format(name).codes),
                    name=f"coefficient_{name}",
                    init=int(code),
                )
                for name, code in program.coefficients(0).items()
            },
        )
        self.receive, self.send = Stream.named("receive"), Stream.named("send")
        self.reading, self.filling = Signal(name="reading"), Signal(name="filling")
        self._full = Signal(2, name="full")
        self._command, self._count = Signal(3, name="command"), Signal(_WORD, name="count")
        self._remaining, self._step = Signal(_WORD, name="remaining"), Signal(_WORD, name="step")

    def build(
        self, parent: Module, overflows: Sequence[tuple[str, Any, Any]], range_error: Any
    ) -> None:
        m, settings, registers = submodule(parent, "control"), self.settings, self._registers
        begins = self._writes(m)
        self._take_input(m, begins)
        self._run_passes(m, begins)
        strayed = Signal(name="strayed")
        m.d.sync += strayed.eq((strayed | range_error) & ~begins[Command.CLEAR])
        values: dict[int, Any] = {
            Address.ID: Const(registers.identity, _WORD),
            Address.COMMAND: self._command,
            Address.STATUS: Mux(self._command, BUSY, 0) | Mux(strayed, RANGE_ERROR, 0),
            Address.COUNT: self._count,
            Address.SEED: settings.seed,
            Address.STEP: self._step,
            Address.REMAINING: self._remaining,
        }
        for name, address in registers.coefficients.items():
            values[address] = wire(m, f"word_{name}", settings.coefficients[name], _WORD)
        for name, address in registers.counters.items():
            amount = one_of([(when, amount) for own, when, amount in overflows if own == name])
            values[address] = _counter(m, f"overflows_{name}", amount, begins[Command.CLEAR])
        read_channel(m, self._pins, values)

    def _writes(self, m: Module) -> dict[Command, Any]:
        """A pulse for each command. A running command's settings cannot be changed."""
        write, settings = write_channel(m, self._pins), self.settings
        allowed = wire(m, "write_allowed", write.offered & (self._command == 0))
        plain = {
            Address.COUNT: self._count,
            Address.SEED: settings.seed,
            Address.STEP: self._step,
        }
        targets: list[tuple[int, Signal, Any]] = [(at, signal, 1) for at, signal in plain.items()]
        for name, address in self._registers.coefficients.items():
            fits = within(write.data, self._registers.format(name).codes)
            targets.append((address, settings.coefficients[name], fits))
        for address, signal, fits in targets:
            with m.If(allowed & (write.address == address) & fits):
                m.d.comb += write.accepted.eq(1)
                m.d.sync += signal.eq(write.data)
        begins = {}
        for command in Command:
            possible = command != Command.PREDICT or bool(self._design.transfers.outputs.tensors)
            asked = (
                allowed & (write.address == Address.COMMAND) & (write.data == command) & possible
            )
            begins[command] = flag(m, f"begin_{command.name.lower()}", asked)
            with m.If(asked):
                m.d.comb += write.accepted.eq(1)
        return begins

    def _take_input(self, m: Module, begins: Mapping[Command, Any]) -> None:
        """Begin the commands that take words, and fill each input buffer as it comes free."""
        kinds = Command.LOAD_STATE, Command.TRAIN, Command.PREDICT
        receiving, awaited = Signal(name="receiving"), Signal(_WORD, name="awaited")
        anything = flag(m, "count_positive", self._count != 0)
        for kind, transfer in zip(kinds, self._design.transfers.incoming, strict=True):
            batched = kind != Command.LOAD_STATE
            with m.If(begins[kind] & (anything if batched else 1)):
                m.d.sync += [
                    self._command.eq(kind),
                    receiving.eq(bool(transfer.tensors)),
                    self.reading.eq(0),
                    self.filling.eq(0),
                    awaited.eq(self._count if batched else 1),
                    self._remaining.eq(self._count if batched else 0),
                ]
        target_full = self._full.bit_select(self.filling, 1)
        m.d.comb += [
            self.receive.start.eq(any_of([begins[kind] for kind in kinds])),
            self.receive.transfer.eq(one_of([(begins[kind], n) for n, kind in enumerate(kinds)])),
            self._pins["s_axis_tready"].eq(receiving & ~target_full),
        ]
        # The count lags by a cycle to keep 32 enables off the handshake's path.
        received = flag(m, "received", self.receive.done)
        with m.If(received):
            m.d.sync += awaited.eq(awaited - 1)
        with m.If(self.receive.done):
            m.d.sync += receiving.eq(awaited != Mux(received, 2, 1))
            with m.If(self._command == Command.LOAD_STATE):
                m.d.sync += self._command.eq(0)
            with m.Else():
                m.d.sync += [target_full.eq(1), self.filling.eq(~self.filling)]

    def _run_passes(self, m: Module, begins: Mapping[Command, Any]) -> None:
        """Count through the schedule once for each batch, and send what a command gives."""
        line, streams, now = self._design.timeline, self._design.transfers, self.settings.now
        training = wire(m, "training", self._command == Command.TRAIN)
        predicting = wire(m, "predicting", self._command == Command.PREDICT)
        running, source_full = Signal(name="running"), self._full.bit_select(self.reading, 1)
        has_input = Mux(training, bool(streams.batch.tensors), bool(streams.query.tensors))
        ends = [now == cycles.stop - 2 for cycles in (line.training, line.prediction) if cycles]
        ending = flag(m, "ending", any_of(ends))
        with m.If(ending):
            m.d.sync += [now.eq(0), source_full.eq(0), self.reading.eq(~self.reading)]
        with m.Elif(now != 0):
            m.d.sync += now.eq(now + 1)
        with m.Elif((training | predicting) & (source_full | ~has_input) & ~running):
            m.d.sync += now.eq(Mux(training, line.training.start, line.prediction.start))
            m.d.sync += running.eq(1)

        m.d.comb += self.send.start.eq(begins[Command.READ_STATE] | ending & predicting)
        m.d.comb += self.send.transfer.eq(predicting)
        with m.If(begins[Command.READ_STATE]):
            m.d.sync += self._command.eq(Command.READ_STATE)
        stepped, sent = wire(m, "stepped", ending & training), flag(m, "sent", self.send.done)
        m.d.sync += self._pins["step_done"].eq(stepped)
        with m.If(stepped):
            m.d.sync += self._step.eq(self._step + 1)
        # Predictions draw afresh for each batch too, but must leave the training run as it is.
        with m.If(self.receive.start):
            m.d.sync += self.settings.step.eq(self._step)
        with m.Elif(ending):
            m.d.sync += self.settings.step.eq(self.settings.step + 1)
        with m.If(stepped | sent & predicting):
            m.d.sync += [running.eq(0), self._remaining.eq(self._remaining - 1)]
        with m.If((stepped | sent) & flag(m, "last_batch", self._remaining[1:] == 0)):
            m.d.sync += self._command.eq(0)


def _counter(m: Module, name: str, amount: Any, clear: Any) -> Any:
    """It stays at its largest value, since a wrapped count would look harmless."""
    count, spilled = Signal(_WORD, name=name), Signal(name=f"{name}_spilled")
    total = count + amount
    with m.If(clear):
        m.d.sync += [count.eq(0), spilled.eq(0)]
    with m.Else():
        m.d.sync += [count.eq(total), spilled.eq(spilled | total[32])]
    return Mux(spilled, (1 << 32) - 1, count)
