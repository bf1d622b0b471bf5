"""From the experiments' results to a machine description. Small numbers are the experiments' stalls."""

import dataclasses
import statistics

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.machine import Level, Machine, PipelineTiming, Queue, QueueTiming
from pushtrace.sass.predict.sm import classes
from pushtrace.studies.core import instructions
from pushtrace.studies.core.compiled.description import asynchronous_of
from pushtrace.studies.core.compiled.rows import CompiledCase
from pushtrace.studies.core.instructions import FIRST_ISSUE, LOOP_ROUNDS, extra_cycles, operation_in
from pushtrace.studies.core.rows import UNUSABLE, Measurements, SelectedCase, TimedCase, Verification
from pushtrace.studies.results import Platform, Results

_BACKLOG = 4 * 48
"""Accesses, in backlog.sass's longer case."""
_WORST_CONFLICT, _SCATTERED_PACKETS = 32, 64
"""The cycles that its shared store takes, and its global one."""
SUBJECT = "the machine description"
"""Of the remark that says why a run has none."""


def machine_of(results: Results) -> Machine:
    """Raises PushtraceError unless every case of every experiment is there: any one may decide a number."""
    cure, rows = "run `pushtrace study core` again, without --only or --file", results.of(TimedCase)
    if results.of(SelectedCase) or [len(rows)] != [each.kernels for each in results.of(Verification)]:
        raise PushtraceError(f"it needs every case of every experiment: {cure}")
    try:
        asynchronous = asynchronous_of(results) if results.of(CompiledCase) else None
        return dataclasses.replace(describe(Measurements(rows), results.platform), asynchronous=asynchronous)
    except UNUSABLE:
        raise PushtraceError(f"these are not the times of this release's experiments: {cure}") from None


def describe(measurements: Measurements, platform: Platform) -> Machine:
    """Derive the machine description. Raise PushtraceError if a case is missing."""
    slowest, slow = (measurements.cycles("shared_latency", load="LDS", stride=stride) for stride in (128, 32))
    wavefront_cycles = (slowest - slow) // (_WORST_CONFLICT - _WORST_CONFLICT // 4)
    queues = {name: Queue(depth, 0) for name, depth in instructions.queue_depths(measurements).items()}
    queued = instructions.queue_timings(measurements, queues, wavefront_cycles)
    queued[classes.BARRIER.name] = _barrier(measurements, queued[classes.CONSTANT_LOAD.name])
    piped = instructions.pipeline_timings(measurements)

    store = queued["shared store"]
    first_read = FIRST_ISSUE + store.lead + 2 * store.interval
    shared_store, global_store = (row.cycles - first_read for row in measurements.all("backlog", count=48))
    waiting = (_BACKLOG * _WORST_CONFLICT - shared_store) // _WORST_CONFLICT
    queues["memory"] = dataclasses.replace(queues["memory"], shared_depth=waiting)
    queues["constant"] = dataclasses.replace(
        queues["constant"], shared_depth=_constants_waiting(measurements, queued)
    )

    depbars = measurements.all("depbar_stall")
    holding = next(row for row in depbars if row.cycles == depbars[-1].cycles)
    branches, (near_code_bytes, far_jump_cycles) = (
        measurements.all("branch"),
        _instruction_cache(measurements),
    )
    ways, constant_miss_cycles = instructions.constant_cache(measurements)
    l1 = measurements.cycles("l1_latency", load="LDG.E", stride=0)
    return Machine(
        gpu=platform.gpu,
        measured=f"{platform.time}, with driver {platform.kernel_driver}",
        piped=piped,
        queued=queued,
        queues=queues,
        latencies=_latencies(measurements),
        yield_cycles=measurements.cycles("yield", control="s1 y") - 1,
        drain_cycles=measurements.cycles("yield", control="s0 y") - 1,
        depbar_delay=int(holding.values["stall"]),
        depbar_cycles=holding.cycles - measurements.cycles("shared_latency", load="LDS", stride=0),
        wide_operand_cycles=_wide_operand_cycles(measurements),
        slow_control={
            "BSYNC": measurements.cycles("convergence", lanes=0) - FIRST_ISSUE - 2 - 5 - 10,
            "YIELD": measurements.cycles("give_way") - FIRST_ISSUE,
        },
        jump_cycles=branches[0].clock(1) - FIRST_ISSUE,
        next_line_cycles=max(row.cycles for row in branches) - FIRST_ISSUE - 8,
        near_code_bytes=near_code_bytes,
        far_jump_cycles=far_jump_cycles,
        double_after_matrix=_double_after_matrix(measurements, piped),
        wavefront_cycles=wavefront_cycles,
        fence_cycles=_fence_cycles(measurements, queued, wavefront_cycles),
        store_buffer=(_BACKLOG - waiting) * _SCATTERED_PACKETS - global_store,
        constant_ways=ways,
        constant_miss_cycles=constant_miss_cycles,
        constant_replay=measurements.cycles("constant_latency", mask=1)
        - measurements.cycles("constant_latency", mask=0),
        miss_cycles={level.value: load_cycles(measurements, level) - l1 for level in (Level.L2, Level.HBM)},
    )


def load_cycles(measurements: Measurements, level: Level) -> int:
    """Return the median cycles between the clocks, over all the lines that were loaded from this level."""
    return statistics.median_low(
        each for row in measurements.all(f"{level}_latency") for each in row.readings(-1)
    )


def _latencies(measurements: Measurements) -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = {}
    for producer, consumer, cycles in instructions.latencies(measurements):
        uses, use = table.setdefault(producer.results[0].name, {}), consumer.sources[0].name
        uses[use] = max(uses.get(use, 0), cycles)
    return table


def _barrier(measurements: Measurements, constant_load: QueueTiming) -> QueueTiming:
    alone, pair = (measurements.cycles("barrier", warps=warps, next="NOP") for warps in ("0", "0-1"))
    counted = FIRST_ISSUE + constant_load.lead + constant_load.interval + pair - alone
    return dataclasses.replace(constant_load, service=pair - alone, tail=alone - 1 - counted)


def _constants_waiting(measurements: Measurements, queued: dict[str, QueueTiming]) -> int:
    """Between the last load's read and its result, those before it are served."""
    timing = queued[classes.CONSTANT_LOAD.name]
    loads = (
        row for row in measurements.all("queued", warps="0-3", count=49) if "LDC" in row.values["instruction"]
    )
    row = next(loads)
    return (row.clock(3) - timing.tail - row.clock(2)) // max(timing.service, 1) - 1


def _instruction_cache(measurements: Measurements) -> tuple[int, int]:
    beyond_stalls, fits = instructions.loop_overheads(measurements)
    least, most = min(beyond_stalls.values()), max(beyond_stalls.values())
    overflows = min((length for length in beyond_stalls if length > fits), default=fits)
    return (fits + overflows) // 2 * INSTRUCTION_BYTES, (most - least) // (LOOP_ROUNDS - 1)


def _wide_operand_cycles(measurements: Measurements) -> int:
    producer, consumer = (measurements.values("interlock", name)[0] for name in ("producer", "consumer"))
    extra = extra_cycles(measurements.all("interlock", producer=producer, consumer=consumer))
    return min(stall for stall, cycles in extra.items() if cycles == min(extra.values()))


def _double_after_matrix(measurements: Measurements, piped: dict[str, PipelineTiming]) -> int:
    product, double = measurements.values("shadow", "first")[1], measurements.values("shadow", "second")[1]
    extra = extra_cycles(measurements.all("shadow", first=product, second=double))
    kind = classes.class_of(operation_in(product))
    return 1 + extra[1] - (piped[kind.name].interval if kind else 0)


def _fence_cycles(measurements: Measurements, queued: dict[str, QueueTiming], wavefront_cycles: int) -> int:
    row, store = measurements.one("barrier_fence"), queued["shared store"]
    stores_end = (
        FIRST_ISSUE + 5 + store.lead + int(row.values["stores"]) * 2 * store.interval + wavefront_cycles
    )
    # The second warp's load comes a cycle after the first's.
    return row.cycles - 1 - queued[classes.SHARED_LOAD.name].tail - wavefront_cycles - stores_end
