"""What the instructions by which warps work together do: barriers, mbarriers, bulk copies and stores."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.ir.barrier import BarrierOp, barrier_op_of
from pushtrace.sass.ir.operation import Operation, union
from pushtrace.sass.ir.syntax import Kind, Operand, Syntax
from pushtrace.sass.predict.paths.accesses import words_moved
from pushtrace.sass.predict.paths.assumptions import Assumed, Assumptions
from pushtrace.sass.predict.paths.blocks import OFFSET_MASK, Block, Mbarrier
from pushtrace.sass.predict.paths.launch_sources import LaunchSources
from pushtrace.sass.predict.paths.slots import AWAITED, BLOCK, OUTCOME, WARP
from pushtrace.sass.predict.steps import Await, Event, Phase
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.results import guard_of
from pushtrace.sass.semantics.sources import ACTIVE, address_of, in_register, offset_in
from pushtrace.sass.semantics.values import WORD_BYTES, Registers, Symbolic, Value, both, bounds

_PARITY_SHIFT = 31
_COUNT_LIMIT = 1 << 20
"""An mbarrier's low word holds this less its count, from bit 1."""
_BULK_UNIT, _BULK_UNITS = 16, 0xFFFF
_UNKNOWN_STORE_BYTES = 8 << 10
_ALL_LANES = list(range(WARP_SIZE))
_COOPERATIVE = frozenset(
    {"ATOMG", "SYNCS", "UBLKCP", "UBLKRED", "UCGABAR_ARV", "USETMAXREG", "UTMAREDG", "UTMASTG"}
)
_SUBWORD = frozenset({"U8", "S8", "U16", "S16"})

Lane = tuple[int | None, ...]
"""One lane's value of each input, or None where that is unknown."""
_Act = Callable[[Registers, int, list[Lane]], Event | None]
"""It is given one warp's number, and its active lanes."""


class Effect(NamedTuple):
    apply: Callable[[Registers], list[Event | None]]
    """Changes the shared state, and returns each warp's event."""
    reads: int


def is_cooperative(operation: Operation) -> bool:
    """Whether a kernel with this operation has warps whose paths can depend on one another's."""
    syntax = operation.syntax
    if barrier := barrier_op_of(syntax):
        return not barrier.waits or barrier.number is None or barrier.threads is None
    return syntax.opcode in _COOPERATIVE


def may_block(syntax: Syntax) -> bool:
    return syntax.opcode in ("BAR", "UCGABAR_WAIT") or "PHASECHK" in syntax.modifiers


def whole_address(operand: Operand) -> Expression:
    return build.linear((1, address_of(operand)), (1, build.constant(offset_in(operand))))


def _in_row(value: Value, row: int) -> list[int | None] | int | None:
    if type(value) is Symbolic:
        if value.exact is False:
            return None
        numbers = np.broadcast_to(value.number, value.exact.shape)[row].tolist()
        return [each if is_exact else None for each, is_exact in zip(numbers, value.exact[row], strict=True)]
    return value[row].tolist() if isinstance(value, np.ndarray) else value  # type: ignore[no-any-return]


def active_lanes(registers: Registers, guard: Expression, values: list[Value]) -> Iterator[list[Lane]]:
    """Yield, for each warp, the values in each lane that runs. An unknown guard is taken to hold."""
    lanes = both(bounds(guard.evaluate(registers))[1], registers[ACTIVE])
    for row in range(len(registers[WARP])):
        chosen = _ALL_LANES * lanes if type(lanes) is bool else lanes[row].nonzero()[0].tolist()
        own = [_in_row(value, row) for value in values] if chosen else []
        if any(type(each) is list for each in own):
            yield [tuple(each[lane] if isinstance(each, list) else each for each in own) for lane in chosen]
        else:
            yield [tuple(own)] * len(chosen)  # type: ignore[arg-type]


def _mbarrier(block: Block, address: int | None) -> Mbarrier | None:
    return None if address is None else block.mbarriers.get(address & OFFSET_MASK)


def _wait_for(registers: Registers, warp: int, *phases: Phase) -> Await:
    wait = Await(phases)
    registers[AWAITED] = {**(registers[AWAITED] or {}), warp: wait}
    return wait


def _initialise(registers: Registers, _warp: int, lanes: list[Lane]) -> None:
    address, low, high = lanes[0]
    if address is not None and low is not None and high is not None:
        count = -(low >> 1) % _COUNT_LIMIT
        registers[BLOCK].mbarriers[address & OFFSET_MASK] = Mbarrier(max(count, 1), high >> _PARITY_SHIFT)


def _arrive_in_cluster(registers: Registers, warp: int, _lanes: list[Lane]) -> Phase:
    block: Block = registers[BLOCK]
    phase = block.cluster_phases[warp] = block.cluster.barrier.arrive((block.rank, warp), 0)
    return phase


def _wait_in_cluster(registers: Registers, warp: int, _lanes: list[Lane]) -> Await:
    phase = registers[BLOCK].cluster_phases.get(warp)
    return _wait_for(registers, warp, *[phase] * bool(phase))


def _load(registers: Registers, _warp: int, lanes: list[Lane]) -> Phase | None:
    block: Block = registers[BLOCK]
    address, ranks = lanes[0]
    if address is None:
        return None
    owners = [each for each in block.cluster.blocks if (ranks or 0) >> each.rank & 1]
    for owner in owners or [block.cluster.owner_of(address)]:
        if barrier := _mbarrier(owner, address):
            barrier.phase.copies += 1
            barrier.phase.own_copies += owner is block
    return own.phase if (own := _mbarrier(block, address)) else None


class _Compiler:
    def __init__(
        self, position: int, syntax: Syntax, sources: LaunchSources, assumptions: Assumptions
    ) -> None:
        self._position, self._syntax, self._sources = position, syntax, sources
        self._modifiers, self._assumed = syntax.modifiers, assumptions.positions
        self._addresses = [each for each in syntax.operands if each.kind is Kind.ADDRESS]

    def effect(self) -> tuple[_Act, list[Expression]] | None:
        syntax, addresses, last = self._syntax, self._addresses, self._syntax.operands[-1:]
        match syntax.opcode:
            case "BAR" if barrier_op_of(syntax):
                named = [each for each in syntax.operands if each.kind is not Kind.PREDICATE]
                return self._meet, [*map(self._sources.number, named), build.ZERO][:2]
            case "UCGABAR_ARV":
                return _arrive_in_cluster, []
            case "UCGABAR_WAIT":
                return _wait_in_cluster, []
            case "SYNCS" if "EXCH" in self._modifiers:
                return _initialise, [whole_address(addresses[0]), *self._words(last[0], 2)]
            case "SYNCS" if "PHASECHK" in self._modifiers:
                return self._test, [whole_address(addresses[0]), *self._words(last[0], 1)]
            case "SYNCS" if "ARRIVE" in self._modifiers:
                return self._arrive, [whole_address(addresses[0]), *self._words(last[0], 1)]
            case "ARRIVES":
                return self._arrive, [whole_address(addresses[0]), build.ZERO]
            case "STS" | "STAS":
                is_whole = _SUBWORD.isdisjoint(self._modifiers)
                words = self._words(last[0], words_moved(syntax)) if is_whole else [build.UNKNOWN]
                return self._store, [whole_address(addresses[0]), *words]
            case "UTMALDG" | "UBLKCP" if self._modifiers[0] != "G":
                return _load, [in_register(addresses[0].register, 1), self._ranks()]
            case "UBLKCP" | "UBLKRED":
                return self._store_bulk, [in_register(syntax.operands[2].register)]
            case "UTMASTG" | "UTMAREDG":
                return self._store_tile, [in_register(addresses[1].register, word) for word in range(2)]
        return None

    def _words(self, operand: Operand, count: int) -> list[Expression]:
        return [self._sources.bare(operand, word) for word in range(count)]

    def _ranks(self) -> Expression:
        """Return the blocks that a multicast reaches, a bit for each. They are in a register's high half."""
        if "MULTICAST" not in self._modifiers:
            return build.ZERO
        return build.on_numbers(lambda word: word >> 16, in_register(self._syntax.operands[2].register))

    def _meet(self, registers: Registers, warp: int, lanes: list[Lane]) -> BarrierOp | None:
        (number, threads), written = lanes[0], barrier_op_of(self._syntax)
        if number is None or threads is None or written is None:
            return None
        phase = registers[BLOCK].barrier(number).arrive(warp, threads // WARP_SIZE)
        if written.waits:
            _wait_for(registers, warp, phase)
        resolved = written._replace(number=number, threads=threads)
        return None if resolved == written else resolved

    def _test(self, registers: Registers, warp: int, lanes: list[Lane]) -> Await:
        phases = []
        for address, parity in dict.fromkeys(lanes):
            if (barrier := _mbarrier(registers[BLOCK], address)) and parity is not None:
                phases.append(barrier.phase_with(parity >> _PARITY_SHIFT))
            else:
                self._assumed[Assumed.NO_WAIT].add(self._position)
        return _wait_for(registers, warp, *phases)

    def _arrive(self, registers: Registers, _warp: int, lanes: list[Lane]) -> Phase | None:
        """A modifier such as `A1T0` gives the arrivals and the bytes to expect. R stands for the register."""
        block: Block = registers[BLOCK]
        form = next((each for each in self._modifiers if each[::2] == "AT"), "A1TR")
        if self._syntax.opcode == "ARRIVES":
            form = "A1T0" if "ARVCNT" in self._modifiers else "A0T0"
        own = None
        for lane in dict.fromkeys(lanes):
            (address, number), count = lane, lanes.count(lane)
            owner = block.cluster.owner_of(address or 0) if "RED" in self._modifiers else block
            if barrier := _mbarrier(owner, address):
                arrivals = (number or 1) if form[1] == "R" else int(form[1])
                expected = count * (number or 0) * (form[3] == "R")
                registers[OUTCOME] = barrier.parity << _PARITY_SHIFT
                phase = barrier.arrive(count * arrivals, expected)
                block.cluster.arrivals += 1
                phase.is_remote |= owner is not block
                own = phase if owner is block else own
        return own

    def _store(self, registers: Registers, _warp: int, lanes: list[Lane]) -> None:
        block: Block = registers[BLOCK]
        for address, *words in dict.fromkeys(lanes):
            if address is None:
                continue
            known = (block.cluster.owner_of(address) if self._syntax.opcode == "STAS" else block).words
            for place, word in enumerate(words):
                offset = (address & OFFSET_MASK & -WORD_BYTES) + place * WORD_BYTES
                if word is None:
                    known.pop(offset, None)
                else:
                    known[offset] = word

    def _store_bulk(self, _registers: Registers, _warp: int, lanes: list[Lane]) -> int:
        (units,) = lanes[0]
        return self._unknown_size() if units is None else (units & _BULK_UNITS) * _BULK_UNIT

    def _store_tile(self, _registers: Registers, _warp: int, lanes: list[Lane]) -> int:
        return self._sources.tile_bytes(*lanes[0]) or self._unknown_size()

    def _unknown_size(self) -> int:
        self._assumed[Assumed.STORE_SIZE].add(self._position)
        return _UNKNOWN_STORE_BYTES


def effect_of(
    position: int, syntax: Syntax, sources: LaunchSources, assumptions: Assumptions
) -> Effect | None:
    compiled = _Compiler(position, syntax, sources, assumptions).effect()
    if compiled is None:
        return None
    (act, inputs), guard = compiled, guard_of(syntax)
    is_test, is_store = "PHASECHK" in syntax.modifiers, syntax.opcode == "STS"

    def apply(registers: Registers) -> list[Event | None]:
        values, warps = [each.evaluate(registers) for each in inputs], registers[WARP].tolist()
        registers[OUTCOME] = True if is_test else None
        if is_store and not registers[BLOCK].words and all(each is None for each in values[1:]):
            return []
        by_warp = zip(warps, active_lanes(registers, guard, values), strict=True)
        return [act(registers, warp, lanes) if lanes else None for warp, lanes in by_warp]

    return Effect(apply, union(each.reads for each in (guard, *inputs)))
