"""How many lanes the C++ can afford. Unlike the Verilog's, its kernels share no multipliers."""

from bitkiln.graph import nodes
from bitkiln.graph.lowering import Kernel, lower
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program

Lanes = tuple[int, int]


def affordable(program: Program, lanes: Lanes, multipliers: int) -> Lanes:
    """Halve the longer side until the unrolled multiplications are within `multipliers`."""
    # Prediction calls training's function for a kernel that both have.
    modes = program.training(), program.inference()
    kernels = {(k.total, k.tail): k for mode in modes for k in lower(mode.graph)}.values()
    rows, columns = lanes
    while rows * columns > 1:
        if sum(_multiplications(program, k, rows, columns) for k in kernels) <= multipliers:
            break
        rows, columns = (-(-rows // 2), columns) if rows >= columns else (rows, -(-columns // 2))
    return rows, columns


def _multiplications(program: Program, kernel: Kernel, rows: int, columns: int) -> int:
    def multiplies(node: Node) -> bool:
        """A single bit or a power of two needs no multiplier."""
        ranges = [program.spans[arg].codes for arg in node.args]
        free = (r.bits == 1 or (r.low == r.high and r.magnitude.bit_count() == 1) for r in ranges)
        return isinstance(node, nodes.Matmul | nodes.Mul) and not any(free)

    height, width = kernel.shape
    count = sum(map(multiplies, kernel.tail)) * min(columns, width)
    for term in kernel.terms:
        along = term.node.depth if getattr(term.node, "form", "") == "NT" else width
        count += multiplies(term.node) * min(rows, height) * min(columns, along)
    return count
