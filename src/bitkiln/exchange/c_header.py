"""A run's tensors, scaling and label names as a header for C99 or C++."""

from collections.abc import Iterable, Iterator

import numpy as np

from bitkiln.arithmetic.formats import Fixed
from bitkiln.data import Scaling
from bitkiln.errors import InputError
from bitkiln.exchange.memories import Stored, stored_tensors
from bitkiln.training.results import Run

_PER_LINE = 12
_TAILS = {
    "keep": "",
    "clip": ", clipped to [0, 1]",
    "compress": "; a result z beyond +-4 becomes +-(8 - 4 / (|z| / 4)^(1/4))",
}


def c_header(run: Run) -> bytes:
    model = run.model
    lines = [
        "/* Written by bitkiln. A layer computes x * weight + bias for a row vector x. */",
        "#ifndef BITKILN_WEIGHTS_H\n#define BITKILN_WEIGHTS_H\n\n#include <stdint.h>\n",
        f"/* x = (raw - input_offset) / input_divisor{_TAILS[model.scaling.tails]} */",
        *_scaling("input", model.scaling, model.features),
    ]
    if isinstance(x := model.program.formats["x"], Fixed):
        lines += _format("input", x)
    if model.target_scaling is not None:
        lines.append("\n/* target = prediction * target_divisor + target_offset */")
        lines += _scaling("target", model.target_scaling, len(model.label_names))
    if model.label_names:
        declaration = f"\nstatic const char *const bitkiln_labels[{len(model.label_names)}]"
        lines.append(f"{declaration} = {_braced(map(_string, model.label_names))};")
    for tensor in stored_tensors(run):
        lines += _tensor(tensor)
    return "\n".join([*lines, "\n#endif\n"]).encode()


def _scaling(name: str, scaling: Scaling, columns: int) -> Iterator[str]:
    for kind, numbers in (("offset", scaling.offset), ("divisor", scaling.divisor)):
        values = _braced(map(repr, np.broadcast_to(numbers, columns).tolist()))
        yield f"static const double bitkiln_{name}_{kind}[{columns}] = {values};"


def _format(name: str, chosen: Fixed) -> Iterator[str]:
    yield f"#define BITKILN_{name.upper()}_BITS {chosen.bits}"
    yield f"#define BITKILN_{name.upper()}_FRAC_BITS ({chosen.frac_bits})"


def _tensor(tensor: Stored) -> Iterator[str]:
    chosen, (rows, columns) = tensor.format, tensor.codes.shape
    yield f"\n/* {tensor.title} */"
    if isinstance(chosen, Fixed):
        yield from _format(tensor.name, chosen)
        size = next(size for size in (8, 16, 32) if chosen.bits <= size)
        kind, suffix = f"{'' if chosen.signed else 'u'}int{size}_t", ""
    elif np.isfinite(tensor.codes).all():
        kind, suffix = ("float", "f") if chosen.bits == 32 else ("double", "")
    else:
        raise InputError(f"{tensor.name} holds NaN or infinity, so the training diverged.")
    yield f"static const {kind} bitkiln_{tensor.name}[{rows}][{columns}] = {{"
    for row in tensor.codes.tolist():
        yield _braced(f"{code!r}{suffix}" for code in row) + ","
    yield "};"


def _braced(items: Iterable[str]) -> str:
    cells = list(items)
    lines = (", ".join(cells[at : at + _PER_LINE]) for at in range(0, len(cells), _PER_LINE))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


def _string(text: str) -> str:
    """UTF-8, with octal escapes for all that could end the literal or start a trigraph."""
    plain = (set(range(32, 127))) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'
