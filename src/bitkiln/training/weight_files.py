"""Files of weights: what bitkiln notes in its own, and how any is read."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bitkiln.data import Scaling
from bitkiln.data.rows import reading
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.program import Arrays, Program
from bitkiln.training.stages import MAX_STATE_ELEMENTS

if TYPE_CHECKING:
    from bitkiln.training.results import Run

RUN_WEIGHTS = "weights.safetensors"
NOTES = "bitkiln"  # a metadata key in safetensors, and an array of text in npz
NOTES_VERSION = 1
_MAX_BYTES = 8 * MAX_STATE_ELEMENTS + (1 << 26)
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_SAVE = 'safetensors.torch.save_file(model.state_dict(), "weights.safetensors")'


@dataclass(frozen=True)
class Origin:
    """The data that bitkiln trained some weights on."""

    scaling: Scaling
    target_scaling: Scaling | None
    label_names: tuple[str, ...]
    feature_names: tuple[str, ...] | None
    training_only: tuple[str, ...]
    """Tensors that no prediction reads, such as velocities."""


@dataclass(frozen=True)
class Weights:
    """Real values under the names and in the layouts of their `source`."""

    source: str
    tensors: Arrays
    activation: str | None = None
    origin: Origin | None = None


def predicting_states(program: Program) -> set[str]:
    return {state.name for state in program.inference().graph.all(nodes.State)}


def notes(run: Run) -> dict[str, Any]:
    """What someone needs besides a run's tensors, in order to use them."""
    model, spec = run.model, run.experiment.model
    layered = spec.kind != "rbm" and not spec.rule
    return {
        "format_version": NOTES_VERSION,
        "activation": spec.activation if layered else None,
        "scaling": model.scaling.to_json(),
        "target_scaling": model.target_scaling and model.target_scaling.to_json(),
        "label_names": model.label_names,
        "feature_names": model.feature_names,
        "training_only": sorted(run.weights.keys() - predicting_states(model.program)),
    }


def to_safetensors(run: Run) -> bytes:
    from safetensors.numpy import save

    return save(run.weights, {NOTES: json.dumps(notes(run))})


def of_run(run: Run) -> Weights:
    return _noted("The run", dict(run.weights), json.dumps(notes(run)))


def of_mapping(source: str, tensors: Mapping[str, Any]) -> Weights:
    """From arrays, or from anything that converts to them, such as a PyTorch state dict."""
    arrays = {}
    for name, tensor in tensors.items():
        with reading(f"{source}: {name}", "an array", TypeError, ValueError, RuntimeError):
            arrays[str(name)] = np.asarray(tensor.detach() if hasattr(tensor, "detach") else tensor)
    return Weights(source, arrays)


def read_weights(path: Path) -> Weights:
    """Read a safetensors, npz or ONNX file, or the weights in a run's folder."""
    with reading(path, "a file of weights"):
        path = path / RUN_WEIGHTS if path.is_dir() else path
        _check_size(path, path.stat().st_size)
    match path.suffix.lower():
        case ".safetensors":
            return _read_safetensors(path)
        case ".npz":
            return _read_npz(path)
        case ".onnx":
            from bitkiln.training.onnx_mlp import read_mlp

            return Weights(str(path), *read_mlp(path))
        case ".pt" | ".pth" | ".ckpt" | ".pkl" | ".bin":
            raise InputError(f"{path} is a pickle, which can run code when loaded. Use {_SAVE}.")
    raise InputError(f"{path}: starting weights come as .safetensors, .npz, .onnx or a run folder.")


def _read_safetensors(path: Path) -> Weights:
    from safetensors import SafetensorError, deserialize, safe_open

    tensors = {}
    with reading(path, "a safetensors file", SafetensorError, ValueError):
        with safe_open(path, "np") as file:
            text = (file.metadata() or {}).get(NOTES)
        # Raw bytes, since NumPy has no bfloat16.
        for name, raw in deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            if raw["dtype"] not in _FLOATS:
                raise not_real(str(path), name, raw["dtype"])
            values = np.frombuffer(raw["data"], _FLOATS[raw["dtype"]]).reshape(raw["shape"])
            if raw["dtype"] == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values
    return _noted(str(path), tensors, text)


def _read_npz(path: Path) -> Weights:
    failures = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError)
    with reading(path, "an npz file of plain arrays", *failures):
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            tensors = {name: np.asarray(archive[name]) for name in archive.files}
    text = str(tensors.pop(NOTES)) if NOTES in tensors else None
    return _noted(str(path), tensors, text)


def not_real(source: str, name: str, kind: object) -> InputError:
    return InputError(
        f"{source}: {name} holds {kind} values. Only the floating-point weights and biases of "
        "linear layers can be loaded; fold batch normalisation into them, and dequantise."
    )


def _noted(source: str, tensors: Arrays, text: str | None) -> Weights:
    if text is None:
        return Weights(source, tensors)
    with reading(source, "a file that bitkiln wrote", ValueError, LookupError, TypeError):
        stored = json.loads(text)
        if stored["format_version"] > NOTES_VERSION:
            raise InputError(f"{source} was written by a newer bitkiln. Upgrade bitkiln.")
        origin = Origin(
            Scaling.from_json(stored["scaling"]),
            stored["target_scaling"] and Scaling.from_json(stored["target_scaling"]),
            tuple(stored["label_names"]),
            stored["feature_names"] and tuple(stored["feature_names"]),
            tuple(stored["training_only"]),
        )
        return Weights(source, tensors, stored["activation"], origin)


def _check_size(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise InputError(
            f"{path} holds {size:,} bytes, more than a model at the limit of "
            f"{MAX_STATE_ELEMENTS:,} values. Use a smaller model."
        )
