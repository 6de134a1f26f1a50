import numpy as np
import pytest

import bitkiln

NAMES = ["=1+1", 'say "hi" */ ??/', "größer"]


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """A CSV file with awkward class names and columns of very different sizes, and its rows."""
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    rows = (np.eye(3, 4)[classes] * 4 + rng.normal(size=(90, 4))) * [1, 1e3, 1e-2, 5] + 7
    quoted = ['"' + name.replace('"', '""') + '"' for name in NAMES]
    lines = [
        ",".join([*map(repr, row), quoted[c]])
        for row, c in zip(rows.tolist(), classes, strict=True)
    ]
    path = tmp_path_factory.mktemp("table") / "log.csv"
    path.write_text("\n".join(["a,b,c,d,kind", *lines]), "utf-8")
    return path, rows, np.array(NAMES)[classes]


@pytest.fixture(scope="session")
def experiment(table):
    return {
        "data": {"source": table[0], "label": "kind"},
        "model": {"hidden": [5]},
        "train": {"epochs": 15},
        "numerics": {"default": "Q6.13", "sigmoid": "pla1", "bias": "Q3.4"},
    }


@pytest.fixture(scope="session")
def run(experiment, tmp_path_factory):
    return bitkiln.train(experiment, out=tmp_path_factory.mktemp("run"))
