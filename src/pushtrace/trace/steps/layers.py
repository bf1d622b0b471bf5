"""Finding the steps of a model that is nothing but like layers, in whose calls only the layers repeat.

Each layer has its own weights, so the arguments of its kernels come round again with each step.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import lookup
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Op, Want
from pushtrace.trace.steps.loops import Loop
from pushtrace.trace.steps.work import Role

ReadArguments = Callable[[NDArray[np.int64]], list[bytes]]

_FEWEST_LAYERS = 4
"""A loop that replaces its state with a new tensor goes round two or three addresses."""
_MOST_READ = 1024
"""Launches whose arguments are read, which is enough for three passes through the deepest models."""
_ADDRESS_BYTES = 8


def arguments_of(process: ProcessReader, numbers: NDArray[np.int64]) -> list[bytes]:
    """Those of the kernel that each of these calls launched, where they are known. It reads no further."""
    found: dict[int, bytes] = {}
    for batch in process.batches(Want.OPERATIONS | Want.ARGUMENTS):
        ops = batch.operations
        senders = lookup(batch.calls.number, batch.entries.call, -1)[ops.entry]
        is_wanted = np.isin(senders, numbers) & (ops.op == Op.LAUNCH) & (ops.arguments_at >= 0)
        for number, op in zip(senders[is_wanted].tolist(), ops[is_wanted].tuples(), strict=True):
            found[number] = batch.data[op.arguments_at : op.arguments_at + op.bytes]
        if batch.calls.number.max(initial=0) > numbers.max():
            break
    return [found.get(number, b"") for number in numbers.tolist()]


def _longest_cycle(arguments: list[bytes]) -> int:
    """The most different values that some word goes through, in the same order at least three times."""
    size = min(map(len, arguments)) // _ADDRESS_BYTES * _ADDRESS_BYTES
    words = np.frombuffer(b"".join(each[:size] for each in arguments), np.uint64).reshape(len(arguments), -1)
    cycles = [1]
    for values in words.T:
        cycle = len(np.unique(values))
        if 3 * cycle <= len(values) and (values[cycle:] == values[:-cycle]).all():
            cycles.append(cycle)
    return max(cycles)


def _launches_with_weights(loop: Loop) -> NDArray[np.int64]:
    """The number of one call of each iteration, or none if the iterations cannot be layers.

    They can only in a loop with one source line and no transfers, as a call of `nn.Sequential` gives.
    """
    work = loop.work
    symbols = work.symbols[np.unique(work.symbol[loop.firsts[-1] : loop.ends[-1]])]
    lines = np.unique(symbols.line[symbols.role == Role.KERNEL])
    if (
        len(lines) != 1
        or lines[0] < 0
        or np.isin(symbols.role, (Role.GRAPH, Role.UPLOAD, Role.READBACK)).any()
    ):
        return work.call[:0]
    # The longest kernel is the likeliest to have weights, and its last launch the least to have the input.
    last = slice(loop.firsts[-1], loop.ends[-1])
    launches = np.flatnonzero(work.symbol == work.symbol[last][work.weight[last].argmax()])
    rows = launches[np.searchsorted(launches, loop.ends[:_MOST_READ]) - 1]
    return work.call[rows]


def _grouped(loop: Loop, arguments: list[bytes]) -> Loop:
    layers = _longest_cycle(arguments) if arguments else 1
    if layers < _FEWEST_LAYERS:
        return loop
    ends = loop.ends[layers - 1 :: layers]
    counts = {code: count * layers for code, count in loop.launches.items()}
    return replace(loop, firsts=loop.firsts[::layers][: len(ends)], ends=ends, launches=counts)


def grouped_by_weights(loops: list[Loop], read_arguments: ReadArguments) -> list[Loop]:
    """Each loop, or if its iterations are layers, the loop of the passes through all of them."""
    launches = list(map(_launches_with_weights, loops))
    arguments = iter(read_arguments(np.concatenate(launches)) if any(map(len, launches)) else ())
    return [
        _grouped(loop, list(itertools.islice(arguments, len(own))))
        for loop, own in zip(loops, launches, strict=True)
    ]
