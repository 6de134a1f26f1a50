"""The processor that code is generated for, and the compiler that keeps each routine once."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count

import llvmlite.binding as llvm

from bitkiln.native.assembly import Routine


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str

    @staticmethod
    @cache
    def host() -> Machine:
        features = llvm.get_host_cpu_features().flatten()
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def vector_bits(self) -> int:
        """Narrower processors take a 256-bit vector as two registers."""
        return 512 if "+avx512bw" in self.features else 256

    @property
    def accumulators(self) -> int:
        """How many vectors of sums can stay in registers beside the operands."""
        return 24 if self.vector_bits == 512 else 10

    def target(self, *, jit: bool = True) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        # LLVM's tuning for most x86 cores splits the fused multiply-add to save latency. With many
        # independent sums only throughput counts.
        features = self.features + (",+fast-dpwssd" if self.is_x86 else "")
        return target.create_target_machine(
            self.cpu, features.strip(","), opt=2, codemodel="jitdefault" if jit else "small"
        )


def module_text(routines: Mapping[str, Routine]) -> str:
    declarations = {line for routine in routines.values() for line in routine.declarations}
    definitions = (
        f"define zeroext i1 @{name}(i64 %address, i64 %step) nounwind {{\n{routine.body}\n}}"
        for name, routine in routines.items()
    )
    return "\n".join([*sorted(declarations), *definitions])


class Compiler:
    """Routines hold no sizes or addresses, so most programs find theirs compiled already."""

    def __init__(self, machine: Machine) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine.target())
        self._addresses: dict[str, int] = {}
        self._lock = threading.Lock()

    def addresses(self, routines: Iterable[Routine]) -> dict[Routine, int]:
        wanted = set(routines)
        with self._lock:
            missing = {r.body: r for r in wanted if r.body not in self._addresses}
            named = {f"routine{next(_NUMBERS)}": r for r in missing.values()}
            if named:
                module = llvm.parse_assembly(module_text(named))
                module.verify()
                self._engine.add_module(module)
                self._engine.finalize_object()
            for name, routine in named.items():
                self._addresses[routine.body] = self._engine.get_function_address(name)
        return {routine: self._addresses[routine.body] for routine in wanted}


_NUMBERS = count()
compiler_for = cache(Compiler)
