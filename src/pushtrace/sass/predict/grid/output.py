"""A whole launch's estimate, as rows of text and as JSON."""

import math
from collections.abc import Iterator

from pushtrace.sass.machine import Level
from pushtrace.sass.predict.grid.device import occupancy
from pushtrace.sass.predict.grid.estimate import Estimate
from pushtrace.sass.predict.grid.footprint import Footprint
from pushtrace.text.units import counted, measured_duration, size

_RESOURCES_SHOWN = 4


def _estimated(estimate: Estimate) -> str:
    likely, warm, cold = estimate.likely, estimate.warm, estimate.cold
    other, level = (cold, "HBM") if likely is warm else (warm, "L2")
    text = f"{measured_duration(likely.ns)}, at {likely.run.clock_mhz:,.0f} MHz"
    return text + f"; {measured_duration(other.ns)} if its data starts in {level}" * estimate.depends_on_l2


def _measured(estimate: Estimate) -> str:
    if not (ns := estimate.launch.measured_ns):
        return "not recorded"
    return f"{measured_duration(ns)}, so the estimate is off by {estimate.likely.ns / ns - 1:+.0%}"


def _memory(footprint: Footprint) -> str:
    parts = {"read": footprint.read, "written": footprint.written}
    known = " and ".join(f"{size(each)} {verb}" for verb, each in parts.items() if each)
    return f"about {known}" if known else "not known"


def estimate_rows(estimate: Estimate) -> list[list[str]]:
    launch, busiest = estimate.launch, list(estimate.likely.busy.items())[:_RESOURCES_SHOWN]
    clusters = f" in clusters of {math.prod(launch.cluster)}" * (math.prod(launch.cluster) > 1)
    held = "an SM holds {} (limited by {})".format(*occupancy(launch))
    return [
        ["estimated", _estimated(estimate)],
        ["measured", _measured(estimate)],
        ["bound by", estimate.bound],
        ["busy", ", ".join(f"{name} {share:.0%}" for name, share in busiest if share >= 0.01) or "-"],
        ["grid", f"{counted(math.prod(launch.grid), 'block')}{clusters}; {held}; {estimate.waves:.2f} waves"],
        ["memory", _memory(estimate.footprint)],
        *(["caution", each] for each in estimate.cautions()),
    ]


def estimate_assumptions(estimate: Estimate) -> Iterator[str]:
    device, index = estimate.device, ",".join(map(str, estimate.block_index)).removesuffix(",0,0")
    run = estimate.likely.run
    yield f"This is {estimate.launch.description}. Block {index} is shown, and no sampled block is longer."
    yield (
        f"The GPU has {device.sms} SMs, which share {device.timing.l2_gb_per_s:,} GB/s from L2 and "
        f"{device.hbm_gb_per_s:,.0f} GB/s of HBM (`--bandwidth`)."
    )
    if not device.given_mhz:
        yield (
            f"The clock is what an {device.timing.gpu} reaches in a short run of such work (`--clock`). "
            "A GPU at its power limit runs slower."
        )
    if run.level is not Level.L1:
        yield f"Global loads that miss in L1 take the median time from {run.level.name} (`--loads-from`)."
    if (completed := run.prediction.completed) < 1:
        yield f"Only the first {completed:.0%} of the block is simulated, and the rest goes at that pace."


def estimate_json(estimate: Estimate) -> dict[str, object]:
    device, likely, (resident, limit) = estimate.device, estimate.likely, occupancy(estimate.launch)
    return {
        "call": estimate.launch.call,
        "estimated_ns": round(likely.ns),
        "warm_ns": round(estimate.warm.ns),
        "cold_ns": round(estimate.cold.ns),
        "measured_ns": estimate.launch.measured_ns,
        "bound": estimate.bound,
        "cautions": list(estimate.cautions()),
        "busy": {name: round(share, 4) for name, share in likely.busy.items()},
        "cycles": round(likely.run.cycles),
        "block_index": estimate.block_index,
        "blocks_per_sm": resident,
        "occupancy_limit": limit,
        "waves": round(estimate.waves, 4),
        "footprint_bytes": estimate.footprint.read + estimate.footprint.written,
        "sms": device.sms,
        "clock_mhz": round(likely.run.clock_mhz),
        "l2_gb_per_s": device.timing.l2_gb_per_s,
        "hbm_gb_per_s": round(device.hbm_gb_per_s),
    }
