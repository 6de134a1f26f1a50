"""A cocotb test, run inside Icarus by test_axi.py. It knows the core from its documentation."""

import itertools
import json
import random
import struct
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import (
    AxiLiteBus,
    AxiLiteMaster,
    AxiResp,
    AxiStreamBus,
    AxiStreamSink,
    AxiStreamSource,
)

COMMAND, STATUS, COUNT, SEED, STEP, REMAINING = 0x04, 0x08, 0x0C, 0x10, 0x14, 0x18
LOAD_STATE, READ_STATE, TRAIN, PREDICT, CLEAR = range(1, 6)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def drive(dut):
    case = json.loads(Path("case.json").read_text())
    Clock(dut.aclk, 10, "ns").start()
    wiring = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
    bus = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), **wiring)
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), byte_size=32, **wiring)
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), byte_size=32, **wiring)
    chance, writes, reads = random.Random(0), bus.write_if, bus.read_if
    channels = (writes.aw_channel, writes.w_channel, writes.b_channel)
    for channel in (source, sink, *channels, reads.ar_channel, reads.r_channel):
        channel.set_pause_generator(chance.random() < 0.4 for _ in itertools.count())

    async def reset():
        dut.aresetn.value = 0
        await ClockCycles(dut.aclk, 2)
        dut.aresetn.value = 1

    async def write(address, value):
        return (await bus.write(address, struct.pack("<I", value))).resp

    async def command(number, words=(), packets=0):
        assert await write(COMMAND, number) == AxiResp.OKAY
        if words:
            await source.send(words)
        answer = [word for _ in range(packets) for word in (await sink.recv()).tdata]
        while await bus.read_dword(STATUS) & 1:
            pass
        return answer

    await reset()
    await bus.write_dword(SEED, case["seed"])
    await bus.write_dword(COUNT, 1)
    await command(LOAD_STATE, case["initial"])
    assert await command(READ_STATE, packets=1) == case["initial"]

    # One step, a prediction in between, and a second step make the same run as two steps.
    first, second = case["batches"]
    await command(TRAIN, first)
    await command(PREDICT, first, packets=1)
    assert await write(COMMAND, TRAIN) == AxiResp.OKAY
    assert [await bus.read_dword(at) for at in (COMMAND, STEP, REMAINING)] == [TRAIN, 1, 1]
    assert await write(SEED, 0) == await write(COMMAND, READ_STATE) == AxiResp.SLVERR
    await source.send(second)
    while await bus.read_dword(STATUS) & 1:
        pass
    assert await command(READ_STATE, packets=1) == case["expected"]
    for address, count in case["overflows"]:
        assert await bus.read_dword(address) == count

    await bus.write_dword(COUNT, 2)
    assert await command(PREDICT, first + second, packets=2) == case["predictions"]

    address, code = case["coefficient"]
    assert await write(address, 1 << 30) == AxiResp.SLVERR
    assert (await bus.write(address, b"\0")).resp == AxiResp.SLVERR
    assert await bus.read_dword(address) == code
    assert await write(COMMAND, 6) == await write(STATUS, 0) == AxiResp.SLVERR
    assert (await bus.read(0x800, 4)).resp == (await bus.read(0x20, 4)).resp == AxiResp.SLVERR

    # A reset ends a command that waits for its batch, and keeps the state.
    await write(COMMAND, TRAIN)
    await source.send([1 << 30])
    await source.wait()
    await ClockCycles(dut.aclk, 4)
    assert await bus.read_dword(STATUS) == 0b11
    await reset()
    assert await bus.read_dword(STATUS) == 0
    assert await command(READ_STATE, packets=1) == case["expected"]

    await bus.write_dword(COUNT, 1)
    await command(TRAIN, [1 << 30, *first[1:]])
    assert await bus.read_dword(STATUS) == 0b10
    assert any([await bus.read_dword(address) for address, _ in case["overflows"]])
    await command(CLEAR)
    assert await bus.read_dword(STATUS) == 0
    assert not any([await bus.read_dword(address) for address, _ in case["overflows"]])
