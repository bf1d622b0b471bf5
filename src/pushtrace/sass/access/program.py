"""Reduces a kernel to the instructions on which its global accesses depend, once for all its launches."""

import enum
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pushtrace.sass.access.ordering import loop_order
from pushtrace.sass.access.steps import Statement, Step, statement_of
from pushtrace.sass.access.templates import REGISTERS
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, decode_controls
from pushtrace.sass.cubin.kernel import Instruction, Kernel
from pushtrace.sass.ir.cfg import TRANSFER_OPCODES, Block, ControlFlowGraph, TransferKind
from pushtrace.sass.ir.operation import Operation, union
from pushtrace.sass.ir.syntax import Kind, Syntax
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.results import guard_of
from pushtrace.sass.semantics.sources import predicate

_TRANSFER = re.compile(rf"(?:@\S+ )?(?:{'|'.join(sorted(TRANSFER_OPCODES))})\b")
_TARGET = re.compile(r"0x[0-9a-f]+$")


class Ending(enum.Enum):
    """Where a transfer leads if it is not to a block."""

    EXIT = enum.auto()
    TRAP = enum.auto()
    UNKNOWN_CALL = enum.auto()
    UNKNOWN_BRANCH = enum.auto()


@dataclass(eq=False)
class Node:
    """A basic block. Lanes for which `condition` holds go on to `taken`, and the rest to `following`."""

    rank: int
    """Nodes run in this order, so that lanes which part meet again."""
    repeat_rank: int
    """The rank of its later visits if it is a loop's head: after all of the loop's body."""
    statements: list[tuple[Statement, int]] = field(default_factory=list)
    """Those that matter, each with the slots of its results that are needed."""
    condition: Expression = build.FALSE
    taken: "Node | Ending" = Ending.EXIT
    following: "Node | Ending" = Ending.EXIT
    live: int = 0
    """The slots whose values on entry matter."""

    @functools.cached_property
    def steps(self) -> list[Step]:
        """They are made when a launch first comes here, since each leaves out much of a library's kernel."""
        return [statement.step(needed) for statement, needed in self.statements]


def _condition(syntax: Syntax) -> Expression:
    """`BRA.DIV` leads to a slow copy of the code for a warp that has diverged, with the same meaning."""
    condition = build.FALSE if "DIV" in syntax.modifiers else guard_of(syntax)
    for operand in syntax.operands:
        if operand.kind is Kind.PREDICATE:
            condition = build.select_predicate(predicate(operand), condition, build.FALSE)
    return condition


def _link(node: Node, block: Block, cfg: ControlFlowGraph, nodes: dict[Block, Node]) -> None:
    last = block.indexes[-1]
    operation: Operation | None = cfg.operations[last]
    node.following = next(
        (nodes[each] for each in block.successors if each.indexes.start == last + 1), Ending.EXIT
    )
    if operation is None or not cfg.transfers_control(last):
        return
    kind, targets, _ = cfg.transfers[last]
    node.condition = _condition(operation.syntax)
    if last in cfg.unfollowed:
        node.taken = Ending.UNKNOWN_CALL if kind is TransferKind.CALL else Ending.UNKNOWN_BRANCH
    elif kind is TransferKind.TRAP:
        node.taken = Ending.TRAP
    elif block.successors and (block.successors[-1].indexes.start != last + 1 or targets == (last + 1,)):
        node.taken = nodes[block.successors[-1]]


def _successors(node: Node) -> Iterator[Node]:
    return (each for each in (node.taken, node.following) if isinstance(each, Node))


class _Slicer:
    """Finds the steps and the branches that matter, by a backward analysis of liveness."""

    def __init__(self, statements: dict[Node, list[Statement]]) -> None:
        self._statements = statements
        self._predecessors: dict[Node, list[Node]] = {node: [] for node in statements}
        for node in statements:
            for successor in _successors(node):
                self._predecessors[successor].append(node)
        self._deciding: set[Node] = set()
        """Those whose two ways lead to different steps."""
        self._skips_to: dict[Node | Ending, Node | Ending] = {}
        """For each node that has nothing to do, the next that has."""

    def run(self) -> None:
        stale = set(self._statements)
        while stale:
            for node in reversed(self._statements):
                if node in stale:
                    stale.remove(node)
                    before = node.live, self._skips_to.get(node)
                    self._update(node)
                    if before != (node.live, self._skips_to.get(node)):
                        stale.update(self._predecessors[node])
        for node in self._statements:
            node.taken, node.following = self._ways(node)
            node.condition = node.condition if node in self._deciding else build.TRUE

    def _ways(self, node: Node) -> tuple[Node | Ending, Node | Ending]:
        taken, following = (self._skips_to.get(each, each) for each in (node.taken, node.following))
        if node.condition.fixed is None:
            return taken, following
        return (taken, taken) if node.condition.fixed else (following, following)

    def _update(self, node: Node) -> None:
        taken, following = self._ways(node)
        live = union(each.live for each in (taken, following) if isinstance(each, Node))
        if taken is not following or node in self._deciding:
            self._deciding.add(node)
            live |= node.condition.reads
        node.statements = []
        for statement in reversed(self._statements[node]):
            if (needed := statement.writes & live) or statement.is_access:
                live = (live if statement.keeps_old_values else live ^ needed) | statement.reads(needed)
                node.statements.append((statement, needed))
        node.statements.reverse()
        node.live |= live & REGISTERS
        is_head = any(each.rank >= node.rank for each in self._predecessors[node])
        if node.statements or is_head or node in self._deciding:
            self._skips_to.pop(node, None)
        else:
            self._skips_to[node] = taken


def entry_of(kernel: Kernel) -> Node:
    """Return the first node of a kernel that has at least one instruction."""
    texts, (control,) = (
        [each.text for each in kernel.lines()],
        decode_controls(kernel.code[:INSTRUCTION_BYTES]),
    )
    # The graph analyses each distinct text. It needs only the transfers, and is told their targets apart.
    plain = Instruction(0, 0, control, "NOP", ())
    cfg = ControlFlowGraph(
        [
            Instruction(0, 0, control, _TARGET.sub("0x0", text), targets)
            if text and _TRANSFER.match(text)
            else plain
            for text, targets in kernel.lines()
        ]
    )
    nodes = {block: Node(*ranks) for block, ranks in loop_order(cfg.blocks[0]).items()}
    for block, node in nodes.items():
        _link(node, block, cfg, nodes)
    _Slicer({node: [statement_of(texts[at]) for at in block.indexes] for block, node in nodes.items()}).run()
    return nodes[cfg.blocks[0]]
