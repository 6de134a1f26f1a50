"""A graph as JSON data, so that a stored model predicts without running its rule's code."""

from dataclasses import asdict, fields, is_dataclass
from typing import Any

import numpy as np

from bitkiln.graph import nodes
from bitkiln.graph.nodes import Graph, Initial, Node, Signal

_KINDS: dict[str, type[Node]] = {
    name: kind
    for name, kind in vars(nodes).items()
    if isinstance(kind, type) and issubclass(kind, Node)
}


def graph_to_json(graph: Graph) -> dict[str, Any]:
    index = {node: number for number, node in enumerate(graph.nodes)}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.tolist()
        return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value

    return {
        "nodes": [
            {"op": type(node).__name__, "args": [index[arg] for arg in node.args]}
            | {f.name: plain(getattr(node, f.name)) for f in fields(node) if f.name != "args"}
            for node in graph.nodes
        ],
        "updates": [[index[state], index[new]] for state, new in graph.updates.items()],
        "outputs": {name: index[node] for name, node in graph.outputs.items()},
    }


def graph_from_json(data: dict[str, Any]) -> Graph:
    made: list[Any] = []

    def signal(entry: dict[str, Any]) -> Signal:
        return Signal(entry["name"], entry["role"], entry["like"] and signal(entry["like"]))

    readers: dict[str, Any] = {
        "shape": lambda sizes: (int(sizes[0]), int(sizes[1])),
        "args": lambda numbers: tuple(made[number] for number in numbers),
        "signal": signal,
        "result": signal,
        "initial": lambda entry: Initial(**entry),
        "schedule": np.array,
    }
    for entry in data["nodes"]:
        values = {k: readers[k](v) if k in readers else v for k, v in entry.items() if k != "op"}
        made.append(_KINDS[entry["op"]](**values))
    return Graph(
        {made[state]: made[new] for state, new in data["updates"]},
        {name: made[number] for name, number in data["outputs"].items()},
    )
