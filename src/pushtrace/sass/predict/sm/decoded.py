"""Decodes a step into all that the timing model needs, once however often the step runs."""

import copy
from collections.abc import Sequence

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import Control
from pushtrace.sass.cubin.kernel import Instruction
from pushtrace.sass.ir.barrier import BarrierOp, barrier_op_of
from pushtrace.sass.ir.operands import SLOT_C
from pushtrace.sass.ir.operation import GENERAL_REGISTERS, Operation, operation_of, register_set, union
from pushtrace.sass.ir.register_file import BANKS, OperandReads, banks_of, reads_of
from pushtrace.sass.ir.waits import GROUP_COUNTER, waits_of
from pushtrace.sass.machine import Machine, hopper
from pushtrace.sass.predict.refusals import Refused
from pushtrace.sass.predict.sm import classes
from pushtrace.sass.predict.sm.classes import QUEUE_NAMES, InstructionClass, IssueResource
from pushtrace.sass.predict.sm.constants import constant_line
from pushtrace.sass.predict.sm.products import Product, product_of
from pushtrace.sass.predict.sm.queue_timing import QueuedOp, queued_op_of
from pushtrace.sass.predict.sm.transfers import Memory, transfer_of
from pushtrace.sass.predict.steps import Await, Phase, Step

_MEETINGS = Phase, Await
_WARPGROUP_BARRIER = BarrierOp(number=None, threads=0, waits=True, is_deferred=False)


class Decoded:
    """Plain numbers, since the model reads these for every issue."""

    __slots__ = (
        "barrier_op", "constant", "converges", "delay", "factors", "fetch", "freeze", "holds", "interval",
        "is_asynchronous", "is_clock", "is_plain", "is_rare", "is_shared", "joins_warpgroup", "jumps",
        "kind", "latency", "limits", "matrix_reads", "meets", "position", "product", "queued", "raises",
        "reads", "resource", "shadow", "step", "syntax", "transfer", "wait", "writes",
    )  # fmt: skip

    def __init__(self, step: Step, instruction: Instruction, machine: Machine, memory: Memory) -> None:
        operation, self.kind = _classified(step, instruction, machine)
        self.step, self.syntax = step, operation.syntax
        self.position, self.resource = step.position, int(self.kind.resource)
        self.writes = operation.writes & GENERAL_REGISTERS
        self.is_clock = classes.reads_clock(operation)
        self.constant = constant_line(operation, step.constant_index)
        self._control(operation, instruction.control, machine)
        self._flow(step, operation, machine)

        self.queued: QueuedOp | None = None
        self.reads: OperandReads | None = None
        self.matrix_reads: tuple[int, ...] = ()
        self.interval = self.freeze = self.latency = self.factors = 0
        self.shadow = range(0)
        self.product: Product | None = None
        self.transfer = (
            transfer_of(operation.syntax, memory) if step.is_active and machine.asynchronous else None
        )
        if self.kind.resource in QUEUE_NAMES:
            self.queued = queued_op_of(step, operation, self.kind, machine, memory)
        elif self.kind == classes.GROUP_PRODUCT and machine.asynchronous:
            self.product = product_of(operation.syntax, machine.asynchronous)
        else:
            self._pipe(operation, instruction.control, machine)
        self._shortcuts()

    def _control(self, operation: Operation, control: Control, machine: Machine) -> None:
        self.delay = _delay(control, machine)
        self.holds = not control.yields and self.kind.resource not in QUEUE_NAMES
        counters = (control.read_counter, False), (control.write_counter, True)
        self.raises = tuple((counter, is_write) for counter, is_write in counters if counter is not None)
        if self.kind == classes.GROUP_PRODUCT and operation.syntax.operands[-1].text == "gsb0":
            self.raises += ((GROUP_COUNTER, True),)
        self.wait = control.wait
        self.limits = waits_of(operation, control._replace(wait_mask=0))
        """Of a `DEPBAR`: each counter, and how far it must fall."""

    def _flow(self, step: Step, operation: Operation, machine: Machine) -> None:
        opcode = operation.syntax.opcode
        self.jumps = step.jumps and step.is_active
        self.fetch = max(machine.slow_control.get(opcode, 0), machine.jump_cycles * step.jumps)
        self.converges = opcode in ("BSSY", "BSYNC")
        meets = self.kind == classes.BARRIER and step.is_active
        self.barrier_op = _barrier_op(step, operation) if meets else None
        self.joins_warpgroup = (
            opcode == "WARPGROUP" and "ARRIVE" in operation.syntax.modifiers and step.is_active
        )
        if self.joins_warpgroup:
            self.barrier_op = _WARPGROUP_BARRIER
        self.meets = self.barrier_op is not None or isinstance(step.event, _MEETINGS)
        """It may let other warps go on, or wait for them."""

    def _shortcuts(self) -> None:
        """Set the flags that let most issues skip several tests."""
        self.is_shared = (
            self.converges or self.kind.is_asynchronous or bool(self.queued and self.queued.service)
        )
        """It books a unit that all sub-cores use."""
        self.is_plain = not (self.raises or self.meets or self.fetch or self.limits)
        """Only its stall says when the warp's next may issue."""
        rare = self.matrix_reads, self.factors, self.shadow, self.is_clock, self.constant, self.converges
        self.is_rare = any(rare)
        self.is_asynchronous = self.kind.is_asynchronous or self.transfer is not None

    def _pipe(self, operation: Operation, control: Control, machine: Machine) -> None:
        piped = machine.piped[self.kind.name]
        self.interval, self.freeze, self.latency = piped.interval, piped.freeze, piped.latency
        self.shadow = range(piped.shadow_from, piped.shadow_from + piped.shadow_cycles)
        if self.kind.resource is IssueResource.MATRIX:
            self.matrix_reads = tuple(map(banks_of(operation).count, range(BANKS)))
        elif self.resource:
            self.reads = reads_of(operation, control)
        if self.kind == classes.WIDE_MULTIPLY:
            self.factors = union(register_set(each.first) for each in operation.slots if each.slot != SLOT_C)


def modelled_as(
    step: Step, instruction: Instruction, machine: Machine
) -> tuple[Operation, InstructionClass] | None:
    operation = operation_of(instruction.text)
    kind = operation and classes.class_of(operation)
    if not operation or not kind or not (_is_timed(kind, machine) or _is_timed(kind, hopper())):
        return None
    # A sleep lasts as long as a register or the scheduler says, and a barrier must be known.
    is_open_ended = operation.syntax.opcode == "NANOSLEEP" and "SYNCS" not in operation.syntax.modifiers
    is_unknown = is_open_ended or (kind == classes.BARRIER and not _barrier_op(step, operation))
    return None if step.is_active and is_unknown else (operation, kind)


def _classified(step: Step, instruction: Instruction, machine: Machine) -> tuple[Operation, InstructionClass]:
    if not (found := modelled_as(step, instruction, machine)):
        raise Refused([instruction])
    operation, kind = found
    if not _is_timed(kind, machine):
        lacking = "asynchronous" if kind.is_asynchronous and not machine.asynchronous else kind.name
        raise PushtraceError(
            f"the machine description has no times for {lacking!r}, which {instruction.text} at "
            f"{instruction.offset:#x} needs: add them, or leave --machine out"
        )
    return operation, kind


def _is_timed(kind: InstructionClass, machine: Machine) -> bool:
    if kind.is_asynchronous and not machine.asynchronous:
        return False
    return kind.name in (machine.queued if kind.resource in QUEUE_NAMES else machine.piped)


def _delay(control: Control, machine: Machine) -> int:
    if control.stall == 0:
        return max(machine.drain_cycles, 1)
    return max(control.stall, machine.yield_cycles * control.yields)


def _barrier_op(step: Step, operation: Operation) -> BarrierOp | None:
    barrier = step.event if isinstance(step.event, BarrierOp) else barrier_op_of(operation.syntax)
    return None if barrier is None or barrier.number is None or barrier.threads is None else barrier


class Decoder(dict[Step, Decoded]):
    def __init__(self, instructions: Sequence[Instruction], machine: Machine, memory: Memory) -> None:
        self._instructions, self._machine, self._memory = instructions, machine, memory
        self._with_any_event: dict[Step, Decoded] = {}

    def __missing__(self, step: Step) -> Decoded:
        # A loop has a new phase in each round, and nothing else that is decoded depends on which.
        general = step._replace(event=None) if isinstance(step.event, _MEETINGS) else None
        if general in self._with_any_event:
            decoded = copy.copy(self._with_any_event[general])
            decoded.step = step
        else:
            decoded = Decoded(step, self._instructions[step.position], self._machine, self._memory)
            if general:
                self._with_any_event[general] = decoded
        self[step] = decoded
        return decoded
