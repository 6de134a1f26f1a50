"""What `predict` and `export` have in common."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.errors import InputError
from bitkiln.files import write_atomically
from bitkiln.training.folder import MANIFEST, load_run
from bitkiln.training.model import Model
from bitkiln.training.results import Run

RunSource = Run | str | os.PathLike[str]


def opened(run: RunSource) -> Run:
    if isinstance(run, Run):
        return run
    path = Path(run)
    if not path.is_dir() and not (path.name == MANIFEST and path.is_file()):
        raise InputError(f"{path} is not a run's folder. Give the folder that `train` stored.")
    return load_run(path if path.is_dir() else path.parent)


def main_output(model: Model) -> str:
    """A supervised model gives its prediction, and an RBM its features."""
    outputs = model.program.graph.outputs
    return next(name for name in ("prediction", "features", "reconstruction") if name in outputs)


def classes(model: Model) -> NDArray[Any]:
    """The label names, as integers if that is what they all are."""
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in model.label_names)
    return np.array(model.label_names).astype(np.int64 if whole else str)


def write_new(files: Mapping[Path, bytes]) -> None:
    """Write all of the files, or none if one would replace something different."""
    for path, content in files.items():
        if os.path.lexists(path) and not _holds(path, content):
            raise InputError(f"{path} exists, with other content. Remove it, or use another --out.")
        if not next(parent for parent in path.absolute().parents if parent.exists()).is_dir():
            raise InputError(f"{path.parent} is not a folder. Use another --out.")
    for path, content in files.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
