"""Checks commands against `check`'s rules before they are sent. No other module here uses the model."""

import itertools
from collections.abc import Iterable
from typing import NewType

from pushtrace.driver.address_space import Allocation
from pushtrace.driver.gpu import ARCHITECTURE
from pushtrace.errors import PushtraceError
from pushtrace.hw.gpfifo import LARGEST_SEGMENT
from pushtrace.trace.passes import BarePass
from pushtrace.trace.rows import findings_in
from pushtrace.trace.schema import Want

_JOINED_BYTES = 1 << 20

CheckedCommands = NewType("CheckedCommands", bytes)
"""Commands that a `Validator` has accepted. A raw channel takes no others."""


class Validator:
    """Checks one channel's segments in the order in which they will run.

    It remembers what the earlier segments wrote, so a launch is checked against a QMD that was uploaded
    before. Only the allocations that it has been given count as mapped. Waits are not judged, because
    the CPU or another channel may end them.
    """

    def __init__(self, allocations: Iterable[Allocation]) -> None:
        self._model = BarePass(ARCHITECTURE, Want.OPERATIONS | Want.FINDINGS)
        self._mapped = set(allocations)
        self._refusal: str | None = None
        for allocation in self._mapped:
            self._model.map(allocation.address, allocation.size)

    def check(self, commands: bytes) -> CheckedCommands:
        """Return the commands, or raise if they break a rule.

        After a refusal, every later segment is refused too, because the model has seen commands that the
        GPU has not.
        """
        if len(commands) > LARGEST_SEGMENT:
            raise PushtraceError(
                f"a batch of {len(commands):,} bytes is more than one entry's {LARGEST_SEGMENT:,}: split it"
            )
        self._refusal = self._refusal or self._first_problem(commands)
        if self._refusal:
            raise PushtraceError(f"the batch was not sent, because {self._refusal}")
        return CheckedCommands(commands)

    def check_each(self, segments: Iterable[bytes]) -> list[CheckedCommands]:
        """Check many short segments in few passes. Each must be whole commands, as the encoders make them."""
        every = list(segments)
        passes = (total // _JOINED_BYTES for total in itertools.accumulate(map(len, every)))
        for _, joined in itertools.groupby(zip(passes, every, strict=True), lambda each: each[0]):
            self.check(b"".join(segment for _, segment in joined))
        return list(map(CheckedCommands, every))

    def _first_problem(self, commands: bytes) -> str | None:
        for allocation in [each for each in self._mapped if each.is_freed]:
            self._mapped.remove(allocation)
            self._model.unmap(allocation.address, allocation.size)
        batch = self._model.feed(commands)
        for finding in findings_in(batch):
            if finding.rule not in ("wait", "cycle"):
                return f"{finding.message} (rule `{finding.rule}`)"
        # A fence follows each segment, so a packet cannot go on in the next one.
        unfinished = batch.catalog.texts[batch.summary.unfinished[0]]
        return f"{unfinished} (rule `packet`)" if unfinished else None
