"""Finds the fewest cycles that the compiler leaves between each kind of result and each kind of use.

nvcc -cubin -arch=sm_90a tools/latencies/chains.cu -o chains.cubin
nvcc -cubin -arch=sm_90a tools/encodings/kernels.cu -o kernels.cubin
python -m tools.latencies chains.cubin kernels.cubin LIBRARY... > src/pushtrace/sass/check/compiler.tsv
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.sass.check.distances import Dependence, Pair, dependences
from pushtrace.sass.check.findings import Hazard
from pushtrace.sass.check.latencies import LearnedLatency, learned_lines
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.cfg import ControlFlowGraph
from pushtrace.sass.ir.operation import Operation
from tools.latencies.sampling import sampled_kernels

_HORIZON, _MATRIX_HORIZON = 16, 40
"""Beyond any fixed latency."""


def _horizon(result: str) -> int:
    return _MATRIX_HORIZON if "MMA." in result else _HORIZON


def _is_witness(cfg: ControlFlowGraph, dependence: Dependence, rivals: list[Dependence]) -> bool:
    """Nothing but this dependence can explain the stall: only idle instructions part the two."""
    second = cfg.operations[dependence.second]
    # Before a load into its own address register, the compiler leaves what a write after a write needs.
    if second and second.unit.is_variable and second.reads & second.writes & dependence.registers:
        return False
    is_read = dependence.pair.hazard is Hazard.READ_AFTER_WRITE
    between = cfg.operations[dependence.first + 1 : dependence.second]
    return (
        dependence.first < dependence.second
        and all(operation and _is_idle(operation) for operation in between)
        and all(
            each.pair == dependence.pair or (is_read and each.first == dependence.first) for each in rivals
        )
    )


def _is_idle(operation: Operation) -> bool:
    return operation.syntax.opcode in ("NOP", "UIADD3") and not operation.writes


class Learner:
    def __init__(self) -> None:
        self._least: dict[Pair, LearnedLatency] = {}

    def study(self, kernels: Iterable[Kernel]) -> int:
        """Returns how many instructions they had."""
        instructions = 0
        for kernel in kernels:
            instructions += len(kernel.instructions)
            cfg = ControlFlowGraph(kernel.instructions)
            by_second: dict[int, list[Dependence]] = defaultdict(list)
            for dependence in set(dependences(cfg, _horizon)):
                by_second[dependence.second].append(dependence)
            for rivals in by_second.values():
                for dependence in rivals:
                    self._note(cfg, dependence, rivals)
        return instructions

    def _note(self, cfg: ControlFlowGraph, dependence: Dependence, rivals: list[Dependence]) -> None:
        pair, cycles = dependence.pair, dependence.cycles
        least = self._least.get(pair)
        if least is None or cycles <= least.cycles:
            earlier = least.witnesses if least and least.cycles == cycles else 0
            self._least[pair] = LearnedLatency(pair, cycles, earlier + _is_witness(cfg, dependence, rivals))

    def learned(self) -> list[LearnedLatency]:
        return list(self._least.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="cubins or libraries with sm_90 code")
    parser.add_argument("--sample", type=int, default=500_000, help="instructions to take from each")
    arguments = parser.parse_args()
    learner = Learner()
    print("# The fewest cycles that the compiler leaves on sm_90, and how often it stalls for just that.")
    print("# Written by `python -m tools.latencies` from these files:")
    for path in arguments.files:
        print(f"#   {path.name}: {learner.study(sampled_kernels(path, arguments.sample)):,} instructions")
    print(*learned_lines(learner.learned()), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (PushtraceError, OSError) as error:
        sys.exit(str(error))
