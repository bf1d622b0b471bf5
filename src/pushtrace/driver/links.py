"""Rewrites QMDs so that each starts the next, in the forms that libcuda 580 gives a graph's nodes.

The first QMD of a run of linked ones is started by a command. Each other one is *armed* once, when it is
uploaded: it then waits to be scheduled by the one before, and arms itself again when it has ended.
tests/driver/test_chains.py compares the results with libcuda's own graphs.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from pushtrace.driver.qmd_rows import VERSION, Words, mask_of, read, row_with, write
from pushtrace.errors import PushtraceError
from pushtrace.hw.qmd import ALIGNMENT, layout_of

Flags = NDArray[np.bool_]

RELEASED = 1
"""What a kernel's release writes, beside its timestamp."""

_GRID_CTA, _GRID_GPU_CGA, _GRID_GPU_GPC_CGA = 2, 4, 5
_FIRST_LATCH, _LATCHES = 8, 56
"""libcuda uses these latches in a context that has made no more streams."""
_CODE_SHIFT, _BANK_SHIFT = np.uint64(8), np.uint64(6)

_SCHEDULING_FIELDS = (
    "DEPENDENCE_COUNTER",
    "REQUIRE_SCHEDULING_PCAS",
    "SELF_COPY_ON_COMPLETION",
    "HW_ONLY_",
    "RELEASE_",
    "DEPENDENT_QMD",
    "ARRIVE_AT_LATCH_",
    "WAIT_ON_LATCH_",
    "LATCH_ACQUIRE_",
    "ENABLE_PROGRAM_PRE_EXIT",
    "PRE_EXIT_AT_LAST_CTA_LAUNCH",
    "CWD_MEMBAR_",
    "PROGRAM_PREFETCH_",
    "CONSTANT_BUFFER_PREFETCH(",
    "INVALIDATE_SHADER_CONSTANT_CACHE",
    "CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(0)",
    "CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6(0)",
)
"""The starts of the names of the fields that belong to a QMD's old place, and not to its kernel."""

_PREFETCHES = {5: 0, 6: 2}
"""libcuda uses two spare banks to prefetch the next kernel's banks 0 and 2."""
_BANK_FIELDS = ("VALID", "ADDR_LOWER_SHIFTED6", "ADDR_UPPER_SHIFTED6", "SIZE_SHIFTED4")


def _form(follows: bool, leads: bool, waits: bool, arrives: bool) -> dict[str, int | str]:
    """The fields of a QMD that follows and leads others, and that overlaps the one before or after it."""
    form: dict[str, int | str] = {"CWD_MEMBAR_TYPE": "L1_MEMBAR" if leads else "L1_SYSMEMBAR"}
    if follows:
        form |= {"REQUIRE_SCHEDULING_PCAS": "TRUE", "SELF_COPY_ON_COMPLETION": "TRUE"}
    if leads:
        form |= {
            "DEPENDENT_QMD_ENABLE(0)": "TRUE",
            "DEPENDENT_QMD_ACTION(0)": "QMD_SCHEDULE",
            "DEPENDENT_QMD_PREFETCH(0)": "TRUE",
            "CWD_MEMBAR_TASK_CHASING_ENABLE": "TRUE",
        }
    if waits:
        form |= {
            "WAIT_ON_LATCH_VALID": 1,
            "LATCH_ACQUIRE_INVALIDATE_SHADER_DATA_CACHE": "TRUE",
            "LATCH_ACQUIRE_INVALIDATE_TEXTURE_DATA_CACHE": "TRUE",
        }
    if arrives:
        form |= {"ARRIVE_AT_LATCH_VALID": 1, "ENABLE_PROGRAM_PRE_EXIT": "TRUE"}
    if not follows and not leads:
        form["INVALIDATE_SHADER_CONSTANT_CACHE"] = "TRUE"
    elif not follows or (waits and (arrives or not leads)):
        form["CONSTANT_BUFFER_PREFETCH(0)"] = "PREFETCH_PRE"
    return form


@functools.cache
def _forms() -> Words:
    """Every form, by the bits of `_form`'s arguments, of which the first is the lowest."""
    return np.stack([row_with(_form(*(bool(index >> bit & 1) for bit in range(4)))) for index in range(16)])


@functools.cache
def _kept_bits() -> Words:
    return ~mask_of(name for name in layout_of(VERSION).fields if name.startswith(_SCHEDULING_FIELDS))


@functools.cache
def _bank_bits(bank: int) -> Words:
    return mask_of(f"CONSTANT_BUFFER_{field}({bank})" for field in _BANK_FIELDS)


def _of_previous(values: Flags) -> Flags:
    return np.concatenate(([False], values[:-1]))


def linkable(qmds: Words) -> Flags:
    """Say which QMDs may start the next one.

    No cooperative launch has been seen in a graph, so each of those runs by itself, as a plain launch does.
    """
    kind = read(qmds, "QMD_TYPE")
    if kind.min() < _GRID_CTA or kind.max() > _GRID_GPU_GPC_CGA:
        raise PushtraceError("a launch's QMD describes no grid: leave out those that only order other work")
    is_usual = kind < _GRID_GPU_CGA
    return np.concatenate((is_usual[:-1] & is_usual[1:], [False]))


def overlapping(qmds: Words) -> Flags:
    """Say which QMDs have the next one as their programmatic dependent, with nothing else to wait for."""
    result = np.zeros(len(qmds), np.bool_)
    waits = read(qmds, "WAIT_ON_LATCH_VALID")
    if waits.any():
        this, following = qmds[:-1], qmds[1:]
        result[:-1] = (
            (read(this, "ARRIVE_AT_LATCH_VALID") & read(this, "ENABLE_PROGRAM_PRE_EXIT") & waits[1:] == 1)
            & (read(this, "ARRIVE_AT_LATCH_ID") == read(following, "WAIT_ON_LATCH_ID"))
            & (read(following, "DEPENDENCE_COUNTER") == 0)
        )
        # Any number of overlapping kernels can be running, so all must end before a latch is used again.
        result[_LATCHES - 1 :: _LATCHES] = False
    return result


def bank_addresses(qmds: Words) -> Words:
    return read(qmds, "CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(0)") << _BANK_SHIFT


def link(qmds: Words, addresses: Words, banks: Words, leads: Flags, arrives: Flags) -> Words:
    """Return the QMDs as they must be at these addresses, with these addresses of bank 0.

    One that `leads` starts the next. If it also `arrives`, it does so as soon as its kernel allows, and
    the next kernel waits on a latch for its end.
    """
    follows, waits = _of_previous(leads), _of_previous(arrives)
    linked: Words = qmds & _kept_bits() | _forms()[follows + 2 * leads + 4 * waits + 8 * arrives]
    write(linked, "CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(0)", banks >> _BANK_SHIFT)
    write(linked[:-1], "DEPENDENT_QMD0_POINTER", addresses[1:] // ALIGNMENT * leads[:-1])
    # Bank 3 holds the __constant__ variables, which an earlier kernel may have written.
    write(linked, "INVALIDATE_SHADER_CONSTANT_CACHE", read(qmds, "CONSTANT_BUFFER_VALID(3)"))
    if arrives.any():
        latches = (_FIRST_LATCH + np.arange(len(qmds), dtype=np.uint64) % _LATCHES) * arrives
        write(linked, "ARRIVE_AT_LATCH_ID", latches)
        write(linked[1:], "WAIT_ON_LATCH_ID", latches[:-1])
    fetches_next = leads & ~arrives
    _prefetch_code(linked, qmds, fetches_next & follows)
    _prefetch_banks(linked, qmds, fetches_next, is_alone=~(leads | follows))
    return linked


def _prefetch_code(linked: Words, qmds: Words, fetches_next: Flags) -> None:
    """Prefetch a kernel's own code as it starts, or the next kernel's once it has started.

    A graph's node does not give its own code's size. That is known if any of the QMDs prefetched it.
    """
    fetched = read(qmds, "PROGRAM_PREFETCH_ADDR_LOWER_SHIFTED").tolist()
    known = dict(zip(fetched, read(qmds, "PROGRAM_PREFETCH_SIZE").tolist(), strict=True))
    code = read(qmds, "PROGRAM_ADDRESS_LOWER")[np.arange(len(qmds)) + fetches_next] >> _CODE_SHIFT
    sizes = np.array([known.get(address, 0) for address in code.tolist()], np.uint64)
    is_known = sizes > 0
    write(linked, "PROGRAM_PREFETCH_ADDR_LOWER_SHIFTED", code * is_known)
    write(linked, "PROGRAM_PREFETCH_SIZE", sizes)
    write(linked, "PROGRAM_PREFETCH_TYPE", (fetches_next & is_known).astype(np.uint64))


def _prefetch_banks(linked: Words, qmds: Words, fetches_next: Flags, is_alone: Flags) -> None:
    """Prefetch the next kernel's banks. A QMD that runs alone prefetches its own bank 0 instead."""
    for spare, bank in _PREFETCHES.items():
        # A bank that is valid and not prefetched is one that the kernel reads.
        is_spare = read(qmds, f"CONSTANT_BUFFER_VALID({spare})") <= read(
            qmds, f"CONSTANT_BUFFER_PREFETCH({spare})"
        )
        linked[is_spare] &= ~_bank_bits(spare)
        source = linked[np.arange(len(qmds)) + fetches_next]
        wanted = is_spare & (fetches_next if bank else fetches_next | is_alone)
        valid = read(source, f"CONSTANT_BUFFER_VALID({bank})") * wanted
        if valid.any():
            write(linked, f"CONSTANT_BUFFER_VALID({spare})", valid)
            # PREFETCH_PRE is 1, and PREFETCH_POST is 2.
            write(linked, f"CONSTANT_BUFFER_PREFETCH({spare})", valid << fetches_next)
            for field in ("CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6", "CONSTANT_BUFFER_SIZE_SHIFTED4"):
                write(linked, f"{field}({spare})", read(source, f"{field}({bank})") * valid)


def add_releases(linked: Words, addresses: Words, wanted: Flags) -> None:
    """Have these QMDs write `RELEASED` and a timestamp when they end. The recorder uses the third release."""
    enabled = wanted.astype(np.uint64)
    write(linked, "RELEASE_ENABLE(1)", enabled)
    write(linked, "RELEASE_SEMAPHORE1_ADDR_LOWER", addresses * enabled)
    write(linked, "RELEASE_SEMAPHORE1_PAYLOAD_LOWER", RELEASED * enabled)
