"""C simulation: compile a trainer's folder as it is, and send commands to the result."""

import math
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.errors import ToolError
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.program import Arrays, Program
from bitkiln.hls.design import Interface, render
from bitkiln.hls.toolchain import find_compiler, find_headers

_SECONDS_PER_OPERATION = 1e-5  # far more than any healthy run needs
_FLAGS = ("-std=c++14", "-w")


class _Command(IntEnum):
    LOAD = 0
    TRAIN = 1
    PREDICT = 2
    READ = 3


class CSimulation:
    def __init__(
        self, program: Program, top: str, folder: Path, scratch: Path, headers: Path | None = None
    ) -> None:
        self._program, self._interface = program, Interface(program)
        self._folder, self._scratch = folder.resolve(), scratch.resolve()
        self._operations = sum(
            math.prod(node.shape) * getattr(node, "depth", 1) for node in program.graph.nodes
        )
        self._compiler = [*find_compiler(), *_FLAGS, f"-I{find_headers(headers)}"]
        self._compiler += ["-iquote", str(self._folder)]
        driver = self._scratch / "driver.cpp"
        driver.write_text(render("driver.cpp", interface=self._interface, top=top))
        jobs = [
            ["-O1", "-c", str(self._folder / "trainer.cpp"), "-o", "trainer.o"],
            ["-c", str(driver), "-o", "driver.o"],
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._compile, jobs))
        self._compile(["trainer.o", "driver.o", "-o", "driver"])

    def train(self, state: Arrays, feed: Feed) -> tuple[Arrays, Mapping[str, int]]:
        interface = self._interface
        batches = _batches(interface.training_inputs, feed)
        (counts, _), (_, words) = self._run(
            state, feed, {_Command.TRAIN: batches, _Command.READ: _words([])}
        )
        trained = self._tensors({node.name: node for node in interface.states}, words, 1)
        return trained, dict(zip(interface.points, counts.tolist(), strict=True))

    def predict(self, state: Arrays, feed: Feed) -> Arrays:
        batches = _batches(self._interface.inference_inputs, feed)
        ((_, words),) = self._run(state, feed, {_Command.PREDICT: batches})
        return self._tensors(self._interface.outputs, words, len(feed.rows))

    def run_test_bench(self, steps: int) -> None:
        """The folder's own test bench, on the folder's own vectors."""
        self._compile([str(self._folder / "testbench.cpp"), "trainer.o", "-o", "testbench"])
        self._execute("testbench", [str(self._folder / "vectors")], steps)

    def _run(
        self, state: Arrays, feed: Feed, commands: Mapping[_Command, NDArray[np.uint32]]
    ) -> list[tuple[NDArray[np.uint32], NDArray[np.uint32]]]:
        """Load `state`, then give the overflow counts and the output of each command."""
        registers = [len(feed.rows), feed.first_step, feed.seed]
        registers += [feed.coefficients[node.name].item() for node in self._interface.coefficients]
        loaded = _words([state[node.name] for node in self._interface.states])
        with (self._scratch / "commands").open("wb") as file:
            for command, words in {_Command.LOAD: loaded, **commands}.items():
                _words([np.array([command, *registers, len(words)]), words]).tofile(file)
        self._execute("driver", ["commands", "answers"], len(feed.rows))
        rest, answers = np.fromfile(self._scratch / "answers", np.uint32), []
        for command in (_Command.LOAD, *commands):
            head, rest = np.split(rest, [len(self._interface.points) + 2])
            if len(head) < len(self._interface.points) + 2 or head[0]:
                raise ToolError(f"The trainer did not take all input of {command.name}.")
            words, rest = np.split(rest, [int(head[-1])])
            answers.append((head[1:-1], words))
        return answers[1:]

    def _tensors(
        self, wanted: Mapping[str, nodes.Named], words: NDArray[np.uint32], steps: int
    ) -> Arrays:
        sizes = [math.prod(node.shape) for node in wanted.values()]
        if len(words) != steps * sum(sizes):
            raise ToolError(
                f"The trainer sent {len(words)} words where {steps * sum(sizes)} were due."
            )
        parts = np.split(words.reshape(steps, -1), np.cumsum(sizes, dtype=int)[:-1], axis=1)
        return {
            name: part.astype(np.int32 if self._program.fixed(node).signed else np.uint32)
            .astype(np.int64)
            .reshape(-1, node.shape[1])
            for (name, node), part in zip(wanted.items(), parts, strict=False)
        }

    def _compile(self, arguments: Sequence[str]) -> None:
        done = self._call([*self._compiler, *arguments], None)
        if done.returncode:
            lines = done.stdout.splitlines()
            errors = [line for line in lines if "error" in line] or lines
            raise ToolError("The C++ does not compile:\n" + "\n".join(errors[:5]))

    def _execute(self, program: str, arguments: Sequence[str], steps: int) -> None:
        patience = 60 + self._operations * (steps + 1) * _SECONDS_PER_OPERATION
        try:
            done = self._call([str(self._scratch / program), *arguments], patience)
        except subprocess.TimeoutExpired:
            raise ToolError(f"The trainer hung for {patience:.0f} s.") from None
        if done.returncode or "read while empty" in done.stdout:
            what = "The test bench" if program == "testbench" else "The trainer"
            last = "".join(done.stdout.strip().splitlines()[-1:])
            raise ToolError(f"{what} ended with status {done.returncode}. {last}".strip())

    def _call(self, command: list[str], timeout: float | None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            cwd=self._scratch,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout,
        )


def _words(tensors: Sequence[NDArray[Any]]) -> NDArray[np.uint32]:
    return np.concatenate([np.zeros(0, np.uint32), *(t.astype(np.uint32).ravel() for t in tensors)])


def _batches(inputs: Sequence[nodes.Input], feed: Feed) -> NDArray[np.uint32]:
    return _words([feed.data[node.name][rows] for rows in feed.rows for node in inputs])
