from amaranth.hdl import Module, Signal
from amaranth.sim import Simulator
from hypothesis import given, settings
from hypothesis import strategies as st

from bitkiln.arithmetic.interval import Interval
from bitkiln.hardware.devices import FAMILIES
from bitkiln.hardware.gates import Builder
from bitkiln.hardware.pipeline import pipeline
from bitkiln.hardware.rtl.datapath import datapath
from bitkiln.hardware.rtl.parts import below, shape_of


@st.composite
def intervals(draw):
    bits = draw(st.sampled_from([1, 2, 3, 7, 17, 18, 19, 20, 21, 26, 27, 28, 45]))
    full = Interval.of_bits(bits, draw(st.booleans()))
    constant = draw(st.integers(full.low, full.high))
    return draw(st.sampled_from([full, full, full, Interval(constant, constant)]))


def simulate(m, bench):
    simulator = Simulator(m)
    simulator.add_clock(1e-6, if_exists=True)
    simulator.add_testbench(bench)
    simulator.run()


@settings(max_examples=150)
@given(intervals(), intervals(), st.sampled_from(list(FAMILIES.values())), st.randoms())
def test_a_product_is_exact_and_each_multiplier_fits_one_dsp(x, y, family, random):
    builder = Builder()
    factors = [builder.gate("input", side, data=n) for n, side in enumerate((x, y))]
    netlist = builder.finish([builder.product(*factors, family.multiplier)])
    for gate in (gate for gate in netlist.gates if gate.op == "mul"):
        widths = sorted(netlist.gates[arg].interval.signed_bits for arg in gate.args)
        assert widths[0] <= family.multiplier[1] and widths[1] <= family.multiplier[0]

    m, staged, ports = Module(), pipeline(netlist), [Signal(shape_of(side)) for side in (x, y)]
    m.d.sync += Signal().eq(1)  # a constant product has no register of its own
    (product,) = datapath(m, staged, ports.__getitem__)
    pairs = [(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
    pairs += [(random.randint(x.low, x.high), random.randint(y.low, y.high)) for _ in range(4)]
    seen = []

    async def bench(context):
        for pair in pairs + pairs[:1] * staged.latency:
            seen.append(context.get(product))
            for port, value in zip(ports, pair, strict=True):
                context.set(port, value)
            await context.tick()

    simulate(m, bench)
    assert seen[staged.latency :] == [a * b for a, b in pairs]


def test_comparison_with_a_constant():
    async def bench(context):
        for signed in (False, True):
            span = Interval.of_bits(4, signed)
            value = Signal(shape_of(span))
            for code in range(span.low, span.high + 1):
                context.set(value, code)
                limits = range(-10, 18)
                assert [context.get(below(value, n)) for n in limits] == [code < n for n in limits]

    simulate(Module(), bench)
