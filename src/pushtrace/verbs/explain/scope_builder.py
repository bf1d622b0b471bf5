"""One pass's steps, calls and GPU times, made into an account of the time."""

import functools
from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.call_sites import Sites
from pushtrace.trace.framework import framework_of
from pushtrace.trace.idle import IdleBuilder, IdleTime, may_have_times
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.steps import StepFinder
from pushtrace.verbs.explain.account.breakdown import breakdown_of
from pushtrace.verbs.explain.kernel_times import Collectives, KernelTimesBuilder
from pushtrace.verbs.explain.patterns.pattern import Scope
from pushtrace.verbs.explain.periods import periods_of
from pushtrace.verbs.explain.work import Senders, WorkBuilder

_MOST_GAPS = 1 << 20
"""Beyond this many, the shortest count as gaps between queued kernels."""


class Accounted(NamedTuple):
    scope: Scope
    """The periods that findings are about."""
    kinds: list[str]
    idle: IdleTime
    senders: Senders
    collectives: Collectives


class ScopeBuilder:
    """Feed it every batch of a pass, whole, with what a `Selector` has chosen of it."""

    WANT = WorkBuilder.WANT | StepFinder.WANT | IdleBuilder.WANT

    def __init__(self, process: ProcessReader) -> None:
        self._process, self._catalog = process, process.latest
        self._work, self._kernels, self._steps = WorkBuilder(), KernelTimesBuilder(), StepFinder(process)
        self._idle = IdleBuilder(most_intervals=_MOST_GAPS)

    def add(self, batch: Batch, chosen: Chosen) -> None:
        self._catalog = batch.catalog
        self._work.add(batch, chosen)
        self._kernels.add(batch, chosen)
        self._steps.feed(batch)
        (self._idle.add if may_have_times(self._process) else self._idle.add_samples)(batch)

    def finish(self) -> Accounted:
        """Call it only once."""
        steps, idle, tables = self._steps.finish(), self._idle.finish(), self._work.finish()
        # The account takes the most memory, and needs nothing more from these builders.
        del self._steps, self._idle
        catalog = self._catalog
        runs, collectives = self._kernels.finish()
        periods = periods_of(steps.rows, tables.work)
        lengths_ns = periods.duration_ns[periods.is_representative]
        step_ns = int(np.median(lengths_ns)) if len(lengths_ns) else 0
        breakdown = breakdown_of(tables, catalog, idle, periods.intervals, step_ns)
        sites = Sites(self._process.file.header.start_realtime_ns)
        site_of = functools.cache(lambda stack: sites.of(catalog.frames(stack)))
        framework = framework_of(self._process)
        scope = Scope(
            breakdown, periods, periods.is_counted, runs, catalog, framework, site_of, idle.has_times
        )
        return Accounted(scope, steps.kinds, idle, tables.senders, collectives)
