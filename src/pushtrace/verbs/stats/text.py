"""A run's totals, as text."""

from collections import Counter
from collections.abc import Iterator

from pushtrace.hw.classes import engine_role
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, measured_duration, moment, size
from pushtrace.trace.health import breakage
from pushtrace.trace.idle import may_have_times, why_no_times
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.verbs.dump.events import process_title
from pushtrace.verbs.explain.gpu_use_text import busy_text
from pushtrace.verbs.gaps import Gap
from pushtrace.verbs.stats.document import observes_doorbells
from pushtrace.verbs.stats.row_text import row_lines
from pushtrace.verbs.stats.totals import QueryCount, Totals

_MOST_QUERY_ROWS = 4
_MOST_PAUSES_SHOWN = 4
_MOST_PROCESSES_SHOWN = 16


def process_details(process: ProcessReader, pauses: list[Gap]) -> Iterator[str]:
    gpus = ", ".join(gpu.name for gpu in process.whole.gpus.values()) or "unknown GPU"
    roles = Counter(engine_role(channel.engine_classes) for channel in process.whole.channels.values())
    channels = " and ".join(f"{count} {role}" for role, count in roles.items()) or "no"
    yield printable(f"  {gpus}; driver {process.driver or 'unknown'}; {channels} channels")
    yield from (f"  note: {printable(note)}" for note in process.whole.notes)
    if process.file.flags & FileFlag.PAUSED:
        yield f"  paused {_pause_times(pauses, process.origin_ns)}"
    if process.file.flags & FileFlag.DROPPED:
        yield f"  flight recorder: the newest {size(process.file.header.ring_size)}, and older set-up"


def _pause_times(pauses: list[Gap], origin: int) -> str:
    spans = [
        f"from {moment(begin, origin)} to {'the end' if end is None else moment(end, origin)}"
        for _, begin, end in pauses
    ]
    if len(spans) > _MOST_PAUSES_SHOWN:
        spans[_MOST_PAUSES_SHOWN:] = [f"and {counted(len(spans) - _MOST_PAUSES_SHOWN, 'more time')}"]
    return ", ".join(spans) or "before its oldest record"


def _totals_line(totals: Totals) -> str:
    run = totals.run
    doorbells = counted(totals.doorbells, "doorbell")
    if not observes_doorbells(run):
        is_mixed = run.mode == "mixed"
        doorbells = (
            f"{doorbells} trapped, the relayed ones not observed" if is_mixed else "doorbells not observed"
        )
    state = "complete" if run.complete and not run.lost else "INCOMPLETE"
    lost = f"{run.lost:,} LOST" if run.lost else "DAMAGED" if breakage(run) else "nothing lost"
    sent = f"{counted(totals.entries, 'entry', 'entries')}, {size(totals.bytes)} of commands"
    return f"{sent}; {run.mode} mode, {doorbells}; {state}, {lost}"


def _gpu_lines(totals: Totals, *, is_narrowed: bool) -> Iterator[str]:
    processes = totals.run.processes
    if totals.gpu is None:
        if totals.entries:
            reasons = dict.fromkeys(why_no_times(each) for each in processes if each.mode != "none")
            yield f"no GPU times: {'; '.join(reasons)}"
        return
    work = counted(totals.gpu.timed, "kernel, copy or fill", "kernels, copies and fills")
    in_graphs = sum(row.in_graphs for row in totals.rows)
    if totals.gpu.timed:
        graphs = f"; {counted(in_graphs, 'kernel')} ran in graphs" if in_graphs else ""
        yield f"{measured_duration(totals.gpu.total_ns)} of GPU time in {work}{graphs}"
    if totals.drivers_fills_ns:
        fills = measured_duration(totals.drivers_fills_ns)
        yield f"  {fills} of that is the driver's own fills, as when it makes a context or loads code"
    if totals.gpu.untimed:
        work = counted(totals.gpu.untimed, "kernel, copy or fill has", "kernels, copies and fills have")
        yield f"{work} no GPU time, so the totals are lower bounds"
    for process in processes[:_MOST_PROCESSES_SHOWN]:
        owner = f"process {process.pid}: " * (len(processes) > 1)
        for use in totals.gpu_uses.get(process, []):
            yield f"{owner}GPU {use.gpu} was busy for {busy_text(use)}"
        if process.mode != "none" and not may_have_times(process):
            yield f"{owner}no GPU times: {why_no_times(process)}"
    if is_narrowed and any(totals.gpu_uses.values()):
        yield "  that is the span of the selected work, in which other work counts as busy too"


def _query_lines(queries: list[QueryCount]) -> Iterator[str]:
    """The most frequent, and all that failed."""
    rows = [["calls", "queries in the whole recording, which were only counted"]]
    rest = []
    for index, row in enumerate(queries):
        if index < _MOST_QUERY_ROWS or row.failures:
            failed = f" ({row.failures:,} failed, as with error {row.error})" if row.failures else ""
            rows.append([f"{row.count:,}", printable(row.api) + failed])
        else:
            rest.append(row.count)
    if rest:
        rows.append([f"{sum(rest):,}", f"({len(rest):,} more; --json lists them)"])
    yield from table_lines(rows, "><")


def title(run: Run) -> str:
    """The line before `stats_lines`, which is known before the files are read."""
    first, *others = run.processes
    return f"{len(others) + 1:,} processes" if others else process_title(first)


def stats_lines(totals: Totals, sort: str | None, *, is_narrowed: bool) -> Iterator[str]:
    processes = totals.run.processes
    for process in processes[:_MOST_PROCESSES_SHOWN]:
        if len(processes) > 1:
            yield process_title(process)
        yield from process_details(process, totals.pauses[process])
    if more := processes[_MOST_PROCESSES_SHOWN:]:
        yield f"and {len(more):,} more; --json lists them"
    yield ""
    yield _totals_line(totals)
    yield from _gpu_lines(totals, is_narrowed=is_narrowed)
    if totals.fetched_early:
        yield f"{totals.fetched_early:,} were fetched by a busy channel before trap mode had copied them"
    if (kept := totals.kept_setup).calls or kept.entries:
        sent = f"{counted(kept.entries, 'entry', 'entries')}, {size(kept.bytes)}"
        yield f"not counted: {counted(kept.calls, 'call')} kept only as set-up ({sent})"
    stale = {row.site.file: row.site.unresolved for row in totals.rows if row.site and row.site.unresolved}
    for file, reason in stale.items():
        yield f"{printable(file)} {reason}, so its calls are shown by offset"
    yield ""
    yield from row_lines(totals, sort)
    if any(row.thread is not None and row.entries for row in totals.rows):
        yield "no call site: no line of the program was recorded there, as in PyTorch's backward pass"
    if totals.queries and totals.by == "api":
        yield ""
        yield from _query_lines(totals.queries)
