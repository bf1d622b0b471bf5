"""The timing of a variable-latency instruction, through its sub-core's queue and then a shared unit."""

import enum
from typing import NamedTuple

from pushtrace.sass.ir.operation import GENERAL_REGISTERS, Operation
from pushtrace.sass.ir.register_file import banks_of, cycles_mask
from pushtrace.sass.ir.syntax import Syntax
from pushtrace.sass.machine import Level, Machine
from pushtrace.sass.predict.paths.l1 import PAST_L1
from pushtrace.sass.predict.sm import classes
from pushtrace.sass.predict.sm.classes import InstructionClass, IssueResource
from pushtrace.sass.predict.sm.transfers import Memory
from pushtrace.sass.predict.steps import Step

_BANK_BEFORE_SEND, _BANK_BEFORE_SPECIAL, _BANK_READ_STEP = 4, 2, 2
"""Its registers leave their banks so many cycles before they are sent on, and so far apart."""
_CROWDING_REGISTERS = 2
_PACKETS_A_READ = 2


class Route(enum.IntEnum):
    """Where an instruction goes from the queue. The first two routes keep a warp's accesses in order."""

    SHARED_MEMORY = 0
    L1 = enum.auto()
    CONSTANTS = enum.auto()
    BARRIERS = enum.auto()
    NOWHERE = enum.auto()
    """Its unit is the sub-core's own."""


class QueuedOp(NamedTuple):
    """The times of one queued instruction, in cycles. `QueueTiming` explains them."""

    lead: int
    send: int
    release: int
    route: int
    service: int
    length: int
    """From its start until its replay, or the warp's next access on that route, can start."""
    replays: int
    tail: int
    bank_reads: int
    """As a `cycles_mask`."""
    bank_lead: int
    """From the first of those until all its operands have been read."""
    intake: int = 0
    """Its time on the bus by which all sub-cores reach the memory unit."""
    packets: int = 0
    """For a global store."""
    crowds_results: bool = False
    """It returns four registers in two cycles, which leaves no room for an arithmetic result."""
    reads_last: bool = False
    """It may need its operands again until it is done."""


def queued_op_of(
    step: Step, operation: Operation, kind: InstructionClass, machine: Machine, memory: Memory
) -> QueuedOp:
    timing = machine.queued[kind.name]
    banks = banks_of(operation) if step.is_active else ()
    is_memory = kind.resource is IssueResource.MEMORY_QUEUE
    send = max(timing.interval * len(banks) if is_memory else timing.interval, 1)
    replays = 0 if is_memory else max(step.wavefronts - 1, 0)
    queued = QueuedOp(
        lead=timing.lead,
        send=send,
        release=timing.release,
        route=int(_route(kind)),
        service=timing.service,
        length=machine.constant_replay,
        replays=replays,
        tail=timing.tail,
        bank_reads=cycles_mask(banks, _BANK_READ_STEP),
        bank_lead=send + (_BANK_BEFORE_SEND if timing.service else _BANK_BEFORE_SPECIAL),
        reads_last=kind == classes.INDEXED_CONSTANT_LOAD,
    )
    if not is_memory:
        return queued

    wavefronts, lookups = max(step.wavefronts, 1), max(step.lookups, 1)
    in_banks = machine.wavefront_cycles * wavefronts
    length = max(in_banks, lookups)
    # Each register of a wide result returns a cycle after the last, unless the lanes share their data.
    results = 1 if operation.syntax.opcode == "LDSM" else (operation.writes & GENERAL_REGISTERS).bit_count()
    alone = in_banks + lookups - 1 + max(min(results, wavefronts) - 1, 0)
    if kind == classes.GLOBAL_LOAD and step.is_active:
        alone += machine.miss_cycles.get(_found_in(step, operation.syntax, memory), 0)
    packets = step.packets if kind.name == classes.GLOBAL_STORE.name else 0
    # A store is written to the banks, and then read from them for L2. A copy past L1 does not hold up reads.
    passes = 0 if "BYPASS" in operation.syntax.modifiers else wavefronts + packets // _PACKETS_A_READ
    return queued._replace(
        service=max(timing.service, passes, lookups),
        length=length,
        tail=timing.tail + alone - length,
        intake=max(len(banks) - 1, 1),
        packets=packets,
        crowds_results=step.is_active and results - wavefronts >= _CROWDING_REGISTERS,
    )


def _found_in(step: Step, syntax: Syntax, memory: Memory) -> Level:
    is_generic_to_shared = syntax.opcode == "LD" and not step.lookups
    if is_generic_to_shared or (memory.shares and not step.packets):
        return Level.L1
    return Level.L2 if memory.level is Level.L1 and not PAST_L1.isdisjoint(syntax.modifiers) else memory.level


def _route(kind: InstructionClass) -> Route:
    if kind.resource is IssueResource.MEMORY_QUEUE:
        return (
            Route.L1
            if kind.name in (classes.GLOBAL_LOAD.name, classes.GLOBAL_STORE.name)
            else Route.SHARED_MEMORY
        )
    if kind.resource is IssueResource.CONSTANT_QUEUE:
        return Route.BARRIERS if kind == classes.BARRIER else Route.CONSTANTS
    return Route.NOWHERE
