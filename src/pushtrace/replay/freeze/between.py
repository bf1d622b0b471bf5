"""What the program does between two frozen steps, which is not replayed.

Its effect on memory can be kept as it was, unless it depends on what the earlier steps computed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pushtrace.capsule.ranges import Ranges
from pushtrace.replay.freeze.accesses import ALLOCATION_UNIT, Accesses, AccessFinder
from pushtrace.replay.freeze.calls import CallNames
from pushtrace.replay.freeze.sent import Sent, sent_in
from pushtrace.replay.freeze.steps import FrozenStep, addresses_of
from pushtrace.trace.batch import Batch
from pushtrace.trace.schema import MemoryKind, Op

_MOST_KEPT = 20_000


class Use(NamedTuple):
    """Work between steps that depends on their results."""

    call: str
    """Its first call."""
    written: Ranges


class Between:
    def __init__(self, names: CallNames) -> None:
        self._names = names
        self._sent: list[Sent] = []
        """The first launches, copies and fills that belong to no step."""
        self._before_last_step: int | None = None
        """How many of them came before the last further run of a step, whose own work is not kept."""

    @property
    def has_steps(self) -> bool:
        return self._before_last_step is not None

    def step_ended(self) -> None:
        self._before_last_step = len(self._sent)

    def follow(self, batch: Batch) -> None:
        if len(self._sent) < _MOST_KEPT:
            every = sent_in(batch, self._names)
            self._sent += (
                each for each in every if each.row.op in (Op.LAUNCH, Op.COPY, Op.FILL) and not each.is_load
            )

    def _readbacks(self) -> list[Sent]:
        return [
            each for each in self._sent if each.row.op == Op.COPY and each.row.dst_memory == MemoryKind.HOST
        ]

    @property
    def read_back(self) -> Ranges:
        """The host memory into which it copied."""
        return Ranges.of(each.target.addresses for each in self._readbacks())

    @property
    def written(self) -> Ranges:
        """The GPU memory that its copies and fills wrote, perhaps with what was there already."""
        plain = (each.target for each in self._sent if each.row.op != Op.LAUNCH)
        return Ranges.of(each.addresses for each in plain if each.lines == 1) - self.read_back

    def first_change(self, earlier: Sequence[FrozenStep], step: FrozenStep) -> str | None:
        """The first call that may have changed GPU memory other than the inputs of a later run."""
        own, every = addresses_of(step.inputs), addresses_of(*(each.inputs for each in (*earlier, step)))
        for index, each in enumerate(self._sent):
            inputs = every if index < (self._before_last_step or 0) else own
            if each.row.op == Op.LAUNCH or not (
                each.row.dst_memory == MemoryKind.HOST or inputs.covers(each.target.addresses)
            ):
                return each.call
        return None

    def first_use(
        self, earlier: Sequence[FrozenStep], finder: AccessFinder
    ) -> tuple[Use | None, list[Accesses]]:
        """Find the first call that may have read what the earlier steps wrote or were given.

        If there is none, the accesses of all operations come with that answer.
        """
        if len(self._sent) >= _MOST_KEPT:
            return Use(self._sent[0].call, self.written), []
        every, overwritten = finder.of_sent(self._sent), Ranges()
        for index, (sent, accesses) in enumerate(zip(self._sent, every, strict=True)):
            if (reads := accesses.reads - overwritten) and any(
                each.wrote(reads, ALLOCATION_UNIT) or finder.may_write(each, reads) for each in earlier
            ):
                return Use(sent.call, Ranges.union(each.writes for each in every[index:])), []
            overwritten |= accesses.overwrites
        return None, every
