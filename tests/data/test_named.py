import functools
import gzip
import hashlib
import http.server
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from data.idx_files import idx_bytes, small_mnist

from bitkiln.data import DataSpec, Layout, describe, load, named
from bitkiln.errors import InputError

MNIST = DataSpec(source="mnist")
IMAGES = "train-images-idx3-ubyte.gz"


def test_digits_are_those_of_scikit_learn():
    from sklearn.datasets import load_digits

    features, labels = load_digits(return_X_y=True)
    data = load(DataSpec(source="digits", test_fraction=0))
    assert np.array_equal(data.scaling.apply(data.train.features), features / 16)
    assert np.array_equal(data.train.targets, labels)


def test_digits_load_without_heavy_imports():
    code = (
        "import sys; from bitkiln.data import *; load(DataSpec(source='digits'));"
        "print({'sklearn', 'scipy', 'polars', 'pooch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"validation_fraction": 0.2},
        {"rows": 99},
        {"task": "unlabelled"},
        {"task": "regression"},
    ],
)
def test_describe_agrees_with_load(keys):
    spec = DataSpec(source="digits", **keys)
    assert describe(spec) == load(spec).layout


def test_mnist_is_described_without_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("BITKILN_DATA", str(tmp_path))
    assert describe(MNIST) == Layout(784, 10, "classification", 60_000)
    assert describe(DataSpec(source="mnist", test_fraction=0.3)).train_rows == 49_000
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif("BITKILN_DATA" not in os.environ, reason="needs MNIST in BITKILN_DATA")
def test_real_mnist():
    data = load(MNIST)
    assert data.layout == describe(MNIST)
    assert data.train.targets[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.scaling.apply(data.test.features).mean() == pytest.approx(0.1325, abs=1e-4)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a server on loopback offers as a small MNIST."""
    served = tmp_path / "served"
    served.mkdir()
    for name, array in small_mnist().items():
        (served / f"{name}.gz").write_bytes(gzip.compress(idx_bytes(array)))
        monkeypatch.setitem(named.MNIST_MD5, name, hashlib.md5(idx_bytes(array)).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("BITKILN_MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("BITKILN_DATA", str(tmp_path / "data"))
        yield served
        server.shutdown()


def test_mnist_is_downloaded_once(mirror, tmp_path, capsys):
    first = load(MNIST)
    assert first.digest == load(DataSpec(source=mirror)).digest
    assert len(list((tmp_path / "data/mnist").iterdir())) == 4
    assert capsys.readouterr().out == ""
    for path in mirror.iterdir():
        path.unlink()
    assert load(MNIST).digest == first.digest


def test_the_next_mirror_is_tried(mirror, monkeypatch):
    url = os.environ["BITKILN_MNIST_URL"]
    monkeypatch.delenv("BITKILN_MNIST_URL")
    monkeypatch.setattr(named, "MNIST_MIRRORS", (f"{url}/gone/", url))
    assert len(load(MNIST).train) == 30


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(idx_bytes(np.zeros((30, 4, 5), np.uint8)), mtime=0), "wrong checksum"),
        (b"<html>Please sign in</html>", "not a whole IDX file"),
        (None, "HTTP 404"),
    ],
)
def test_a_bad_download_leaves_nothing(mirror, tmp_path, content, cause):
    (mirror / IMAGES).unlink() if content is None else (mirror / IMAGES).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(MNIST)
    assert not list((tmp_path / "data/mnist").iterdir())


def test_a_local_copy_is_checked_and_never_written_to(mirror, tmp_path):
    folder = tmp_path / "data/mnist"
    folder.parent.mkdir()
    mirror.rename(folder)
    changed = folder.stat().st_mtime_ns
    assert len(load(MNIST).test) == 9
    assert folder.stat().st_mtime_ns == changed
    (folder / IMAGES).write_bytes(other := idx_bytes(np.zeros((30, 4, 5), np.uint8)))
    with pytest.raises(InputError, match="does not have MNIST's checksum"):
        load(MNIST)
    assert (folder / IMAGES).read_bytes() == other


def test_an_unusable_folder_is_named(mirror, tmp_path):
    (tmp_path / "data").write_text("a file")
    with pytest.raises(InputError, match="Set BITKILN_DATA to a writable folder"):
        load(MNIST)
