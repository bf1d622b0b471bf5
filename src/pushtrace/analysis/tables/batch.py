"""The rows of every table for one stretch of one process."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from pushtrace.analysis.tables import schema
from pushtrace.trace.recording import Process

_IDENTITY_BYTES = 6
"""Few enough that a double holds it, and enough to tell the processes of any cluster apart."""


def digest_of(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2s(ascii(parts).encode(), digest_size=_IDENTITY_BYTES).digest())


def owner_of(process: Process) -> schema.Owner:
    """Hosts and containers reuse pids, so a process is known by when it started, too."""
    identity = digest_of(process.pid, process.start_ns, process._file.header.start_realtime_ns)
    return schema.Owner(identity, process.rank, process.pid)


@dataclass
class Batch:
    """A call's submissions, and whatever belongs to those, are in the same batch as the call.

    A process's last batch has its row of `processes`, since only then is all known about it.
    """

    process: Process
    processes: list[schema.ProcessRow] = field(default_factory=list)
    channels: list[schema.ChannelRow] = field(default_factory=list)
    calls: list[schema.CallRow] = field(default_factory=list)
    submissions: list[schema.SubmissionRow] = field(default_factory=list)
    ranges: list[schema.RangeRow] = field(default_factory=list)
    gaps: list[schema.GapRow] = field(default_factory=list)
    kernels: list[schema.KernelRow] = field(default_factory=list)
    operations: list[schema.OperationRow] = field(default_factory=list)
    gpu_times: list[schema.GpuTimeRow] = field(default_factory=list)
    counters: list[schema.CounterRow] = field(default_factory=list)

    def rows(self, table: str) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = getattr(self, table)
        return rows

    def columns(self, table: str) -> list[tuple[Any, ...]]:
        """The values of each of `schema.columns_of(table)`. Nothing if the table has no rows here."""
        rows = self.rows(table)
        if not rows:
            return []
        return [*((value,) * len(rows) for value in owner_of(self.process)), *zip(*rows, strict=True)]
