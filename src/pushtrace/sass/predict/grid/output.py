"""A whole launch's estimate, as rows of text and as JSON."""

import math
from collections.abc import Iterator

from pushtrace.sass.predict.grid.device import occupancy
from pushtrace.sass.predict.grid.estimate import Estimate
from pushtrace.text.units import counted, measured_duration, percent, size

_RESOURCES_SHOWN = 4


def _measured(estimate: Estimate) -> str:
    if not (ns := estimate.launch.measured_ns):
        return "not recorded"
    return f"{measured_duration(ns)}, so the estimate is off by {estimate.ns / ns - 1:+.1%}"


def estimate_rows(estimate: Estimate) -> list[list[str]]:
    launch, busiest = estimate.launch, list(estimate.busy.items())[:_RESOURCES_SHOWN]
    clusters = f" in clusters of {math.prod(launch.cluster)}" * (math.prod(launch.cluster) > 1)
    held = "an SM holds {} (limited by {})".format(*occupancy(launch))
    return [
        ["estimated", f"{measured_duration(estimate.ns)}, at {estimate.clock_mhz:,.0f} MHz"],
        ["measured", _measured(estimate)],
        ["bound by", estimate.bound],
        ["busy", ", ".join(f"{name} {percent(share, 1)}" for name, share in busiest)],
        ["grid", f"{counted(math.prod(launch.grid), 'block')}{clusters}; {held}; {estimate.waves:.2f} waves"],
        [
            "memory",
            f"at least {size(estimate.footprint)} read or written" if estimate.footprint else "not known",
        ],
    ]


def estimate_assumptions(estimate: Estimate) -> Iterator[str]:
    device, index = estimate.device, ",".join(map(str, estimate.block_index)).removesuffix(",0,0")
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
    yield f"Global loads take the median time from {estimate.level.name} (`--loads-from`)."
    if (completed := estimate.prediction.completed) < 1:
        yield f"Only the first {completed:.0%} of the block is simulated, and the rest goes at that pace."


def estimate_json(estimate: Estimate) -> dict[str, object]:
    device, (resident, limit) = estimate.device, occupancy(estimate.launch)
    return {
        "call": estimate.launch.call,
        "estimated_ns": round(estimate.ns),
        "measured_ns": estimate.launch.measured_ns,
        "bound": estimate.bound,
        "busy": {name: round(share, 4) for name, share in estimate.busy.items()},
        "cycles": estimate.cycles,
        "block_index": estimate.block_index,
        "blocks_per_sm": resident,
        "occupancy_limit": limit,
        "waves": round(estimate.waves, 4),
        "footprint_bytes": estimate.footprint,
        "sms": device.sms,
        "clock_mhz": round(estimate.clock_mhz),
        "l2_gb_per_s": device.timing.l2_gb_per_s,
        "hbm_gb_per_s": round(device.hbm_gb_per_s),
    }
