"""How long each of an SM's resources works during a run. The busiest is what bounds a kernel."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from pushtrace.sass.predict.sm.classes import IssueResource
from pushtrace.sass.predict.sm.decoded import Decoded
from pushtrace.sass.predict.sm.transfers import Transfers
from pushtrace.sass.predict.sm.warp import Warp

TENSOR_CORES, ISSUE_SLOTS, SHARED_MEMORY = "tensor cores", "issue slots", "shared memory and L1"
LOADS, STORES = "loads from L2", "stores to L2"
_FMA = "FMA units"
_PIPELINES = {
    IssueResource.ALU: ("ALUs", 1.0),
    IssueResource.DOUBLE: ("FP64 units", 1.0),
    IssueResource.MATRIX: (TENSOR_CORES, 1.0),
    IssueResource.HEAVY: (_FMA, 0.5),
    IssueResource.EITHER_FMA: (_FMA, 0.5),
    IssueResource.BOTH_FMAS: (_FMA, 1.0),
}
"""Each with the part of the unit that one instruction takes."""


def _uses(step: Decoded) -> Iterator[tuple[str, float]]:
    resource = step.kind.resource
    yield ISSUE_SLOTS, 1
    if step.product:
        yield from ((TENSOR_CORES, step.product.cycles), (SHARED_MEMORY, step.product.wavefronts))
    elif step.queued and resource is IssueResource.MEMORY_QUEUE:
        yield SHARED_MEMORY, step.queued.service
    elif step.queued and resource is IssueResource.SPECIAL_QUEUE:
        yield "special function units", step.queued.send
    elif resource in _PIPELINES:
        yield _PIPELINES[resource][0], step.interval * _PIPELINES[resource][1]


def busy_cycles(sub_cores: Sequence[Sequence[Warp]], transfers: Transfers) -> dict[str, float]:
    busy = {LOADS: transfers.inward.busy, STORES: transfers.outward.busy, SHARED_MEMORY: 0.0}
    for warps in sub_cores:
        own: dict[str, float] = {}
        issued = itertools.chain.from_iterable(warp.steps[: warp.issued] for warp in warps)
        for step, count in Counter(issued).items():
            for name, cycles in _uses(step):
                own[name] = own.get(name, 0) + cycles * count
        for name, cycles in own.items():
            busy[name] = busy[name] + cycles if name == SHARED_MEMORY else max(busy.get(name, 0), cycles)
    return {name: cycles for name, cycles in busy.items() if cycles}
