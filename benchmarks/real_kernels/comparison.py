"""Sets the whole-kernel estimate, and a plain roofline's, beside each workload's recorded GPU time."""

import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import hopper
from pushtrace.sass.predict.grid.estimate import Estimate
from pushtrace.sass.predict.options import LaunchOptions
from pushtrace.sass.predict.predicting import Predictor
from pushtrace.sass.predict.recorded_launch import RecordedLaunch, typical_launches
from pushtrace.sass.recorded import read_recorded_kernels
from pushtrace.trace.reader import open_run
from pushtrace.trace.schema import EventKind
from pushtrace.trace.selection import Selection

# NVIDIA's figures for dense products on an H100 SXM or an H200, and for their memories.
PEAK_OPERATIONS_A_NS = {"8-bit": 1_979_000, "16-bit": 989_000, "tf32": 495_000}
PEAK_BYTES_A_NS = {"H100": 3350, "H200": 4800}


class Workload(NamedTuple):
    name: str
    roofline_ns: float
    kernel: Kernel
    """The one that takes longest."""
    launch: RecordedLaunch


def workloads(trace: Path) -> Iterator[Workload]:
    (process,) = open_run(trace).processes
    # PyTorch runs a backward pass in a thread of its own, so a range is chosen by its times.
    ranges = [
        (
            batch.catalog.texts[row["text"]],
            row["opened_ns"] - process.origin_ns,
            row["time_ns"] - process.origin_ns,
        )
        for batch in process.batches()
        for row in batch.events[batch.events.kind == EventKind.POP].rows
    ]
    for text, begin, end in (each for each in ranges if each[0].count("; ") == 3):
        name, kind, operations, moved = text.split("; ")
        selection = Selection(time=range(begin, end))
        kernels = {each.code: each for each in read_recorded_kernels(trace, selection, None, print)}
        code, launch = max(
            typical_launches(trace, selection, kernels).items(), key=lambda each: each[1].measured_ns
        )
        bandwidth = next(peak for board, peak in PEAK_BYTES_A_NS.items() if board in launch.gpu)
        yield Workload(
            name,
            max(int(operations) / PEAK_OPERATIONS_A_NS[kind], int(moved) / bandwidth),
            kernels[code],
            launch,
        )


def estimate_of(kernel: Kernel, launch: RecordedLaunch) -> Estimate:
    """The model is told nothing but the launch."""
    return Predictor(LaunchOptions(None, {}, {}, {}, None), hopper()).report(kernel, launch).estimate


def _summary(errors: list[float]) -> str:
    return f"{statistics.mean(map(abs, errors)):.1%}, {max(map(abs, errors)):.1%}"


def report_lines(every: Iterable[Workload]) -> Iterator[str]:
    yield "| workload | measured, µs | estimated | error | roofline's error | bound by | CPU s |"
    yield "| --- | ---: | ---: | ---: | ---: | --- | ---: |"
    errors, roofline_errors = [], []
    for name, roofline_ns, kernel, launch in every:
        measured, began = launch.measured_ns, time.process_time()
        roofline_errors.append(roofline_ns / measured - 1)
        try:
            found = estimate_of(kernel, launch)
        except PushtraceError as error:
            yield f"| {name} | {measured / 1000:.1f} | refused | | {roofline_errors[-1]:+.0%} | {error} | |"
            continue
        errors.append((ns := found.likely.ns) / measured - 1)
        figures = f"{measured / 1000:.1f} | {ns / 1000:.1f} | {errors[-1]:+.1%} | {roofline_errors[-1]:+.0%}"
        yield f"| {name} | {figures} | {found.bound} | {time.process_time() - began:.0f} |"
    yield f"\n{len(errors)} of {len(roofline_errors)} are accepted."
    if errors:
        yield f"Mean and worst error: {_summary(errors)}. The roofline's: {_summary(roofline_errors)}."
