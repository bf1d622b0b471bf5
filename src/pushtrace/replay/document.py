"""What `replay --json` prints."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pushtrace.capsule.folder import Capsule
from pushtrace.capsule.manifest import FORMAT, Readback, Step, Tensor
from pushtrace.replay.running import StepResult

if TYPE_CHECKING:
    from pushtrace.replay.swap import Replacement

Document = dict[str, Any]


class Replayed(NamedTuple):
    gpu: str
    open_ns: int
    load_ns: int
    load_bytes: int
    steps: list[StepResult]


def _tensors(tensors: dict[str, Tensor]) -> Document:
    return {name: {"dtype": each.dtype, "shape": list(each.shape)} for name, each in tensors.items()}


def _kernel_times(capsule: Capsule, result: StepResult) -> list[Document]:
    """For each kernel, its launches and their total in the median run, the longest first."""
    if not len(result.kernel_ns):
        return []
    columns = defaultdict(list)
    for column, launch in enumerate(result.step.launches):
        columns[capsule.manifest.kernels[launch.kernel].name].append(column)
    rows: list[Document] = [
        {
            "kernel": name or None,
            "launches": len(each),
            "median_ns": int(np.median(result.kernel_ns[:, each].sum(axis=1))),
        }
        for name, each in columns.items()
    ]
    return sorted(rows, key=lambda row: -row["median_ns"])


def _step(capsule: Capsule, step: Step, result: StepResult | None) -> Document:
    difference = result and result.difference
    readbacks = sum(isinstance(each, Readback) for each in step.operations)
    return {
        "name": step.name,
        "kernels": len(step.launches),
        "transfers": len(step.operations) - len(step.launches) - readbacks,
        "readbacks": readbacks,
        "inputs": _tensors(step.inputs),
        "outputs": _tensors(step.outputs),
        "matches": not difference if result and result.is_compared else None,
        "difference": {key: getattr(difference, key) for key in ("message", "output", "element", "address")}
        if difference
        else None,
        "median_ns": result.median_ns if result else None,
        "kernel_times": _kernel_times(capsule, result) if result else [],
    }


def _swap(capsule: Capsule, replacement: "Replacement", frozen: Replayed, swapped: Replayed) -> Document:
    def total_ns(replayed: Replayed) -> int | None:
        times = [
            row["median_ns"]
            for each in replayed.steps
            for row in _kernel_times(capsule, each)
            if row["kernel"] == replacement.name
        ]
        return sum(times) if times else None

    before_ns, after_ns = total_ns(frozen), total_ns(swapped)
    return {
        "kernel": replacement.name,
        "had_effect": replacement.had_effect,
        "frozen_ns": before_ns,
        "swapped_ns": after_ns,
        "speedup": before_ns / after_ns if before_ns and after_ns else None,
    }


def replay_json(
    capsule: Capsule,
    chosen: list[Step],
    replayed: Replayed | None,
    frozen: Replayed | None = None,
    swapped: Sequence["Replacement"] = (),
) -> Document:
    """`replayed` is None without a GPU. If kernels were `swapped`, `frozen` is the run without that."""
    manifest = capsule.manifest
    results = {each.step.name: each for each in replayed.steps} if replayed else {}
    steps = [
        _step(capsule, each, results.get(each.name))
        for each in manifest.steps
        if each in chosen or each.name in results
    ]
    verdicts = [each["matches"] for each in steps] + [each.had_effect or None for each in swapped]
    return {
        "capsule": str(capsule.folder),
        "format": FORMAT,
        "frozen_on": {
            "gpu": manifest.gpu.name,
            "architecture": manifest.gpu.architecture,
            "driver": manifest.gpu.driver,
        },
        "bytes": sum(each.size for each in manifest.blobs()),
        "video_bytes": sum(each.size for each in manifest.regions if not each.is_host),
        "gpu": replayed and replayed.gpu,
        "matches": False if False in verdicts else None if None in verdicts else True,
        "open_ns": replayed and replayed.open_ns,
        "load_ns": replayed and replayed.load_ns,
        "load_bytes": replayed and replayed.load_bytes,
        "steps": steps,
        "swaps": [_swap(capsule, each, frozen, replayed) for each in swapped if frozen and replayed],
    }
