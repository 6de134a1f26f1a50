"""Our rounding and overflow modes against plain assignment to AMD's own `ap_fixed`."""

import itertools
import subprocess

import numpy as np
import pytest

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.rounding import VITIS_OVERFLOW, VITIS_ROUNDING
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.graph.tracing import Step, trace
from bitkiln.hls.types import format_type

# Every value of this format goes into each small one. It overhangs them all at both ends.
SOURCE = Fixed(5, 5)
CODES = np.arange(SOURCE.codes.low, SOURCE.codes.high + 1)
SHAPES = [
    (bits - frac_bits, frac_bits, signed)
    for bits, frac_bits, signed in itertools.product((1, 2, 3, 4), (0, 1, 2, 3, 4), (True, False))
    if bits - frac_bits <= 3
]
MODES = list(itertools.product(VITIS_ROUNDING, VITIS_OVERFLOW))

PROGRAM = """
#include <ap_fixed.h>
#include <cstdio>
template <typename To> void convert() {
  for (int code = %d; code <= %d; ++code) {
    %s from;
    from.range() = code;
    To to;
    to = from;
    std::printf("%%d ", int(to.V.get_VAL()));
  }
  std::puts("");
}
int main() { %s }
"""


def formats(rounding, overflow):
    # With one signed bit, AP_SAT_SYM gives -1 and so is not symmetric. `build` refuses that format.
    every = (Fixed(*shape, rounding, overflow) for shape in SHAPES)
    return [chosen for chosen in every if chosen.codes.low < chosen.codes.high]


@pytest.fixture(scope="module")
def vendor(compiler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vendor")
    every = [chosen for mode in MODES for chosen in formats(*mode)]
    calls = "".join(f"convert<{format_type(chosen)}>();\n" for chosen in every)
    source = PROGRAM % (CODES[0], CODES[-1], "ap_fixed<10, 5>", calls)
    (folder / "convert.cpp").write_text(source)
    subprocess.run([*compiler, "convert.cpp", "-o", "convert"], cwd=folder, check=True)
    lines = subprocess.check_output([folder / "convert"], text=True).splitlines()
    return {
        chosen: [int(word) for word in line.split()]
        for chosen, line in zip(every, lines, strict=True)
    }


def in_a_step(targets):
    def rule(step):
        for number in range(len(targets)):
            step.output(f"to{number}", step.x.quantize(f"to{number}", "activation"))

    named = {f"to{number}": str(chosen) for number, chosen in enumerate(targets)}
    graph = trace(rule, Step(batch=1, features=len(CODES)))
    program = bind(graph, Numerics(default=str(SOURCE), **named))
    outputs = ReferenceEngine(program).run({}, Feed({"x": CODES[None]}, np.array([[0]]))).outputs
    return [outputs[name][0].tolist() for name in named]


@pytest.mark.parametrize(("rounding", "overflow"), MODES)
def test_a_mode_equals_the_vendors(vendor, rounding, overflow):
    targets = formats(rounding, overflow)
    for chosen, stepped in zip(targets, in_a_step(targets), strict=True):
        assert chosen.encode(SOURCE.decode(CODES)).tolist() == vendor[chosen], chosen
        assert stepped == vendor[chosen], chosen
