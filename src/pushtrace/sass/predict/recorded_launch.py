"""Finds a typical launch of each kernel in a recording or a capsule."""

import functools
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.capsule.folder import is_capsule, open_capsule
from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET
from pushtrace.hw.qmd import Qmd
from pushtrace.sass.cubin.bare import code_in, uploaded_kernel
from pushtrace.sass.cubin.formats import is_recording
from pushtrace.sass.predict.paths.launch import Sizes
from pushtrace.text.progress import progress
from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.joins import mapped
from pushtrace.trace.reader import ProcessReader, open_run
from pushtrace.trace.schema import Op, Operations, Want
from pushtrace.trace.selection import Selection, Selector

_MOST_CANDIDATES = 1000
"""Of each kernel. The latest are kept, since the first ones warm up."""


@dataclass(frozen=True)
class RecordedLaunch:
    call: int | None
    gpu: str
    grid: Sizes
    block: Sizes
    cluster: Sizes
    registers: int
    shared_bytes: int
    arguments: bytes
    allocations: tuple[range, ...]
    measured_ns: int | None
    is_overlapped: bool = False
    """Another kernel ran on the same GPU half way through it."""
    launches: int = 1
    """How many of the kernel's launches it was chosen from."""

    @property
    def description(self) -> str:
        which = "the median in GPU time" if self.measured_ns else "the last"
        call = "a launch" if self.call is None else f"the launch in call {self.call}"
        return call + f", which is {which} of {self.launches:,}" * (self.launches > 1)


def _sizes(sizes: ArrayLike) -> Sizes:
    x, y, z = np.maximum(sizes, 1).tolist()
    return x, y, z


def _overlapped(batch: Batch, launches: Operations) -> NDArray[np.bool_]:
    begins, ends = launches.gpu_begin_ns, launches.gpu_end_ns
    gpus = mapped(batch.entries.channel[launches.entry], lambda number: batch.catalog.channels[number].gpu)
    running = np.zeros(len(begins), np.int64)
    for gpu in np.unique(gpus):
        own = (gpus == gpu) & (begins > 0) & (ends > begins)
        middles = begins[own] + (ends[own] - begins[own]) // 2
        begun, ended = (np.sort(each[own]).searchsorted(middles, "right") for each in (begins, ends))
        running[own] = begun - ended
    return running > 1


def _launch(
    batch: Batch, row: np.void, allocations: tuple[range, ...], is_overlapped: bool
) -> RecordedLaunch:
    catalog, entry = batch.catalog, batch.entries.rows[row["entry"]]
    gpu = catalog.gpus.get(catalog.channels[entry["channel"]].gpu)
    begin, end = int(row["gpu_begin_ns"]), int(row["gpu_end_ns"])
    return RecordedLaunch(
        int(batch.calls.number[entry["call"]]) if entry["call"] >= 0 else None,
        gpu.name if gpu else "",
        _sizes(row["grid"]),
        _sizes(row["block"]),
        _sizes(row["cluster"]),
        int(row["registers"]),
        int(row["shared_bytes"]),
        bytes(batch.data[row["arguments_at"] : row["arguments_at"] + row["bytes"]]),
        allocations,
        end - begin if 0 < begin < end else None,
        is_overlapped,
    )


def _launches(
    process: ProcessReader, selection: Selection, codes: Collection[bytes]
) -> Iterator[tuple[bytes, RecordedLaunch]]:
    @functools.cache
    def code_of(catalog: Catalog, row: int) -> bytes:
        return uploaded_kernel(catalog.text_bytes(catalog.code.bytes[row]), catalog.code.is_whole[row]) or b""

    # The launches that are not selected may still overlap those that are.
    selector = Selector(selection, process)
    for batch in process.batches(Want.OPERATIONS | Want.CODE | Want.ARGUMENTS):
        catalog, launches = batch.catalog, batch.operations[batch.operations.op == Op.LAUNCH]
        chosen = selector.choose(batch).entries[launches.entry] & (launches.arguments_at >= 0)
        wanted = [row for row in np.unique(launches.code[chosen]).tolist() if code_of(catalog, row) in codes]
        chosen &= np.isin(launches.code, wanted)
        made = catalog.mappings[catalog.mappings.is_allocation]
        allocations = tuple(map(range, made.start.tolist(), (made.start + made.size).tolist()))
        are_overlapped = _overlapped(batch, launches)[chosen].tolist()
        for row, is_overlapped in zip(launches[chosen].rows, are_overlapped, strict=True):
            yield code_of(catalog, int(row["code"])), _launch(batch, row, allocations, is_overlapped)
        if selector.is_past(batch):
            break


def _recorded(
    path: Path, selection: Selection, codes: Collection[bytes]
) -> Iterator[tuple[bytes, RecordedLaunch]]:
    run = selection.processes_in(open_run(path))
    with progress("Reading", [process.file for process in run.processes]):
        for process in run.processes:
            yield from _launches(process, selection, codes)


def _frozen(path: Path, codes: Collection[bytes]) -> Iterator[tuple[bytes, RecordedLaunch]]:
    capsule = open_capsule(path)
    manifest, code_at = capsule.manifest, functools.cache(functools.partial(code_in, capsule.memory_at))
    regions = tuple(each.addresses for each in manifest.regions)
    for step in manifest.steps:
        payload = capsule.read(step.payload)
        for launch in step.launches:
            if (code := code_at(manifest.kernels[launch.kernel].code)) and code in codes:
                packed, bank = launch.parts_in(payload)
                qmd, arguments = Qmd("V04_00", packed), bank[ARGUMENTS_OFFSET["hopper"] :]
                sizes = qmd.grid, qmd.block, qmd.cluster, qmd.registers, qmd.shared_bytes
                yield code, RecordedLaunch(None, manifest.gpu.name, *sizes, arguments, regions, None)


def holds_launches(path: Path) -> bool:
    return is_capsule(path) or is_recording(path)


def typical_launches(
    path: Path, selection: Selection, codes: Collection[bytes]
) -> dict[bytes, RecordedLaunch]:
    """Return each kernel's selected launch whose GPU time is the median, or else its last.

    Launches that shared the GPU with other kernels count only if no other is timed.
    """
    found: dict[bytes, deque[RecordedLaunch]] = {}
    for code, launch in _frozen(path, codes) if is_capsule(path) else _recorded(path, selection, codes):
        found.setdefault(code, deque(maxlen=_MOST_CANDIDATES)).append(launch)
    typical = {}
    for code, launches in found.items():
        timed = [each for each in launches if each.measured_ns]
        timed = [each for each in timed if not each.is_overlapped] or timed
        timed.sort(key=lambda each: each.measured_ns or 0)
        launch = timed[(len(timed) - 1) // 2] if timed else launches[-1]
        typical[code] = replace(launch, launches=len(timed or launches))
    return typical
