"""Sharing engines between runs: for a small model, planning costs as much as many epochs."""

import json
import math
from dataclasses import dataclass, field
from functools import lru_cache

from bitkiln.graph import nodes
from bitkiln.graph.program import Program
from bitkiln.graph.storage import graph_to_json
from bitkiln.native.engine import NativeEngine

_MOST_KEPT_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class _Keyed:
    key: str
    program: Program = field(compare=False)


def native_engine(program: Program, threads: int) -> NativeEngine:
    graph = program.graph
    if sum(math.prod(node.shape) for node in graph.all(nodes.Named)) > _MOST_KEPT_ELEMENTS:
        return NativeEngine(program, threads)
    formats = {name: str(chosen) for name, chosen in program.formats.items()}
    key = json.dumps([graph_to_json(graph), formats, program.numerics.model_dump()])
    return _kept(_Keyed(key, program), threads)


@lru_cache(maxsize=8)
def _kept(keyed: _Keyed, threads: int) -> NativeEngine:
    return NativeEngine(keyed.program, threads)
