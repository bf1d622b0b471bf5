"""Reading one side of a comparison from the batches of a pass."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import I32, Columns, Mask, Rows, lookup, rows_from
from pushtrace.trace.masks import is_named, may_be_sent_by
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Attribution, Engine, Op, Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.diff.kernel_code import CodeReader, Codes
from pushtrace.verbs.diff.numbering import NO_NUMBER, Numbers, run_keys
from pushtrace.verbs.diff.ordering import OrderedCalls, OrderReader
from pushtrace.verbs.diff.sends import Numberings, Segment, Sends, Sent, plain_name

WANT = Want.COMPARED | Want.METHODS | Want.OPERATIONS | Want.CODE
_ASKING_FOR_WAITS = ("cuStreamWaitValue", "cuStreamBatchMemOp")
_ASKING_FOR_SIGNALS = ("cuEventRecord", "cuStreamWriteValue", *_ASKING_FOR_WAITS)

Head = tuple[str | None, str | None]
"""An API and a kernel."""


class Launches(Columns):
    """The launches of the program's own kernels, and the kernels of its conditional nodes."""

    send: I32
    """A row of the side's `sends`."""
    kernel: I32
    """A number of `Codes.kernels`."""
    code: I32
    """A number of `Codes.descriptions`."""


@dataclass
class Side:
    pid: int | None = None
    sends: Sends = field(default_factory=Sends)
    launches: Launches = field(default_factory=Launches)
    ordered: OrderedCalls = field(default_factory=OrderedCalls)
    totals: Counter[str] = field(default_factory=Counter)
    """Of all that was chosen, compared or not."""
    contested: set[Head] = field(default_factory=set)
    """The calls that may have sent an entry whose sender the relay could not tell."""
    doubts: list[str] = field(default_factory=list)

    def within(self, calls: range) -> "Side":
        """What the calls with these numbers sent. It has no totals."""
        is_sent, is_ordered = (
            (each >= calls.start) & (each < calls.stop) for each in (self.sends.call, self.ordered.number)
        )
        launches = self.launches[lookup(is_sent, self.launches.send, False)]
        launches.rows["send"] = (np.cumsum(is_sent) - 1)[launches.rows["send"]]
        return Side(
            self.pid, self.sends[is_sent], launches, self.ordered[is_ordered], contested=self.contested
        )


def _segment_size(segment: Segment) -> int:
    return segment.methods.size


def _only_signals(segment: Segment) -> bool:
    return not segment.actions and segment.methods.only_signals


def operation_totals(batch: Batch) -> dict[str, int]:
    ops = batch.operations
    counts, engines = np.bincount(ops.op, minlength=len(Op)), ops.rows["engine"][ops.op == Op.COPY]
    totals = {op.name.lower(): int(counts[op]) for op in (Op.LAUNCH, Op.FILL, Op.UPLOAD, Op.UNRESOLVED)}
    return totals | {f"{each.name.lower()}_copies": int((engines == each).sum()) for each in Engine}


def launches_of(batch: Batch, code: CodeReader, send_of_entry: Rows) -> Launches:
    ops = batch.operations[(batch.operations.code >= 0) & ~batch.operations.is_internal]
    kernels, codes = code.read(batch, ops)
    return Launches.of(send=send_of_entry[ops.entry], kernel=kernels, code=codes)


@dataclass(frozen=True)
class Shared:
    """What the readers of both sides have in common."""

    numberings: Numberings
    codes: Codes = field(default_factory=Codes)
    has_doorbells: bool = False
    """Both sides observed them."""
    knows_history: bool = True
    """Both sides hold the calls before the chosen ones."""


class SideReader:
    """Feed it every batch of a process, whole, and then finish. The pass needs `WANT`."""

    def __init__(
        self, shared: Shared, process: ProcessReader, selection: Selection, loose_span: range = range(0)
    ) -> None:
        """Entries of no call are also chosen if their time is in `loose_span`."""
        self._shared, self._numberings, self._loose_span = shared, shared.numberings, loose_span
        self._selector, self._device = Selector(selection, process), selection.device
        self._on_any_device = Selector(replace(selection, device=None), process)
        self._order = OrderReader(shared.numberings, knows_history=shared.knows_history)
        self._code = CodeReader(shared.codes, is_redacted=shared.numberings.is_redacted)
        self._side = Side(process.pid)
        self._sends: list[Sends] = []
        self._launches: list[Launches] = []
        self._send_count = 0
        self._last_doorbell = NO_NUMBER
        self._first_call_record = np.iinfo(np.int64).max

    def feed(self, whole: Batch) -> None:
        chosen, entries, span = self._selector.choose(whole), whole.entries, self._loose_span
        is_loose = (entries.attribution == Attribution.NONE) & ~entries.is_hidden
        chosen.entries[is_loose & (entries.time_ns >= span.start) & (entries.time_ns < span.stop)] = True
        calls = chosen.calls if self._device is None else self._on_any_device.choose(whole).calls
        self._order.feed(whole, calls, self._device)
        self._code.follow(whole)
        self._first_call_record = whole.calls[:1].record.min(initial=self._first_call_record)
        self._read(whole.narrowed(chosen._replace(calls=np.ones(len(whole.calls), bool))))

    def finish(self) -> Side:
        side = self._side
        side.sends, side.launches = Sends.concatenate(self._sends), Launches.concatenate(self._launches)
        self._sends, self._launches = [], []
        side.ordered = self._order.finish()
        side.totals["waits"] = int(side.ordered.is_wait.sum())
        side.totals["silent_launches"] = int(side.ordered.is_silent_launch.sum())
        return side

    def _read(self, batch: Batch) -> None:
        entries, numberings = batch.entries, self._numberings
        is_asking = lookup(is_named(batch, batch.calls, _ASKING_FOR_WAITS), entries.call, False)
        # Without libcuda, every wait is the program's own.
        asks_for_waits = np.where(entries.call < 0, entries.record < self._first_call_record, is_asking)
        segments = numberings.read_segments(batch, asks_for_waits)
        sizes = numberings.segments.column(_segment_size)[segments]
        is_timing = self._is_for_timing(batch, segments, sizes)
        self._side.totals.update(
            operation_totals(batch),
            entries=len(entries),
            setup_entries=int(entries.is_setup.sum()),
            doorbells=int(entries.opens_doorbell.sum()),
            bytes=int(entries.bytes.sum()),
            timing_entries=int(is_timing.sum()),
            timing_bytes=int(entries.bytes.sum() - sizes[~is_timing].sum()),
        )
        self._note_contested(batch, ~is_timing)
        send_of_entry = self._add_sends(batch, np.flatnonzero(~is_timing), segments[~is_timing])
        self._launches.append(launches_of(batch, self._code, send_of_entry))

    def _is_for_timing(self, batch: Batch, segments: Numbers, sizes: Numbers) -> Mask:
        """To wait for work that releases no semaphore, libcuda sends an entry that only releases one."""
        entries = batch.entries
        if self._numberings.keeps_waits:
            return np.zeros(len(entries), bool)
        has_sender = (entries.call >= 0) | (entries.candidate_count > 0)
        is_unasked = has_sender & ~may_be_sent_by(batch, _ASKING_FOR_SIGNALS)
        only_signals = self._numberings.segments.column(_only_signals)[segments] != 0
        found: Mask = only_signals & (entries.bytes > 0) & (is_unasked | (sizes == 0))
        return found

    def _note_contested(self, batch: Batch, is_compared: Mask) -> None:
        entries, catalog = batch.entries[is_compared & (batch.entries.call < 0)], batch.catalog
        candidates = batch.candidates[rows_from(entries.first_candidate, entries.candidate_count)]
        self._side.contested.update(
            (plain_name(catalog.signatures[signature].name), catalog.texts[kernel] or None)
            for signature, kernel in set(candidates.rows[["signature", "kernel"]].tolist())
        )

    def _add_sends(self, batch: Batch, rows: Rows, segments: Numbers) -> Rows:
        """Group these entries by their calls, and return the row of `sends` for each entry of the batch."""
        entries, numberings = batch.entries, self._numberings
        call, doorbell = entries.call[rows], np.append(self._last_doorbell, entries.doorbell[rows])
        self._last_doorbell = doorbell[-1]
        opens = (call < 0) | (np.diff(call, prepend=NO_NUMBER) != 0)
        starts, send = np.flatnonzero(opens), np.cumsum(opens) - 1
        counts = np.diff(starts, append=len(rows))
        doorbells = np.bincount(send[np.diff(doorbell) != 0], minlength=len(starts))
        doorbells *= self._shared.has_doorbells

        calls, call = batch.calls, call[starts]
        apis = lookup(numberings.api_names(batch, calls.signature), call, 0)
        kernels = lookup(numberings.kernel_names(batch, calls.kernel), call, 0)

        def make(row: int) -> Sent:
            own = map(numberings.segments.__getitem__, segments[starts[row] : starts[row] + counts[row]])
            names = numberings.names
            return Sent(names[apis[row]], names[kernels[row]], tuple(own), int(doorbells[row]))

        self._sends.append(
            Sends.of(
                sent=numberings.sent.of_rows(run_keys([apis, kernels, doorbells], segments, counts), make),
                thread=np.where(call < 0, entries.thread[rows[starts]], lookup(calls.thread, call, 0)),
                call=lookup(calls.number, call, NO_NUMBER),
                entry=np.where(call < 0, entries.number[rows[starts]], NO_NUMBER),
                offset=NO_NUMBER,
            )
        )
        send_of_entry = np.full(len(entries), NO_NUMBER)
        send_of_entry[rows] = self._send_count + send
        self._send_count += len(starts)
        return send_of_entry
