"""The findings. docs/explain.md lists them.

A pattern is one function, which takes its loss from the account, and writes its own evidence and cure.
"""

from pushtrace.verbs.explain.patterns import copies, gpu, graphs, host, launches, queues, waits
from pushtrace.verbs.explain.patterns.pattern import Pattern, Scope

_PATTERNS = (
    gpu.gpu_bound,
    gpu.serial_gpus,
    launches.launch_bound,
    graphs.graph_overhead,
    graphs.graph_building,
    waits.blocking_readback,
    waits.blocking_call,
    waits.held_work,
    copies.tiny_copies,
    copies.pageable_copies,
    copies.unoverlapped_copies,
    copies.copies_as_kernels,
    host.allocation_churn,
    host.host_stall,
    host.late_loading,
    host.slow_calls,
    queues.shared_channel,
    queues.copy_queueing,
    queues.blocking_load,
    queues.default_stream,
    queues.full_ring,
    launches.profiler,
)


def ranked(patterns: list[Pattern]) -> list[Pattern]:
    return sorted(patterns, key=lambda each: -each.lost_ns)


def find_patterns(scope: Scope) -> list[Pattern]:
    """The costliest first, and last those whose cost the recording does not show."""
    return ranked([pattern for find in _PATTERNS if (pattern := find(scope))])
