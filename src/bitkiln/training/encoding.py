"""Rows of data as the codes that a program reads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic.formats import Fixed, Float, Format
from bitkiln.arithmetic.interval import Interval
from bitkiln.data import Dataset, Split
from bitkiln.graph.engine import Observed
from bitkiln.graph.program import Program

_CHUNK_ELEMENTS = 1 << 15  # temporaries stay in cache
_ALWAYS_KEPT_BYTES = 100 << 20

Rows = NDArray[Any]


class EncodedRows:
    """`target`'s codes for `to_real(raw)`, made when they are indexed.

    `to_real` must keep the order of the values within each column. `compact` takes a pass over
    the rows to find the smallest type for their codes.
    """

    def __init__(
        self, raw: Rows, to_real: Callable[[Rows], Rows], target: Format, compact: bool = True
    ) -> None:
        self._raw, self._to_real, self._target = raw, to_real, target.deterministic
        self.shape, self.size = raw.shape, raw.size
        self.dtype = self._code_type(compact)
        self._table: Rows | None = None
        if raw.dtype == np.uint8 and len(raw) > 1024:
            # Bytes have few values, so encode those once for each column.
            table = self._encode(np.tile(np.arange(256.0)[:, None], raw.shape[1]))
            self._table = table.T.astype(self.dtype).ravel()
            alike = (table == table[:, :1]).all()
            self._starts = None if alike else 256 * np.arange(raw.shape[1])

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, index: slice | Rows) -> Rows:
        raw = self._raw[index]
        codes, size = np.empty(raw.shape, self.dtype), max(_CHUNK_ELEMENTS // raw.shape[1], 1)
        for start in range(0, len(raw), size):
            codes[start : start + size] = self._encode(raw[start : start + size])
        return codes

    def _encode(self, raw: Rows) -> Rows:
        if self._table is None:
            return self._target.encode(self._to_real(raw))
        return self._table.take(raw if self._starts is None else raw + self._starts)

    def _code_type(self, compact: bool) -> np.dtype[Any]:
        target = self._target
        if isinstance(target, Float):
            return np.dtype(target.name)
        bits = target.codes.signed_bits
        if compact and bits > 16:
            ends = self._to_real(np.array([self._raw.min(axis=0), self._raw.max(axis=0)]))
            if not _misfits(ends, target):
                codes = target.encode(ends)
                bits = Interval(int(codes.min()), int(codes.max())).signed_bits
        return np.dtype("int16" if bits <= 16 else "int32" if bits <= 32 else "int64")


Codes = Rows | EncodedRows


def encode_rows(raw: Rows, to_real: Callable[[Rows], Rows], target: Format) -> Codes:
    """All the codes at once, unless they would take much more memory than the rows do."""
    encoded = EncodedRows(raw, to_real, target)
    affordable = encoded.size * encoded.dtype.itemsize <= max(raw.nbytes, _ALWAYS_KEPT_BYTES)
    return encoded[:] if affordable else encoded


def encode_targets(program: Program, dataset: Dataset, split: Split) -> dict[str, Codes]:
    """The input `y`, if the program reads it."""
    if "y" not in program.formats or split.targets is None:
        return {}
    if dataset.target_scaling is not None:
        return {"y": encode_rows(split.targets, dataset.target_scaling.apply, program.formats["y"])}
    dtype = program.float_format.name if program.float_format else "int8"
    one_hot = np.zeros((len(split), dataset.layout.outputs), dtype)
    one_hot[np.arange(len(split)), split.targets] = 1
    return {"y": one_hot}


def observe_data(program: Program, dataset: Dataset) -> dict[str, Observed]:
    """The range of the training data, and how many of its values do not fit their format."""
    found = {}
    for name, (raw, scaling) in dataset.training_values().items():
        if name not in program.formats:
            continue
        ends, chosen = scaling.ends(raw), program.formats[name]
        overflows = 0
        if isinstance(chosen, Fixed) and _misfits(ends, chosen):
            chunks = np.array_split(raw, -(-raw.size // _CHUNK_ELEMENTS))
            overflows = sum(_misfits(scaling.apply(chunk), chosen) for chunk in chunks)
        found[name] = Observed(float(ends.min()), float(ends.max()), overflows)
    return found


def _misfits(values: Rows, chosen: Fixed) -> int:
    """Rounding moves a value by less than a step; only overflow moves it further."""
    return int((np.abs(chosen.deterministic.quantize(values) - values) >= chosen.step).sum())
