"""The columns of the exported tables. A table is a class of rows, explained in docs/export.md."""

import types
import typing
from typing import Annotated, Any, Literal, NamedTuple

from pushtrace.verbs.answer import require_choice

Unsigned = Annotated[int, "unsigned"]
"""It may use all 64 bits. Any other integer fits in 63."""
ColumnKind = Literal["integer", "unsigned", "real", "boolean", "text", "integers", "texts"]


class Owner(NamedTuple):
    """The first columns of every table. They are the same for all rows of a batch."""

    process: int
    rank: int | None
    pid: int


class ProcessRow(NamedTuple):
    host: str | None
    command: tuple[str, ...]
    driver: str | None
    mode: str
    start_ns: int
    unix_offset_ns: int
    complete: bool
    lost: int
    warnings: tuple[str, ...]
    selection: str | None
    doorbells: int
    entries: int
    bytes: int
    run: str | None
    untimed: int | None


class ChannelRow(NamedTuple):
    channel: int
    gpu: int
    gpu_name: str | None
    role: str
    token: int
    ring_entries: int
    classes: tuple[str, ...]


class CallRow(NamedTuple):
    call: int
    api: str
    kernel: str | None
    thread: int
    stream: Unsigned | None
    ranges: tuple[str, ...]
    setup: bool
    begin_ns: int
    end_ns: int | None
    result: int | None
    depth: int
    entries: int
    bytes: int
    polls: int


class SubmissionRow(NamedTuple):
    submission: int
    call: int | None
    api: str | None
    kernel: str | None
    range: str | None
    attribution: str
    candidates: tuple[int, ...] | None
    channel: int
    thread: int | None
    time_ns: int
    doorbell: int | None
    entry: Unsigned
    address: Unsigned
    bytes: int


class RangeRow(NamedTuple):
    name: str
    kind: str
    thread: int
    begin_ns: int
    end_ns: int | None
    domain: int


class GapRow(NamedTuple):
    kind: str
    begin_ns: int
    end_ns: int | None


class KernelRow(NamedTuple):
    kernel: str
    demangled: str


class OperationRow(NamedTuple):
    submission: int
    operation: int
    call: int | None
    op: str
    position: int
    kernel: str | None
    internal: bool | None
    grid_x: int | None
    grid_y: int | None
    grid_z: int | None
    block_x: int | None
    block_y: int | None
    block_z: int | None
    cluster_x: int | None
    cluster_y: int | None
    cluster_z: int | None
    shared_bytes: int | None
    registers: int | None
    argument_bytes: int | None
    engine: str | None
    bytes: Unsigned | None
    dst: Unsigned | None
    src: Unsigned | None
    address: Unsigned | None
    value: Unsigned | None
    released_by: int | None
    detail: str | None
    gpu_begin_ns: int | None
    gpu_end_ns: int | None
    begin_derived: bool | None


RECORDER, PROFILE = "recorder", "profile"
"""Where a row's times come from."""


class GpuTimeRow(NamedTuple):
    submission: int | None
    operation: int | None
    call: int | None
    kernel: str | None
    name: str
    device: int | None
    stream: int | None
    correlation: int | None
    begin_ns: int | None
    end_ns: int | None
    source: str = PROFILE
    begin_derived: bool | None = False
    stream_thread: int | None = None


class CounterRow(NamedTuple):
    submission: int
    operation: int
    call: int | None
    kernel: str | None
    id: int
    section: str | None
    metric: str
    unit: str | None
    value: float | None
    text: str


class Column(NamedTuple):
    name: str
    kind: ColumnKind
    is_nullable: bool


_KINDS: dict[object, ColumnKind] = {
    int: "integer",
    Unsigned: "unsigned",
    float: "real",
    bool: "boolean",
    str: "text",
    tuple[int, ...]: "integers",
    tuple[str, ...]: "texts",
}


def _columns_of(row: type[Any]) -> tuple[Column, ...]:
    columns = []
    for name, hint in typing.get_type_hints(row, include_extras=True).items():
        is_nullable = types.NoneType in typing.get_args(hint)
        columns.append(Column(name, _KINDS[typing.get_args(hint)[0] if is_nullable else hint], is_nullable))
    return tuple(columns)


OWNER_COLUMNS = _columns_of(Owner)
TABLE_OF: dict[type, str] = {
    ProcessRow: "processes",
    ChannelRow: "channels",
    CallRow: "calls",
    SubmissionRow: "submissions",
    RangeRow: "ranges",
    GapRow: "gaps",
    KernelRow: "kernels",
    OperationRow: "operations",
    GpuTimeRow: "gpu_times",
    CounterRow: "counters",
}
TABLES = {name: _columns_of(row) for row, name in TABLE_OF.items()}
"""Each table's own columns, which follow `OWNER_COLUMNS`."""
PLAIN_TABLES = tuple(name for name in TABLES if name not in ("operations", "counters"))
"""Every export has them."""


def columns_of(table: str) -> tuple[Column, ...]:
    """All of them, the owner's too."""
    require_choice("table", table, TABLES)
    return OWNER_COLUMNS + TABLES[table]
