"""A prediction as one HTML page: the pictures, and between them the listing with a bar for each line."""

import heapq

from pushtrace.sass.ir.notation import format_control
from pushtrace.sass.predict.grid.output import estimate_rows
from pushtrace.sass.predict.profile import waits_by_cause
from pushtrace.sass.predict.report import KernelReport, Share, shares
from pushtrace.sass.predict.svg import Drawing, rendered
from pushtrace.sass.predict.text import clock_rows
from pushtrace.text.units import counted, percent

MOST_LINES = 2000
_LONG_LISTING = 150
"""A longer one begins folded, so that the pipeline is near."""


def _row(report: KernelReport, position: int) -> tuple[list[Share], list[str]]:
    """Return the parts of an instruction's bar, and its cells."""
    totals, instruction = report.followed.totals, report.kernel.instructions[position]
    cost = totals.costs[position]
    numbers = percent(cost.cycles, totals.cycles), f"{cost.count:,}", f"{cost.first_issue:,}"
    code = f"{instruction.offset:04x}", format_control(instruction.control), report.text(position)
    return shares(cost.count, waits_by_cause([cost])), [*numbers, *code, report.mean_waits(cost)]


def page_html(report: KernelReport, window: range | None) -> str:
    costs = report.followed.totals.costs
    shown = heapq.nlargest(MOST_LINES, costs, key=lambda position: costs[position].cycles)
    heading = f"The {counted(len(costs), 'instruction')} that warp {report.followed.run.warp} ran"
    heading += f": the {MOST_LINES:,} with most cycles" * (len(costs) > MOST_LINES)
    return rendered(
        "page.html",
        report=report,
        summary=Drawing(report).summary(),
        pipeline=Drawing(report).pipeline(window),
        launch=estimate_rows(report.estimate) if report.estimate else [],
        clocks=clock_rows(report),
        heading=heading,
        is_open=len(costs) <= _LONG_LISTING,
        rows=[_row(report, position) for position in sorted(shown)],
        hottest=costs[shown[0]].cycles,
        counted=counted,
    )
