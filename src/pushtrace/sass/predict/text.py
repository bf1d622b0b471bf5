"""A prediction as text: its totals, its assumptions, and a listing with what each instruction waited for."""

import functools
import heapq
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from pushtrace.sass.ir.notation import format_control
from pushtrace.sass.predict.grid.output import estimate_rows
from pushtrace.sass.predict.report import KernelReport, shares
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, percent

_WIDTH, _TEXT_WIDTH, _BAR_WIDTH = 110, 44, 8
_LONG_LISTING, _HOTTEST = 40, 5
_table = functools.partial(table_lines, indent=2)


def _assumptions(report: KernelReport) -> Iterator[str]:
    for sentence in report.assumptions:
        yield from textwrap.wrap(
            printable(sentence),
            _WIDTH,
            initial_indent="  - ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )


def _sub_cores(report: KernelReport) -> list[str]:
    rows = [
        [str(number), f"{issued:,}", percent(issued, report.cycles), " ".join(map(str, warps))]
        for number, warps, issued in report.profile.sub_cores
    ]
    return _table([["sub-core", "issued", "of cycles", "warps"], *rows], ">>><")


def _causes(report: KernelReport) -> list[str]:
    every, own = report.profile.totals, report.followed.totals
    columns = {f"warp {report.followed.run.warp}": own}
    if len(report.profile.warps) > 1:
        columns["all warps"] = every
    spent = [(dict(shares(each.issued, each.waits)), each.cycles) for each in columns.values()]
    rows = [["", *(cell for heading in columns for cell in (heading, "")), ""]]
    for category, _ in sorted(shares(every.issued, every.waits), key=lambda share: -share.cycles):
        parts = ((cycles.get(category, 0), whole) for cycles, whole in spent)
        cells = (cell for part, whole in parts for cell in (f"{part:,}", percent(part, whole)))
        rows.append([category.name, *cells, category.meaning])
    return _table(rows, f"<{'>>' * len(columns)}<")


def _spread(cycles: Sequence[int]) -> str:
    if not cycles:
        return "-"
    return f"{cycles[0]:,}" if min(cycles) == max(cycles) else f"{min(cycles):,} to {max(cycles):,}"


def clock_rows(report: KernelReport) -> list[list[str]]:
    """Return a heading and a row for each pair of successive clock reads, or nothing without such a pair."""
    followed, warps = report.followed, report.profile.warps.values()
    rows = [["from", "to", "times", f"warp {followed.run.warp}", "all warps"]]
    for interval in sorted({interval for warp in warps for interval in warp.intervals}):
        own = followed.intervals.get(interval, [])
        every = [cycles for warp in warps for cycles in warp.intervals.get(interval, ())]
        rows.append([*map(report.name, interval), f"{len(own):,}", _spread(own), _spread(every)])
    return [row if len(warps) > 1 else row[:-1] for row in rows] if len(rows) > 1 else []


def _listing(report: KernelReport, positions: Iterable[int], *, shows_gaps: bool) -> list[str]:
    totals, instructions = report.followed.totals, report.kernel.instructions
    whole, hottest = totals.cycles, max(cost.cycles for cost in totals.costs.values())
    rows = [["", "share", "runs", "first", "instruction"]]
    before = None
    for position in positions:
        cost, instruction = totals.costs[position], instructions[position]
        if shows_gaps and before is not None and (skipped := position - before - 1):
            rows.append(["", "", "", "", f"... {counted(skipped, 'instruction')} not run"])
        before = position
        bar = "#" * (_BAR_WIDTH * cost.cycles // hottest)
        code = f"{instruction.offset:04x} {format_control(instruction.control)} "
        code += f"{report.text(position):{_TEXT_WIDTH}}  {report.mean_waits(cost)}"
        rows.append([bar, percent(cost.cycles, whole), f"{cost.count:,}", f"{cost.first_issue:,}", code])
    rows[0][-1] = f"{'instruction':{rows[1][-1].index(']') + 2 + _TEXT_WIDTH}}  cycles waited, each run"
    return _table(rows, ">>>><")


def _section(heading: str, lines: Iterable[str]) -> Iterator[str]:
    yield from ("", heading)
    yield from lines


def report_lines(report: KernelReport) -> Iterator[str]:
    warp, costs = report.followed.run.warp, report.followed.totals.costs
    yield f"{report.title}  [{report.subtitle}]"
    yield f"  {report.headline}"
    if report.estimate:
        yield from _section("The whole launch", _table(estimate_rows(report.estimate), "<<"))
    if report.assumptions:
        yield from _section("Assumptions", _assumptions(report))
    yield from _section("Issue slots", _sub_cores(report))
    yield from _section("Where the cycles went", _causes(report))
    if clocks := clock_rows(report):
        yield from _section("Cycles between clock reads", _table(clocks, "<<>>>"[: len(clocks[0])]))
    if len(costs) > _LONG_LISTING:
        hottest = heapq.nlargest(_HOTTEST, costs, key=lambda position: costs[position].cycles)
        yield from _section(f"Where warp {warp} waited most", _listing(report, hottest, shows_gaps=False))
    heading = f"Warp {warp}, on sub-core {report.followed.run.sub_core}"
    heading += f", takes {counted(report.followed.end, 'cycle')}"
    yield from _section(heading, _listing(report, costs, shows_gaps=True))
