"""A kernel's control-flow graph, as one thread sees it. Instructions are named by their index in the kernel.

The graph has two views. `successors` and `loops` stay within a function, and step over its calls. `blocks`
follows the calls, and gives a subroutine its own blocks for each call, so that a data-flow analysis never
enters by one call and returns to another.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.kernel import Instruction
from pushtrace.sass.ir.operation import PREDICATES, Operation, operation_of
from pushtrace.sass.ir.syntax import Kind

_DEEPEST_CALLS = 8
_MOST_BLOCKS = 200_000


class TransferKind(enum.Enum):
    BRANCH = enum.auto()
    INDIRECT = enum.auto()
    CALL = enum.auto()
    RETURN = enum.auto()
    EXIT = enum.auto()
    TRAP = enum.auto()
    SET_CONVERGENCE = enum.auto()
    """BSSY, which sets up a barrier at which the running lanes will reconverge."""
    CONVERGE = enum.auto()
    """Lanes wait here for the rest of their warp."""
    UNREADABLE = enum.auto()


_KINDS = {
    "BRA": TransferKind.BRANCH,
    "CALL": TransferKind.CALL,
    "RET": TransferKind.RETURN,
    "BPT": TransferKind.TRAP,
    "BSSY": TransferKind.SET_CONVERGENCE,
    **dict.fromkeys(("BRX", "BRXU", "JMP", "JMX", "JMXU"), TransferKind.INDIRECT),
    **dict.fromkeys(("EXIT", "KILL"), TransferKind.EXIT),
    **dict.fromkeys(("BSYNC", "WARPSYNC", "BAR"), TransferKind.CONVERGE),
}
_JUMPS = (TransferKind.BRANCH, TransferKind.INDIRECT)
TRANSFERS = (*_JUMPS, TransferKind.CALL, TransferKind.RETURN, TransferKind.EXIT, TransferKind.TRAP)
"""The kinds after which a thread may not go on to the next instruction."""
TRANSFER_OPCODES = frozenset(opcode for opcode, kind in _KINDS.items() if kind in TRANSFERS)


class Transfer(NamedTuple):
    kind: TransferKind
    targets: tuple[int, ...] = ()
    is_conditional: bool = False


class Loop(NamedTuple):
    head: int
    latches: tuple[int, ...]
    """The branches back to the head."""
    body: frozenset[int]
    exits: dict[int, bool]
    """The transfers that can leave the loop, and whether each does so by being taken."""
    tests: tuple[int, ...]
    """The exits that count its iterations. The others are breaks."""


@dataclass(eq=False, slots=True)
class Block:
    indexes: range
    successors: list["Block"] = field(default_factory=list)


def offset_of(position: int) -> str:
    return hex(position * INSTRUCTION_BYTES)


def reachable(
    starts: list[int], neighbours: Callable[[int], Iterable[int]], within: Container[int]
) -> set[int]:
    """Return the starts, and all that can be reached from them without leaving `within`."""
    found, unexplored = set(starts), list(starts)
    while unexplored:
        for each in neighbours(unexplored.pop()):
            if each in within and each not in found:
                found.add(each)
                unexplored.append(each)
    return found


class ControlFlowGraph:
    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        self.positions = range(len(instructions))
        self.controls = [each.control for each in instructions]
        self.operations = [operation_of(each.text) for each in instructions]
        self.transfers: dict[int, Transfer] = {}
        for position, operation in enumerate(self.operations):
            if operation is None:
                self.transfers[position] = Transfer(TransferKind.UNREADABLE)
            elif operation.syntax.opcode in _KINDS:
                self.transfers[position] = self._transfer(position, operation)
        self._may_return = functools.cache(self._find_return)

    def opcode(self, position: int) -> str:
        operation = self.operations[position] if position in self.positions else None
        return operation.syntax.opcode if operation else ""

    def _transfer(self, position: int, operation: Operation) -> Transfer:
        syntax, kind = operation.syntax, _KINDS[operation.syntax.opcode]
        named = (offset // INSTRUCTION_BYTES for offset in self.instructions[position].targets)
        targets = tuple(target for target in named if target in self.positions)
        conditions = {
            each.text for each in (syntax.guard, *syntax.operands) if each and each.kind is Kind.PREDICATE
        }
        is_conditional = bool(conditions - {"PT", "UPT"} or {"DIV", "CONV"} & {*syntax.modifiers})
        if kind is TransferKind.CALL and operation.reads & ~PREDICATES:
            targets = ()  # It goes through a pointer, and the offset that it names is only a base.
        # The compiler ends a long loop with a guarded CALL, as a plain jump, over the branch back.
        skips_branch = targets == (position + 2,) and self.opcode(position + 1) == "BRA"
        if kind is TransferKind.CALL and is_conditional and skips_branch:
            kind = TransferKind.BRANCH
        return Transfer(kind, targets, is_conditional)

    def of_kind(self, kind: TransferKind) -> dict[int, Transfer]:
        return {position: each for position, each in self.transfers.items() if each.kind is kind}

    def transfers_control(self, position: int) -> bool:
        return position in self.transfers and self.transfers[position].kind in TRANSFERS

    def successors(self, position: int) -> tuple[int, ...]:
        """Return where the instruction can lead within its function. A call leads to the next instruction."""
        following = (position + 1,) if position + 1 in self.positions else ()
        if not self.transfers_control(position) or self.transfers[position].kind is TransferKind.CALL:
            return following
        kind, targets, is_conditional = self.transfers[position]
        return (targets if kind in _JUMPS else ()) + (following if is_conditional else ())

    @functools.cached_property
    def predecessors(self) -> list[list[int]]:
        predecessors: list[list[int]] = [[] for _ in self.positions]
        for position in self.positions:
            for successor in self.successors(position):
                predecessors[successor].append(position)
        return predecessors

    def leading_to(self, goal: int) -> set[int]:
        """Return the instructions from which a thread can reach `goal`, through calls too."""
        callers: dict[int, list[int]] = {}
        for position, call in self.of_kind(TransferKind.CALL).items():
            for target in call.targets:
                callers.setdefault(target, []).append(position)
        return reachable([goal], lambda each: self.predecessors[each] + callers.get(each, []), self.positions)

    def calls_subroutine(self, position: int) -> bool:
        """The compiler also uses CALL as a far jump, from which nothing returns."""
        call = self.transfers.get(position)
        if call is None or call.kind is not TransferKind.CALL:
            return False
        return not call.targets or self._may_return(call.targets[0])

    def _find_return(self, entry: int) -> bool:
        return any(self.opcode(each) == "RET" for each in reachable([entry], self.successors, self.positions))

    @functools.cached_property
    def padding(self) -> range:
        """The branch to itself and the NOPs that follow a kernel's last instruction."""
        end = len(self.instructions)
        start = next((index for index in range(end, 0, -1) if self.opcode(index - 1) != "NOP"), 0)
        if self.opcode(start - 1) == "BRA" and self.transfers[start - 1].targets == (start - 1,):
            start -= 1
        return range(start, end)

    @functools.cached_property
    def loops(self) -> dict[int, Loop]:
        """The loops by their heads. An inner loop comes before those around it."""
        branches_back: dict[int, list[int]] = {}
        for position, branch in self.of_kind(TransferKind.BRANCH).items():
            if branch.targets and branch.targets[0] <= position:
                branches_back.setdefault(branch.targets[0], []).append(position)
        loops = []
        for head, branches in branches_back.items():
            # Code that was moved out of line also branches back, but is reached from before its target.
            body = reachable(branches, self.predecessors.__getitem__, self.positions[head:])
            body = reachable([head], self.successors, body) if head in body else set()
            if latches := tuple(each for each in branches if each in body):
                loops.append(self._loop(head, latches, frozenset(body)))
        return {loop.head: loop for loop in sorted(loops, key=lambda loop: len(loop.body))}

    def _loop(self, head: int, latches: tuple[int, ...], body: frozenset[int]) -> Loop:
        exits = {}
        for position in sorted(body & self.transfers.keys()):
            kind, targets, is_conditional = self.transfers[position]
            if is_conditional and kind in (TransferKind.BRANCH, TransferKind.EXIT, TransferKind.RETURN):
                if kind is not TransferKind.BRANCH or not body.issuperset(targets):
                    exits[position] = True
                elif position + 1 not in body:
                    exits[position] = False
        plain_latches = {each for each in latches if not self.transfers[each].is_conditional}
        tests = [each for each in exits if each in latches or each + 1 in plain_latches]
        return Loop(head, latches, body, exits, tuple(tests or list(exits)[-1:]))

    @functools.cached_property
    def _expanded(self) -> "_BlockBuilder":
        return _BlockBuilder(self)

    @property
    def blocks(self) -> list[Block]:
        """The basic blocks in the order of their code, with a subroutine's repeated for each call."""
        return self._expanded.blocks

    @property
    def unfollowed(self) -> dict[int, str]:
        """The transfers whose targets `blocks` lacks, each with the reason."""
        return self._expanded.unfollowed


_CallStack = tuple[int, ...]
"""Where each call in progress resumes."""


class _BlockBuilder:
    def __init__(self, cfg: ControlFlowGraph) -> None:
        self._cfg = cfg
        self.blocks: list[Block] = []
        self.unfollowed: dict[int, str] = {}
        self._by_start: dict[tuple[int, _CallStack], Block] = {}
        starts = {0, len(cfg.positions)}
        for position in filter(cfg.transfers_control, cfg.transfers):
            starts.update((position + 1, *cfg.transfers[position].targets))
        self._ranges = {start: range(start, end) for start, end in itertools.pairwise(sorted(starts))}
        # Code with no known way in is analysed as if nothing were in flight when it starts.
        reached: set[int] = set()
        for start in self._ranges:
            if start not in reached and not (start and start in cfg.padding):
                known = len(self.blocks)
                self._explore(start)
                reached.update(block.indexes.start for block in self.blocks[known:])
        self.blocks.sort(key=lambda block: block.indexes.start)

    def _explore(self, first: int) -> None:
        unexplored: list[tuple[Block, _CallStack]] = []

        def block_at(start: int, calls: _CallStack) -> Block:
            if (start, calls) not in self._by_start:
                self.blocks.append(block := Block(self._ranges[start]))
                self._by_start[start, calls] = block
                unexplored.append((block, calls))
            return self._by_start[start, calls]

        block_at(first, ())
        while unexplored:
            block, calls = unexplored.pop()
            following = dict.fromkeys(self._following(block.indexes[-1], calls))
            block.successors = [block_at(*place) for place in following if place[0] in self._ranges]

    def _following(self, position: int, calls: _CallStack) -> Iterator[tuple[int, _CallStack]]:
        cfg, operation = self._cfg, self._cfg.operations[position]
        if operation is None or not cfg.transfers_control(position):
            yield position + 1, calls
            return
        (kind, targets, is_conditional), modifiers = cfg.transfers[position], operation.syntax.modifiers
        # A breakpoint may be resumed, and any modifier of a branch may be a condition.
        is_breakpoint = kind is TransferKind.TRAP and "TRAP" not in modifiers
        if is_conditional or is_breakpoint or (kind is TransferKind.BRANCH and modifiers):
            yield position + 1, calls
        if kind is TransferKind.RETURN and calls:
            yield calls[-1], calls[:-1]
        elif targets and cfg.calls_subroutine(position):
            if position + 1 in calls or len(calls) == _DEEPEST_CALLS or len(self.blocks) > _MOST_BLOCKS:
                self.unfollowed[position] = "a recursive or deeply nested call"
            else:
                yield targets[0], (*calls, position + 1)
        elif kind in (*_JUMPS, TransferKind.CALL):
            if not targets:
                self.unfollowed[position] = f"a {'branch' if kind in _JUMPS else 'call'} to unknown code"
            yield from ((target, calls) for target in targets)
