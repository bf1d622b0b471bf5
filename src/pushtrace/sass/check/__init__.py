"""Finds the hazards that a kernel's control fields leave open. docs/sass-check.md has the rules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pushtrace.sass.check.barriers import barrier_stalls, missing_fences, unmatched_barriers
from pushtrace.sass.check.counters import early_waits, missing_waits
from pushtrace.sass.check.distances import has_fixed_latency
from pushtrace.sass.check.findings import Finding
from pushtrace.sass.check.latencies import Latencies, hopper_latencies
from pushtrace.sass.check.reuse import stale_reuses
from pushtrace.sass.check.stalls import VALIDATED_SM, illegal_stalls, short_stalls, uses_too_soon
from pushtrace.sass.cubin.kernel import Instruction
from pushtrace.sass.ir.cfg import ControlFlowGraph
from pushtrace.sass.ir.syntax import opcode_of
from pushtrace.sass.ir.units import DOUBLE


class CheckResult(NamedTuple):
    findings: list[Finding]
    """In the order of their second instructions."""
    not_analysed: dict[int, str]
    """The reason, by the position of each instruction whose hazards may have been missed."""
    padding: int
    """How many instructions only fill the kernel's end."""

    @property
    def unanalysed(self) -> Counter[str]:
        return Counter(self.not_analysed.values())


def check_instructions(instructions: Sequence[Instruction], sm: int = VALIDATED_SM) -> CheckResult:
    cfg, latencies = ControlFlowGraph(instructions), hopper_latencies()
    if sm != VALIDATED_SM:
        _mark_slow_doubles(cfg)
    certain, possible = uses_too_soon(cfg, latencies, sm)
    stalls = short_stalls(cfg, certain)
    findings = {*stalls, *illegal_stalls(cfg), *missing_waits(cfg), *early_waits(cfg), *stale_reuses(cfg)}
    if sm == VALIDATED_SM:
        findings.update(barrier_stalls(cfg), unmatched_barriers(cfg), missing_fences(cfg))
    in_order = sorted(findings, key=lambda each: (each.second, each.first, each.rule, each.registers))
    undecided = {
        use.first: f"{use.pair.result} is used sooner than sm_{VALIDATED_SM} allows, and its latency on "
        f"sm_{sm} is not known"
        for use, _ in possible
    }
    return CheckResult(in_order, undecided | dict(_not_analysed(cfg, latencies)), len(cfg.padding))


def _mark_slow_doubles(cfg: ControlFlowGraph) -> None:
    """On a GPU whose FP64 instructions are queued, treat all of them as having a variable latency."""
    doubles = {index: each for index, each in enumerate(cfg.operations) if each and each.unit == DOUBLE}
    if not all(has_fixed_latency(each, cfg.controls[index]) for index, each in doubles.items()):
        for index, each in doubles.items():
            cfg.operations[index] = each._replace(unit=DOUBLE._replace(is_variable=True), slots=())


def _not_analysed(cfg: ControlFlowGraph, latencies: Latencies) -> Iterator[tuple[int, str]]:
    for index, (operation, instruction) in enumerate(zip(cfg.operations, cfg.instructions, strict=True)):
        if instruction.text is None:
            yield index, "nvdisasm rejects it"
        elif operation is None:
            yield index, f"the operands of {opcode_of(instruction.text)} are not known"
        elif index in cfg.unfollowed:
            yield index, cfg.unfollowed[index]
        elif has_fixed_latency(operation, instruction.control):
            unknown = [result.name for result in operation.results if not latencies.knows(result.name)]
            yield from ((index, f"the latency of {name} is not known") for name in unknown[:1])
