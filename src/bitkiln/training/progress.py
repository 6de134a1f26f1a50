"""How far a run has come. This is all that a checkpoint holds."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from bitkiln.graph.engine import Observed
from bitkiln.graph.program import Arrays


@dataclass
class StageProgress:
    """`best` is the state with the lowest reconstruction error so far, from step `best_step`."""

    state: Arrays
    step: int = 0
    seconds: float = 0.0
    finished: bool = False
    curve: list[dict[str, float]] = field(default_factory=list)
    observed: dict[str, Observed] = field(default_factory=dict)
    trivial_loss: float = float("inf")
    best: Arrays = field(default_factory=dict)
    best_step: int = 0


def to_bytes(stages: list[StageProgress], key: str) -> bytes:
    """A safetensors file, sealed with the run's `key`."""
    from safetensors.numpy import save

    tensors, rest = {}, []
    for number, stage in enumerate(stages):
        fields = dict(vars(stage))
        for kind in ("state", "best"):
            for name, codes in fields.pop(kind).items():
                tensors[f"{number}.{kind}.{name}"] = np.ascontiguousarray(codes)
        rest.append(fields | {"observed": {k: asdict(v) for k, v in stage.observed.items()}})
    tensors["progress"] = np.frombuffer(json.dumps(rest).encode(), np.uint8)
    return save(tensors | {"seal": np.frombuffer(_seal(tensors, key), np.uint8)})


def from_bytes(content: bytes, key: str) -> list[StageProgress] | None:
    """None, unless this is just what `to_bytes` gave for the same `key`."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        tensors = load(content)
        if tensors.pop("seal").tobytes() != _seal(tensors, key):
            return None
    except (SafetensorError, KeyError):
        return None
    stages: list[dict[str, Any]] = json.loads(tensors.pop("progress").tobytes())
    for stage in stages:
        observed = {name: Observed(**seen) for name, seen in stage["observed"].items()}
        stage.update(state={}, best={}, observed=observed)
    for place, codes in tensors.items():
        number, kind, name = place.split(".")
        stages[int(number)][kind][name] = codes
    return [StageProgress(**stage) for stage in stages]


def _seal(tensors: Arrays, key: str) -> bytes:
    digest = hashlib.sha256(key.encode())
    for name, values in sorted(tensors.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.data)
    return digest.digest()
