"""IDX files, the format of MNIST, alone or as a folder."""

import gzip
import io
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.limits import check_size
from bitkiln.data.rows import Rows, checked_numbers, full_scale, reading
from bitkiln.errors import InputError

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(^|[-_.])idx\d*($|[-_.])|ubyte", re.IGNORECASE)
_TEST = re.compile(r"t10k|(?<![a-z])test", re.IGNORECASE)
_READ_BYTES = 1 << 20


def is_idx_name(path: Path) -> bool:
    return bool(_NAME.search(path.name)) and not path.name.startswith(".")


def read_idx(path: Path) -> NDArray[Any]:
    """The array in an IDX file, which may be gzipped."""
    with reading(path, "an IDX file", EOFError, zlib.error), path.open("rb") as file:
        return parse_idx(gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file, str(path))


def parse_idx(stream: io.BufferedIOBase, origin: str) -> NDArray[Any]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not 0 < magic[3] <= 8:
        raise InputError(f"{origin} is not an IDX file: it starts with {magic!r}.")
    sizes = stream.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise InputError(f"{origin} is truncated inside its header. Copy it again.")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if 0 in shape:
        raise InputError(f"{origin} has no rows of data: its shape is {shape}.")
    check_size(origin, shape[0], math.prod(shape[1:]))
    dtype = np.dtype(_DTYPES[magic[2]])
    expected = math.prod(shape) * dtype.itemsize
    content = bytearray()  # grows with what is really there, whatever the header claims
    while len(content) <= expected and (piece := stream.read(_READ_BYTES)):
        content += piece
    if len(content) < expected:
        raise InputError(
            f"{origin} is truncated: its header promises {expected:,} bytes of data, "
            f"and it has {len(content):,}. Copy it again."
        )
    if len(content) > expected:
        raise InputError(f"{origin} has more data than its header's shape {shape}. Copy it again.")
    return np.frombuffer(content, dtype).reshape(shape)


def idx_rows(origin: str, images: NDArray[Any], labels: NDArray[Any] | None) -> Rows:
    features = checked_numbers(origin, images)
    if labels is None:
        return Rows(origin, features, full_scale=full_scale(images))
    if len(labels) != len(images):
        raise InputError(f"{origin} has {len(images):,} rows but {len(labels):,} labels.")
    targets = checked_numbers(f"The label file of {origin}", labels)
    has_classes = labels.dtype.kind != "f" and targets.shape[1] == 1
    return Rows(origin, features, targets, full_scale=full_scale(images), has_classes=has_classes)


def read_idx_file(path: Path, *, labelled: bool = True) -> Rows:
    """An IDX file of features, with the labels that lie beside it under the matching name."""
    wanted = _stem(path).replace("images", "labels")
    siblings = _idx_files(path.parent) if labelled and wanted != _stem(path) else []
    labels = next((file for file in siblings if _stem(file) == wanted), None)
    return idx_rows(str(path), read_idx(path), read_idx(labels) if labels else None)


def read_idx_folder(folder: Path) -> tuple[Rows, Rows | None]:
    """Training and test rows. File names tell them apart, and labels from features."""
    found: dict[tuple[bool, bool], Path] = {}
    for path in _idx_files(folder):
        role = bool(_TEST.search(path.name)), bool(re.search("label|target", path.name.lower()))
        if _stem(found.setdefault(role, path)) != _stem(path):
            raise InputError(
                f"{folder} holds both {found[role].name} and {path.name}, and only one can be "
                "used. Name the image files in data.source and data.test."
            )

    def read(test: bool) -> Rows:
        if (test, False) not in found:
            example = f"{'t10k' if test else 'train'}-images-idx3-ubyte"
            raise InputError(
                f"{folder} has no IDX file of {'test' if test else 'training'} features, such as "
                f"{example}. Add it, or name a table or array file in data.source."
            )
        images, labels = found[test, False], found.get((test, True))
        return idx_rows(str(images), read_idx(images), read_idx(labels) if labels else None)

    return read(False), read(True) if any(test for test, _ in found) else None


def _idx_files(folder: Path) -> list[Path]:
    with reading(folder, "a folder"):
        return sorted(path for path in folder.iterdir() if is_idx_name(path) and path.is_file())


def _stem(path: Path) -> str:
    """The name without what differs between copies of one file, or between ranks."""
    return re.sub(r"\.gz$|idx\d*|ubyte|[-_.]", "", path.name.lower())
