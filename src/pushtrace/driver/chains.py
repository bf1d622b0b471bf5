"""Launches that are uploaded once, and then start one another on the GPU, as a graph's do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.driver import links, qmd_rows
from pushtrace.driver.address_space import AddressSpace, Allocation, Lease, Span
from pushtrace.driver.commands import LARGEST_PACKET, Commands
from pushtrace.driver.grids import BANK_ALIGNMENT, HEAD_BYTES, QMD_BYTES
from pushtrace.driver.links import Flags
from pushtrace.driver.qmd_rows import Words
from pushtrace.errors import PushtraceError
from pushtrace.hw.constant_bank import HopperField
from pushtrace.hw.packets import WORD

_REPORT_BYTES = 16
"""A release writes its value, and then a timestamp in the second half."""
_UPLOAD_BYTES = 1 << 20
"""The upload is cut into segments of about this size."""
_BANK_POINTERS = [
    field.offset // 8
    for field in (HopperField.BANK_0_ADDRESS, HopperField.ARGUMENTS_START, HopperField.ARGUMENTS_END)
]


class Launch(NamedTuple):
    """A V04_00 QMD and its constant bank 0, which is the head and then the arguments.

    They may have been made for any addresses, and for any way of scheduling.
    """

    qmd: bytes
    bank: bytes


def local_bytes(launches: Sequence[Launch]) -> int:
    """The local memory that a thread of any of these launches needs, for `provide_local_memory`."""
    qmds = qmd_rows.rows_of([launch.qmd for launch in launches])
    low, high = (qmd_rows.read(qmds, f"SHADER_LOCAL_MEMORY_{part}_SIZE") for part in ("LOW", "HIGH"))
    return int((low + high).max(initial=0))


class Chain:
    """Launches in memory of their own, linked so that each starts when the one before has ended.

    A launch that was the programmatic dependent of the one before it starts as early as it did, unless
    `overlap` is false. Without `timed`, the kernels' times are not noted.
    """

    uploads: list[bytes]
    """Segments for the compute channel, to be checked and sent once, in this order. They run no kernel."""
    start: bytes
    """Commands that run the chain, and hold the channel until it has ended. They can be sent many times."""
    allocations: set[Allocation]
    """The chain's own memory. A `Validator` also needs that of the kernels' code."""
    lease: Lease
    """Keeps that memory from being reused. Pass it to `RawChannel.place`."""

    def __init__(
        self,
        launches: Sequence[Launch],
        space: AddressSpace,
        encode: Commands,
        *,
        overlap: bool = True,
        timed: bool = True,
    ) -> None:
        if not launches:
            raise PushtraceError("a chain needs at least one launch")
        count, banks = len(launches), [launch.bank for launch in launches]
        qmds = qmd_rows.rows_of([launch.qmd for launch in launches])
        leads = links.linkable(qmds)
        sizes = _bank_sizes(qmds, banks)
        ends, indexes = sizes.cumsum(), np.arange(count, dtype=np.uint64)

        self.lease = Lease(space.video_pool)
        bank_memory = self.lease.take(int(ends[-1]))
        qmd_memory = self.lease.take(count * QMD_BYTES, space.qmd_pool)
        # The first report has the time at which the chain starts, and each kernel has one after that.
        size = (1 + count) * _REPORT_BYTES
        self._reports: Span = self.lease.take(size, space.host_pool).part(0, size)
        self._reports.view()[:] = bytes(size)
        self.allocations = {span.allocation for span in (bank_memory, qmd_memory, self._reports)}
        addresses = qmd_memory.address + indexes * QMD_BYTES
        bank_addresses = bank_memory.address + ends - sizes
        reports = self._reports.address + (1 + indexes) * _REPORT_BYTES

        arrives = leads & links.overlapping(qmds) & overlap
        linked = links.link(qmds, addresses, bank_addresses, leads, arrives)
        is_armed = np.concatenate(([False], leads[:-1]))
        links.add_releases(linked, reports, is_armed & ~leads | timed)
        heads = _moved_heads(banks, links.bank_addresses(qmds), bank_addresses, addresses)
        self.uploads = _uploads(encode, banks, heads, bank_addresses, linked, addresses, is_armed)
        self.start = encode.compute_release(self._reports.address, 0, flush=False) if timed else b""
        for first, last in zip(indexes[~is_armed], indexes[~leads], strict=True):
            head = int(addresses[first])
            self.start += encode.run_grid(head) if first == last else _run(encode, head, int(reports[last]))

    def durations_ns(self) -> NDArray[np.int64]:
        """Return each kernel's time in the latest run: from the end of those before it to its own end."""
        times = np.frombuffer(self._reports.view(), np.int64)[1::2].copy()
        if not 0 < times[0] <= times[1:].min():
            raise PushtraceError("the chain's last kernel has not reported its time: run it, and wait for it")
        return np.diff(np.maximum.accumulate(times))

    def first_unfinished(self) -> int | None:
        """After a fault or a time-out, return the first launch that has not ended since the chain began."""
        times = np.frombuffer(self._reports.view(), np.int64)[1::2]
        return next(iter(np.flatnonzero(times[1:] < times[0]).tolist()), None)


def _run(encode: Commands, head: int, last_report: int) -> bytes:
    """Start linked QMDs and wait for the last one's release, as libcuda waits for a graph.

    The front end itself clears that release, since an engine's write could come after the wait had begun.
    """
    return (
        encode.host_release(last_report, 0)
        + encode.invalidate("CONSTANT")
        + encode.schedule(head)
        + encode.acquire(last_report, links.RELEASED, yields=False)
    )


def _bank_sizes(qmds: Words, banks: list[bytes]) -> Words:
    """The room for each bank 0: all that its QMD lets the GPU read."""
    written = np.array([len(bank) for bank in banks], np.uint64)
    declared = qmd_rows.read(qmds, "CONSTANT_BUFFER_SIZE_SHIFTED4(0)") << 4
    if written.min() < HEAD_BYTES or written.max() > HEAD_BYTES + LARGEST_PACKET or not declared.all():
        raise PushtraceError(
            f"a launch needs a constant bank 0, with a head of {HEAD_BYTES} bytes "
            f"and at most {LARGEST_PACKET:,} bytes of arguments"
        )
    units: Words = (np.maximum(written, declared) + (BANK_ALIGNMENT - 1)) // BANK_ALIGNMENT
    return units * BANK_ALIGNMENT


def _moved_heads(banks: list[bytes], old: Words, new: Words, qmd_addresses: Words) -> Words:
    """Return the banks' heads, with their pointers to themselves and to their QMDs moved."""
    heads = np.frombuffer(bytearray().join([bank[:HEAD_BYTES] for bank in banks]), np.uint64)
    heads = heads.reshape(len(banks), -1)
    pointers = heads[:, _BANK_POINTERS]
    offsets = pointers - old[:, None]
    is_inside = offsets <= HEAD_BYTES + LARGEST_PACKET
    heads[:, _BANK_POINTERS] = np.where(is_inside, new[:, None] + offsets, pointers)
    heads[:, HopperField.QMD_ADDRESS.offset // 8] = qmd_addresses
    return heads


def _uploads(
    encode: Commands,
    banks: list[bytes],
    heads: Words,
    bank_addresses: Words,
    qmds: Words,
    addresses: Words,
    is_armed: Flags,
) -> list[bytes]:
    """Write each bank and QMD, and arm the QMD. Like libcuda, this goes from the last launch to the first."""
    sizes = np.array([len(bank) - HEAD_BYTES for bank in banks], np.uint64)
    headers = encode.inline_write_headers(bank_addresses + HEAD_BYTES, sizes)
    launches = zip(
        _each(encode.inline_writes(bank_addresses, heads)),
        _each(headers),
        banks,
        _each(encode.inline_writes(addresses, qmds)),
        _each(encode.schedules(addresses)),
        is_armed.tolist(),
        strict=True,
    )
    segments: list[list[bytes]] = []
    room = 0
    for head, header, bank, qmd, arm, armed in reversed([*launches]):
        if room <= 0:
            segments.append([])
            room = _UPLOAD_BYTES
        room -= len(bank) + len(qmd)
        arguments = (header, bank[HEAD_BYTES:], bytes(-len(bank) % WORD)) if len(bank) > HEAD_BYTES else ()
        segments[-1] += (head, *arguments, qmd, arm if armed else b"")
    return [b"".join([*parts, encode.invalidate("CONSTANT")]) for parts in segments]


def _each(rows: NDArray[np.uint32]) -> list[bytes]:
    each: list[bytes] = rows.view(f"V{rows.shape[1] * WORD}").ravel().tolist()
    return each
