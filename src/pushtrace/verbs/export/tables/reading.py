"""One pass over each process that fills every table, a batch at a time."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pushtrace.text.names import demangle
from pushtrace.trace.batch import Batch
from pushtrace.trace.idle import may_have_times
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.schema import Calls, EventKind, Events, Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.trace.stream_work import TimesCount
from pushtrace.verbs.export.tables.calls_and_entries import calls_of, submissions_of
from pushtrace.verbs.export.tables.gpu_times import gpu_times_of
from pushtrace.verbs.export.tables.operations import operations_of
from pushtrace.verbs.export.tables.part import Join, Part, owners_of
from pushtrace.verbs.export.tables.processes import channel_rows, process_row
from pushtrace.verbs.export.tables.ranges import RangePairer
from pushtrace.verbs.export.tables.schema import GapRow, KernelRow, Owner
from pushtrace.verbs.gaps import GapFinder


def _last_ns(batch: Batch) -> int:
    return int(max(times.max(initial=0) for times in (batch.calls.end_ns, batch.entries.time_ns)))


def _parts_of(
    process: ProcessReader, owner: Owner, selection: Selection, joins: Sequence[Join], *, operations: bool
) -> Iterator[Part]:
    """The pass goes on after the selection, since `processes` says whether the whole file is sound."""
    selector, pairer = Selector(selection, process), RangePairer(only_around_calls=selection.narrows_calls)
    doorbells = entries = size = 0
    last_ns, gap_finder, gaps = process.start_ns, GapFinder(process), []
    times, has_times = TimesCount(), may_have_times(process)
    want = selection.want | (Want.OPERATIONS if operations or has_times else Want.NOTHING)
    for whole in process.batches(want):
        batch, last_ns = whole.narrowed(selector.choose(whole)), max(last_ns, _last_ns(whole))
        doorbells += int(batch.entries.opens_doorbell.sum())
        doorbells += int(np.count_nonzero(batch.events.kind == EventKind.EMPTY_DOORBELL))
        entries += len(batch.entries)
        size += int(batch.entries.bytes.sum())
        gaps += gap_finder.ended_in(whole.events)

        part = Part(process, owner, last_ns)
        part.add("calls", calls_of(batch))
        part.add("submissions", submissions_of(batch))
        part.add("ranges", pairer.ended(whole.events, batch.calls, batch.catalog))
        if operations:
            part.add("operations", operations_of(batch))
        if has_times:
            part.add("gpu_times", gpu_times_of(batch, [join.timed for join in joins]))
            times.add(batch)
        for join in joins:
            part.add_rows(join.rows_for(batch))
        yield part

    part = Part(process, owner, last_ns)
    part.add("ranges", pairer.ended(Events(), Calls(), batch.catalog, is_last=True))
    for join in joins:
        part.add_rows(join.last_rows)
    part.add_rows([GapRow(*gap) for gap in gaps + gap_finder.unended()])
    part.add_rows(channel_rows(batch.catalog))
    part.add_rows([process_row(process, selection, doorbells, entries, size, times)])
    yield part


def parts_of(
    run: Run, selection: Selection, *, operations: bool = False, joins: Sequence[Join] = ()
) -> Iterator[Part]:
    """The chosen processes, one after another."""
    chosen = selection.processes_in(run)
    for process, owner in zip(chosen.processes, owners_of(chosen), strict=True):
        known: set[str] = set()
        own_joins = [join for join in joins if join.process is process]
        for part in _parts_of(process, owner, selection, own_joins, operations=operations):
            named = (
                columns["kernel"].labels or () for columns in part.tables.values() if "kernel" in columns
            )
            new = set(itertools.chain.from_iterable(named)) - known
            part.add_rows([KernelRow(name, demangle(name)) for name in sorted(new)])
            known |= new
            yield part
