"""Cut a netlist into stages of about one carry chain each."""

from dataclasses import dataclass

from bitkiln.hardware.gates import Netlist

# Rough delays in levels of logic. Shifts and masks are wiring.
_STAGE_DELAY = 4
_DELAYS = {"input": 1, "add": 3, "sub": 3, "less": 3, "below": 2, "mux": 1, "clamp": 1}
# These take their arguments from registers and end in one; a block RAM's output is slow.
_CLOCKED = {"mul": 0, "lookup": _STAGE_DELAY}


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Gate `n` has its value `stages[n]` cycles after the inputs, and the outputs at `latency`.

    It takes new inputs in every cycle and never stalls.
    """

    netlist: Netlist
    stages: tuple[int, ...]
    latency: int

    def reads_at(self, index: int) -> int:
        """The stage in which a gate reads its arguments."""
        return self.stages[index] - (self.netlist.gates[index].op in _CLOCKED)


def pipeline(netlist: Netlist) -> Pipeline:
    times: list[tuple[int, int]] = []  # stage, and delay within it
    for gate in netlist.gates:
        stage, delay = max((times[arg] for arg in gate.args), default=(0, 0))
        own = _DELAYS.get(gate.op, 0)
        if gate.op in _CLOCKED:
            times.append((stage + (delay > 0) + 1, _CLOCKED[gate.op]))
        else:
            times.append((stage, delay + own) if delay + own <= _STAGE_DELAY else (stage + 1, own))
    ends = [times[output][0] + (times[output][1] > 0) for output in netlist.outputs]
    return Pipeline(netlist, tuple(stage for stage, _ in times), max([1, *ends]))
