"""What one multiply-accumulate costs, by the widths of its operands."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from bitkiln.hardware.resources import Resources
from bitkiln.hardware.synthesis import count
from bitkiln.hardware.tools import yosys

_ACCUMULATOR_BITS = 48  # a DSP48's own; a wider product gets a wider one
_UNIT = """
module mac_{a}_{b}(input clock, input signed [{a}-1:0] a, input signed [{b}-1:0] b,
                   output reg signed [{total}-1:0] total);
  always @(posedge clock) total <= total + a * b;
endmodule
"""


def mac_costs(widths: Sequence[tuple[int, int]], family: str) -> list[Resources]:
    """Yosys's counts for a Xilinx family, such as "xc5v"."""
    names = [f"mac_{a}_{b}" for a, b in widths]
    units = [_UNIT.format(a=a, b=b, total=max(a + b, _ACCUMULATOR_BITS)) for a, b in widths]
    # One run serves them all, as starting Yosys takes longer than any of them.
    top = ["module all_units;", *(f"(* keep *) {name} {name}_unit();" for name in names)]
    with TemporaryDirectory(prefix="bitkiln-") as scratch:
        folder = Path(scratch)
        (folder / "units.v").write_text("\n".join([*units, *top, "endmodule"]))
        yosys(
            f"read_verilog units.v; synth_xilinx -family {family} -noiopad -top all_units; "
            "tee -q -o cells.json stat -json",
            folder,
        )
        modules = json.loads((folder / "cells.json").read_text())["modules"]
    return [count(modules[f"\\{name}"]["num_cells_by_type"]) for name in names]
