"""Starting weights from a file."""

from pathlib import Path

from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.program import Arrays, Program


def read_weights(path: Path) -> Arrays:
    """The real values of the tensors in a file."""
    from safetensors.numpy import load_file

    return load_file(path)


def starting_state(weights: Arrays, program: Program) -> Arrays:
    """The codes of those of the program's states that `weights` gives."""
    shapes = {state.name: state.shape for state in program.graph.all(nodes.State)}
    for name, values in weights.items():
        if shapes.get(name) != values.shape:
            raise InputError(f"The model has no {name} of shape {values.shape}.")
    return {name: program.encode(name, values) for name, values in weights.items()}
