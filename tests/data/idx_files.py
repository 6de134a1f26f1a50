"""An IDX writer, from the format's description."""

import numpy as np

CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def idx_bytes(array):
    header = bytes([0, 0, CODES[array.dtype.name], array.ndim])
    sizes = b"".join(size.to_bytes(4, "big") for size in array.shape)
    return header + sizes + array.astype(array.dtype.newbyteorder(">")).tobytes()


def small_mnist():
    random = np.random.default_rng(0)
    files = {}
    for part, rows in (("train", 30), ("t10k", 9)):
        files[f"{part}-images-idx3-ubyte"] = random.integers(0, 256, (rows, 4, 5), dtype=np.uint8)
        files[f"{part}-labels-idx1-ubyte"] = np.arange(rows, dtype=np.uint8) % 3
    return files
