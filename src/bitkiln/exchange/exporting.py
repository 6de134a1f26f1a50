"""`export`: a run's weights or model, as files for other tools."""

import io
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bitkiln.errors import InputError, suggestion
from bitkiln.exchange import memories
from bitkiln.exchange.c_header import c_header
from bitkiln.exchange.onnx_model import onnx_model
from bitkiln.exchange.shared import RunSource, opened, write_new
from bitkiln.training import weight_files
from bitkiln.training.results import Run


def _npz(run: Run) -> bytes:
    buffer = io.BytesIO()
    arrays: dict[str, Any] = dict(sorted(run.weights.items()))
    arrays[weight_files.NOTES] = json.dumps(weight_files.notes(run))
    np.savez(buffer, **arrays)
    return buffer.getvalue()


_SINGLE_FILES: dict[str, tuple[str, Callable[[Run], bytes]]] = {
    "safetensors": ("weights.safetensors", weight_files.to_safetensors),
    "npz": ("weights.npz", _npz),
    "c": ("weights.h", c_header),
    "onnx": ("model.onnx", lambda run: onnx_model(run.model, exact=True)),
    "onnx-float": ("model-float.onnx", lambda run: onnx_model(run.model, exact=False)),
}
_MEMORIES = {"mem": memories.mem, "coe": memories.coe, "mif": memories.mif}
_ALIASES = {"h": "c", "header": "c"}
FORMATS = (*_SINGLE_FILES, *_MEMORIES)


@dataclass(frozen=True)
class Export:
    """`left_out` names the float tensors of a DBN, which have no memory image."""

    files: tuple[Path, ...]
    left_out: tuple[str, ...] = ()

    def summary(self) -> dict[str, Any]:
        """What `bitkiln export --json` prints."""
        return {"files": list(map(str, self.files)), "left_out": list(self.left_out)}


def export(
    run: RunSource,
    *,
    to: str | Sequence[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Export:
    """Write the formats `to` into the folder `out`, by default `export` in the run's folder.

    `out` may also be one file, such as `model.onnx`, whose ending then gives the format.
    """
    run = opened(run)
    if out is None and run.folder is None:
        raise InputError("This run is not stored in a folder, so give out.")
    path = Path(out) if out is not None else Path(run.folder or "", "export")
    ending = _canonical(path.suffix)
    one_file = ending in FORMATS and not path.is_dir()
    names = [to] if isinstance(to, str) else to or [ending if one_file else "safetensors"]
    formats = list(dict.fromkeys(map(_canonical, names)))
    for name in formats:
        if name not in FORMATS:
            raise InputError(f"Unknown format {name!r}. {suggestion(name, FORMATS)}")
    if one_file and (
        ending in _MEMORIES or [f.removesuffix("-float") for f in formats] != [ending]
    ):
        raise InputError(f"{path} cannot hold {' and '.join(formats)}. Name a folder with --out.")

    files: dict[Path, bytes] = {}
    left_out: tuple[str, ...] = ()
    for name in formats:
        if name in _SINGLE_FILES:
            file_name, content = _SINGLE_FILES[name]
            files[path if one_file else path / file_name] = content(run)
            continue
        tensors = memories.stored_tensors(run)
        left_out = tuple(tensor.name for tensor in tensors if not tensor.is_fixed)
        if len(left_out) == len(tensors):
            raise InputError(
                f"A .{name} file holds fixed-point codes, but this run is in floating point. "
                "Train with --set numerics.default=Q6.13, or export --to safetensors."
            )
        for tensor in tensors:
            if tensor.is_fixed:
                files[path / f"{tensor.name}.{name}"] = _MEMORIES[name](tensor)
    write_new(files)
    return Export(tuple(files), left_out)


def _canonical(name: str) -> str:
    name = name.lower().removeprefix(".")
    return _ALIASES.get(name, name)
