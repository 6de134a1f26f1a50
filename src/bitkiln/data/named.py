"""The data sets that are known by name: digits and MNIST."""

import hashlib
import os
import struct
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.idx import idx_rows, read_idx
from bitkiln.data.rows import Rows
from bitkiln.errors import InputError


class Sizes(NamedTuple):
    features: int
    classes: int
    rows: int
    test_rows: int


SIZES = {"digits": Sizes(64, 10, 1797, 0), "mnist": Sizes(784, 10, 60_000, 10_000)}

MNIST_MIRRORS = (
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
)
# Of the uncompressed files, so that any faithful copy passes, however it was packed.
MNIST_MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}


def read_digits() -> Rows:
    """scikit-learn's 8×8 digits, read from its file, because importing it takes a second."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise InputError("The digits come with scikit-learn. Run: pip install scikit-learn")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return Rows("digits", table[:, :-1].copy(), table[:, -1:], full_scale=16.0, has_classes=True)


def read_mnist() -> tuple[Rows, Rows]:
    folder = data_folder() / "mnist"
    images, labels, test_images, test_labels = (_mnist_array(folder, name) for name in MNIST_MD5)
    return idx_rows("mnist", images, labels), idx_rows("mnist", test_images, test_labels)


def data_folder() -> Path:
    """BITKILN_DATA, or else the user's cache."""
    if folder := os.environ.get("BITKILN_DATA"):
        return Path(folder).expanduser()
    import pooch

    return Path(pooch.os_cache("bitkiln"))


def _mnist_array(folder: Path, name: str) -> NDArray[Any]:
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if os.path.isfile(path := folder / spelling):  # noqa: PTH113 - never raises
            array = read_idx(path)
            if not _is_genuine(array, name):
                raise InputError(
                    f"{path} does not have MNIST's checksum. Delete it to download it again; "
                    "for other IDX data, name the folder in data.source."
                )
            return array
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
            partial = Path(scratch) / f"{name}.gz"
            array = _download(name, partial, folder)
            partial.replace(folder / partial.name)
    except OSError as error:
        raise InputError(
            f"{name}.gz is not in {folder}, and cannot be saved there: {error.strerror}. "
            "Set BITKILN_DATA to a writable folder, or to one that holds mnist/."
        ) from None
    return array


def _download(name: str, partial: Path, folder: Path) -> NDArray[Any]:
    import pooch

    own_mirror = os.environ.get("BITKILN_MNIST_URL")
    failures = []
    for mirror in (own_mirror,) if own_mirror else MNIST_MIRRORS:
        url = f"{mirror.rstrip('/')}/{partial.name}"
        print(f"Downloading {url}", file=sys.stderr)
        try:
            pooch.HTTPDownloader(timeout=20, chunk_size=1 << 16)(url, str(partial), None)
            if _is_genuine(array := read_idx(partial), name):
                return array
            cause = "wrong checksum"
        except InputError:
            cause = "not a whole IDX file"
        except OSError as error:  # the errors of requests are among these
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
        failures.append(f"{url}: {cause}")
    raise InputError(
        f"Could not download MNIST ({'; '.join(failures)}). Put its four files in {folder}, "
        'or use source = "digits", which needs no network.'
    )


def _is_genuine(array: NDArray[Any], name: str) -> bool:
    header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
    digest = hashlib.md5(header, usedforsecurity=False)
    digest.update(array.data)
    return digest.hexdigest() == MNIST_MD5[name]
