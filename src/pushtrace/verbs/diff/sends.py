"""What each call sent, in a form that two runs share. Each distinct segment and send has one number."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.hw.qmd import Qmd
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import I32, I64, Columns, Mask
from pushtrace.trace.joins import mapped
from pushtrace.trace.schema import Engine, Op
from pushtrace.verbs.diff.actions import Action, ActionReader, Fields, is_action
from pushtrace.verbs.diff.methods import MethodReader, Methods
from pushtrace.verbs.diff.numbering import Numbering, Numbers, run_keys

_ACTION, _FETCHED_COPY, _EMPTY_QMD = _PARTS = range(3)


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """One entry's commands. Equal ones are the same object."""

    methods: Methods
    actions: tuple[Action, ...]
    empty_qmds: tuple[Qmd, ...]
    """Those that it schedules but which run no kernel, so that no operation shows them."""
    serial: int


class Sent(NamedTuple):
    """What a call, an entry of no known call or a stretch of a bare file sent."""

    api: str | None = None
    kernel: str | None = None
    segments: tuple[Segment, ...] = ()
    doorbells: int = 0
    """0 unless both sides observed them."""
    facts: Fields = ()
    """In place of segments, where the call's stream and event, or its kernel's code, are compared."""
    is_bare: bool = False

    @property
    def content(self) -> tuple[Segment, ...]:
        """The relay finds a call's channels in polling order, so the order of its entries means nothing."""
        return tuple(sorted(self.segments, key=lambda each: each.serial))

    @property
    def size(self) -> int:
        return sum(segment.methods.size for segment in self.segments)

    @property
    def actions(self) -> list[Action]:
        return [action for segment in self.segments for action in segment.actions]


class Sends(Columns):
    """The calls of one side that sent something, its entries of no call, or the stretches of a bare file."""

    sent: I32
    """The number of a `Sent`."""
    thread: I32
    call: I64
    entry: I64
    """For an entry of no call."""
    offset: I64
    """In a bare file, in bytes. A row has only one of these three places, and -1 for the others."""


def plain_name(api: str) -> str:
    """`cuMemAlloc` for `cuMemAlloc_v2`: without the suffixes for versions and per-thread streams."""
    return api.partition("_")[0]


class Numberings:
    """Everything that the two sides of a comparison number alike."""

    def __init__(self, *, is_redacted: bool = False, keeps_waits: bool = False) -> None:
        self.is_redacted, self.keeps_waits = is_redacted, keeps_waits
        self.names: Numbering[str | None] = Numbering(None)
        self.segments: Numbering[Segment] = Numbering()
        self.sent: Numbering[Sent] = Numbering(Sent())
        """Number 0 sent nothing, and stands for the missing half of a pair."""
        self._methods, self._actions = MethodReader(is_redacted=is_redacted), ActionReader()
        self._distinct_segments: dict[object, Segment] = {}

    def kernel_names(self, batch: Batch, texts: NDArray[Any]) -> Numbers:
        return mapped(texts, lambda text: self.names.number(batch.catalog.texts[text] or None))

    def api_names(self, batch: Batch, signatures: NDArray[Any]) -> Numbers:
        return mapped(
            signatures, lambda row: self.names.number(plain_name(batch.catalog.signatures[row].name))
        )

    def read_segments(self, batch: Batch, asks_for_waits: Mask) -> Numbers:
        """The segment of each entry. Those that ask for their waits have them compared in any case."""
        methods = self._methods.read(batch, asks_for_waits | self.keeps_waits)
        parts, entries = self._parts_of(batch)
        parts = parts[np.argsort(entries, kind="stable")]
        keys = run_keys([methods], parts, np.bincount(entries, minlength=len(methods)))
        return self.segments.of_rows(keys, lambda entry: self._segment(*keys.at(entry).tolist()))

    def _parts_of(self, batch: Batch) -> tuple[Numbers, NDArray[Any]]:
        """Each action and empty QMD, as its number times `len(_PARTS)` plus its kind, and its entry."""
        every, rows = batch.operations, np.flatnonzero(is_action(batch.operations))
        ops = every[rows]
        actions = self._actions.read(batch, ops, self.kernel_names(batch, ops.kernel))
        follows_macro = (rows > batch.entries.first_operation[ops.entry]) & (every.op[rows - 1] == Op.MACRO)
        is_fetched = follows_macro & (ops.op == Op.COPY) & (ops.engine == Engine.INLINE)
        kinds = np.where(is_fetched & (not self.keeps_waits), _FETCHED_COPY, _ACTION)
        empty = batch.qmds[~batch.qmds.runs_kernel]
        qmds = self._actions.read_qmds(batch, empty.data_at, empty.version)
        return (
            np.append(actions * len(_PARTS) + kinds, qmds * len(_PARTS) + _EMPTY_QMD),
            np.append(ops.entry, empty.entry),
        )

    def _segment(self, methods_number: int, *parts: int) -> Segment:
        methods, actions, empty_qmds = self._methods.methods[methods_number], [], list[Qmd]()
        for number, kind in (divmod(part, len(_PARTS)) for part in parts):
            if kind == _EMPTY_QMD:
                empty_qmds += filter(None, [self._actions.qmds[number]])
                continue
            actions.append(action := self._actions.actions[number])
            if kind == _FETCHED_COPY and isinstance(size := dict(action.request)["bytes"], int):
                methods = methods.as_if_inline(size)
        segment = Segment(methods, tuple(actions), tuple(empty_qmds), len(self._distinct_segments))
        return self._distinct_segments.setdefault((methods, segment.actions, segment.empty_qmds), segment)
