"""The result of `sass check` as text."""

import sys
from collections.abc import Iterable, Iterator

from pushtrace.sass.architectures import listed
from pushtrace.sass.check.findings import Finding, Hazard, Rule
from pushtrace.sass.check.report import KernelFinding, Report, is_validated
from pushtrace.sass.check.stalls import ACCEPTED_ELSEWHERE, VALIDATED_SM
from pushtrace.sass.cubin.control import Control, set_bits
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.notation import format_control
from pushtrace.sass.ir.operation import registers_in
from pushtrace.sass.ir.waits import GROUP_COUNTER
from pushtrace.text.names import demangle
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted

_MOST_REGISTERS_LISTED = 4
_STATIC = " (a static finding: no wrong result has been shown on hardware)"
_OF_ONE = (Rule.ILLEGAL_STALL, Rule.UNMATCHED)
"""The rules that may be broken by one instruction alone."""


def _registers(finding: Finding) -> str:
    names = list(map(str, registers_in(finding.registers)))
    return ", ".join(names) if len(names) <= _MOST_REGISTERS_LISTED else f"{names[0]} to {names[-1]}"


def message_text(finding: Finding) -> str:
    registers = _registers(finding)
    use = "reads" if finding.hazard is Hazard.READ_AFTER_WRITE else "overwrites"
    if finding.explanation:
        return finding.explanation.message
    if finding.rule is Rule.FENCE:
        return f"the second reads {registers}, which the first wrote, with no WARPGROUP.ARRIVE between them"
    if finding.rule is Rule.ILLEGAL_STALL:
        return "this stall is encoded only with yield, so the instruction is illegal"
    if finding.rule is Rule.REUSE:
        return f"the second reads {registers} from the reuse cache, where the first left an older value"
    if finding.latency is None or finding.cycles is None:
        work = "read" if finding.hazard is Hazard.WRITE_AFTER_READ else "written"
        is_unproven = finding.counter == GROUP_COUNTER and finding.hazard is Hazard.WRITE_AFTER_READ
        return (
            f"the second {use} {registers}, which the first may not have {work} yet" + _STATIC * is_unproven
        )
    acts = {Rule.EARLY_WAIT: f"waits for counter {finding.counter}", Rule.BARRIER_STALL: "issues"}
    act = acts.get(finding.rule, f"{use} {registers}")
    cycles, source, evidence = finding.latency
    basis = f"measured: {evidence}" if source == "measured" else evidence
    return f"the second {act} after {counted(finding.cycles, 'cycle')}, and needs {cycles} ({basis})"


def _differences(old: Control, new: Control) -> Iterator[str]:
    if new.stall != old.stall:
        yield f"set stall {new.stall}"
    if new.yields and not old.yields:
        yield "set yield"
    if new.write_counter != old.write_counter:
        yield f"set write counter {new.write_counter}"
    if new.read_counter != old.read_counter:
        yield f"set read counter {new.read_counter}"
    yield from (f"wait for counter {counter}" for counter in set_bits(new.wait_mask & ~old.wait_mask))
    yield from (f"clear reuse in slot {slot}" for slot in set_bits(old.reuse & ~new.reuse))


def fix_text(kernel_finding: KernelFinding) -> str:
    instructions, finding = kernel_finding.kernel.instructions, kernel_finding.finding
    second = instructions[finding.second].offset
    if finding.explanation:
        return finding.explanation.fix
    if finding.rule is Rule.FENCE:
        return f"before {second:#x}, put WARPGROUP.ARRIVE"
    if finding.counter == GROUP_COUNTER:
        return f"before {second:#x}, put WARPGROUP.DEPBAR.LE gsb0, 0x0, and end the last product with gsb0"
    if not finding.fix and finding.latency and finding.cycles is not None:
        return f"before {second:#x}, put NOPs that stall {finding.latency.cycles - finding.cycles} in all"
    changed = ((instructions[position], control) for position, control in finding.fix)
    return "; ".join(
        f"at {old.offset:#x}, {' and '.join(_differences(old.control, new))}" for old, new in changed
    )


def _finding_lines(kernel_finding: KernelFinding) -> Iterator[str]:
    kernel, finding = kernel_finding
    hazard = f" ({finding.hazard})" if finding.hazard else ""
    arch = kernel.arch + ("" if is_validated(kernel.arch) else ", unvalidated")
    yield f"{finding.rule}{hazard}: {demangle(kernel.name)} in {kernel.origin} ({arch})"
    positions = (
        [finding.first]
        if finding.rule in _OF_ONE and finding.first == finding.second
        else [finding.first, finding.second]
    )
    for each in (kernel.instructions[position] for position in positions):
        control = format_control(each.control, with_reuse=finding.rule is Rule.REUSE)
        yield f"  /*{each.offset:04x}*/ {control}  {each.text or f'.word {each.word:#034x}'}"
    yield f"  {message_text(finding)}"
    yield f"  fix: {fix_text(kernel_finding)}"


def _summary_lines(report: Report) -> Iterator[str]:
    result = counted(len(report.findings), "finding") if report.findings else "no findings"
    if not report.findings and not report.is_complete:
        result = "no verdict: nothing found"
    scope = f"{counted(report.kernels.total(), 'kernel')} for {listed(report.kernels)}"
    instructions = counted(report.instructions, "instruction")
    yield f"{result} in {scope}: {report.analysed:,} of {instructions} analysed"
    yield from (f"  {count:,} not analysed: {reason}" for reason, count in report.unanalysed.most_common())
    if report.unvalidated:
        yield (
            f"  unvalidated: {listed(report.unvalidated)} was held to the rules of sm_{VALIDATED_SM}, "
            f"with no latency above {ACCEPTED_ELSEWHERE}: a finding may be false, and a hazard may be missed"
        )


def report_lines(report: Report) -> Iterator[str]:
    for kernel_finding in report.findings:
        yield from map(printable, _finding_lines(kernel_finding))
    yield from map(printable, _summary_lines(report))


def with_progress(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """On a terminal, count the instructions as they pass. A library's total is not known beforehand."""
    if not sys.stderr.isatty():
        yield from kernels
        return
    from rich.console import Console

    with Console(stderr=True).status("reading") as status:
        done = 0
        for kernel in kernels:
            yield kernel
            done += len(kernel.controls)
            status.update(f"checked {counted(done, 'instruction')}")
