"""The routines that lay an operand out for multiplying, cutting all its limbs in one pass.

Each limb's copy lies `limb_jump` bytes after the last. `PEAK` bytes before it stands its largest
magnitude, which tells how soon a sum can overflow.
"""

from dataclasses import dataclass
from functools import cache

from bitkiln.native.assembly import I16, I32, Code, Routine, Type, Value

PEAK = 64  # a cache line


@dataclass(frozen=True)
class Limb:
    """`bits` bits of the value, or its negative, from `shift` up; with the sign if `bits` is 0.

    A `folded` limb has the bits below `shift` added to it.
    """

    shift: int = 0
    bits: int = 0
    negated: bool = False
    folded: bool = False


class _Packer:
    def __init__(self, element: Type, width: int, limbs: tuple[Limb, ...]) -> None:
        self.code, self.row, self._limbs = Code(), element.times(width), limbs
        self.peaks = [self.code.constant(I16.times(width), 0) for _ in limbs]
        self.targets = [self.code["target"] + self.code["limb_jump"] * n for n in range(len(limbs))]

    def read(self, address: Value, row: int, number: int) -> Value:
        """Limb `number` of a row."""
        whole, limb = address.load(self.row, row * self.row.bytes), self._limbs[number]
        if self.row.is_float:
            return whole
        if limb.negated:
            whole = -(whole if limb == Limb(negated=True) else whole.resized(2 * self.row.bits))
        value = (whole >> limb.shift).resized(16)
        if limb.folded:
            value += whole.resized(16) & (1 << limb.shift) - 1
        if limb.bits:
            value &= (1 << limb.bits) - 1
        size = self.code.call(value.type, f"llvm.abs.{value.type.suffix}", value, "i1 false")
        self.peaks[number] = self.peaks[number].intrinsic("umax", size)
        return value

    def finish(self, peaks: list[Value]) -> Routine:
        for target, peak in zip(self.targets, peaks, strict=True):
            target.store(peak.across("umax").resized(64, signed=False), -PEAK)
        return self.code.finish()


@cache
def pack_panels(element: Type, width: int, limbs: tuple[Limb, ...], *, interleave: bool) -> Routine:
    """Copy `rows` rows of `panels` panels. Interleaving makes words of each pair of rows."""
    packer = _Packer(element, width, limbs)
    code = packer.code
    with code.loop(code["panels"], carried=packer.peaks) as panels:
        source = code["source"] + panels.index * code["source_jump"]
        corner = panels.index * code["target_jump"]
        with code.loop(code["rows"], 2, panels.carried) as rows:
            packer.peaks = rows.carried
            pair = source + rows.index * packer.row.bytes
            # Reading everything first lets the limbs share their loads.
            cut = [(packer.read(pair, 0, n), packer.read(pair, 1, n)) for n in range(len(limbs))]
            for target, (even, odd) in zip(packer.targets, cut, strict=True):
                for n, row in enumerate(even.zipped(odd) if interleave else (even, odd)):
                    target.store(row, corner + (rows.index + n) * row.type.bytes)
        panels.carried = rows.carried
    return packer.finish(panels.carried)


@cache
def pack_transposed(element: Type, width: int, limbs: tuple[Limb, ...]) -> Routine:
    """Turn `width` rows, across `panels` panels, into one panel whose depth runs along them."""
    packer = _Packer(element, width, limbs)
    code, lanes = packer.code, width // 2
    vector = (element if element.is_float else I32).times(lanes)
    halves = 2 if element.is_float else 1  # vectors of words in a row of a panel
    with code.loop(code["panels"] * 2, carried=packer.peaks) as squares:
        packer.peaks = squares.carried
        panel, side = squares.index >> 1, squares.index & 1
        source = code["source"] + panel * code["source_jump"] + side * (lanes * packer.row.bytes)
        corner = (panel * (2 * halves * lanes) + side) * vector.bytes
        for number, target in enumerate(packer.targets):
            rows = [packer.read(source, row, number) for row in range(lanes)]
            for half in range(halves):
                if element.is_float:
                    words = [row.shuffle(range(half * lanes, (half + 1) * lanes)) for row in rows]
                else:
                    words = [row.cast("bitcast", vector) for row in rows]
                for depth, column in enumerate(_transposed(words), start=half * lanes):
                    (target + corner).store(column, depth * 2 * vector.bytes)
    return packer.finish(squares.carried)


def _transposed(rows: list[Value]) -> list[Value]:
    """Zipping the upper half of the rows with the lower, log2(n) times, transposes a square."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        rows = [row for n in range(half) for row in rows[n].zipped(rows[n + half])]
    return rows
