"""The gate that every segment passes before its first doorbell."""

from collections.abc import Collection, Sequence

from pushtrace.driver.gpu import ARCHITECTURE
from pushtrace.driver.memory import Allocation
from pushtrace.errors import PushtraceError
from pushtrace.hw.gpfifo import LARGEST_SEGMENT
from pushtrace.model import BareModel, Finding


def require_valid(segments: Sequence[bytes], allocations: Collection[Allocation]) -> None:
    """Apply `check`'s rules, with only these allocations mapped. Others may yet end a wait."""
    findings: list[Finding] = []
    model = BareModel(ARCHITECTURE, findings.append)
    for allocation in allocations:
        model.map(allocation.address, allocation.size)
    for segment in segments:
        if len(segment) > LARGEST_SEGMENT:
            raise PushtraceError(
                f"a batch of {len(segment):,} bytes is more than one entry's {LARGEST_SEGMENT:,}: split it"
            )
        model.feed(segment)
    model.finish()
    for finding in findings:
        if finding.rule not in ("wait", "cycle"):
            raise PushtraceError(f"the batch was not sent, because {finding.message} (rule `{finding.rule}`)")
