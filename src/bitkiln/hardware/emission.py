"""A design as one self-contained Verilog file."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from bitkiln.hardware.design import Design
from bitkiln.hardware.tools import render, yosys


def verilog(design: Design, name: str) -> str:
    """The top module is `name`, and every other module's name starts with it."""
    from bitkiln.hardware.rtl.core import core

    # Amaranth's dots and dollars would need escaping. No name of a rule's has a capital.
    rtlil = re.sub(
        r"\\[\w.$]+",
        lambda found: found[0].replace(".", "_").replace("$", "_N"),
        re.sub(r"(?m)^ *attribute \\(generator|top|amaranth\.\w+) .*\n", "", core(design, name)),
    )
    with TemporaryDirectory(prefix="bitkiln-") as scratch:
        folder = Path(scratch)
        (folder / "core.il").write_text(rtlil)
        yosys(
            "read_rtlil core.il; proc -norom; memory_collect; opt_clean; write_verilog core.v",
            folder,
        )
        modules = (folder / "core.v").read_text()
    return render("core.v", name=name, design=design, modules=modules[modules.index("\n") + 1 :])
