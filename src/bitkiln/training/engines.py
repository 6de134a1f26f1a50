"""Choosing an engine."""

import os
from typing import Literal, get_args

from bitkiln.errors import InputError, suggestion
from bitkiln.graph.engine import Engine
from bitkiln.graph.program import Program
from bitkiln.graph.reference import ReferenceEngine

EngineName = Literal["native", "reference"]


def make_engine(program: Program, engine: EngineName = "native", threads: int = 1) -> Engine:
    if engine not in get_args(EngineName):
        raise InputError(f"Unknown engine {engine!r}. {suggestion(engine, get_args(EngineName))}")
    if threads < 1:
        raise InputError(f"threads is {threads}. Use 1 or more.")
    if engine == "reference":
        return ReferenceEngine(program)
    from bitkiln.native.reuse import native_engine

    # Threads wait for each other by spinning, so more of them than cores would only get in the way.
    return native_engine(program, min(threads, available_cores()))


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
