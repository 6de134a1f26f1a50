"""Data sets: reading, splitting and scaling, with the same bits on every machine."""

from bitkiln.data.dataset import Dataset, Layout, Split
from bitkiln.data.loading import describe, from_arrays, load, read_rows
from bitkiln.data.scaling import Scaling
from bitkiln.data.spec import DataSpec

__all__ = [
    "DataSpec",
    "Dataset",
    "Layout",
    "Scaling",
    "Split",
    "describe",
    "from_arrays",
    "load",
    "read_rows",
]
