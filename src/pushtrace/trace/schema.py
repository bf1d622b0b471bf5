"""The core's tables. This file defines them for both languages: the build generates the C structures from it.

Conventions:

- Times are nanoseconds on the recorded host's CLOCK_MONOTONIC.
- A column that names a *row* holds a row number of another table of the same batch, or of the catalog.
- A *text* column holds an index into `Catalog.texts`, where 0 is no text.
- A column that ends in `_at` holds an offset into `Batch.data`.
- A signed column holds -1 where it has no value, unless its description says otherwise.
- `order` sorts the calls, the entries of no call, the events and the ioctls of a process into one timeline.
- `record` counts the file's finished records from 0, so it gives the order in which they were written.
"""

import enum

from pushtrace.trace.columns import I32, I64, U8, U64, Bool, Columns, I64x3, I64x6


class Want(enum.IntFlag):
    """What a pass works out besides calls, entries and events."""

    NOTHING = 0
    DATA = 1 << 0
    """The commands of each entry and, with `OPERATIONS`, the QMD and the arguments of each launch."""
    METHODS = 1 << 1
    OPERATIONS = 1 << 2
    """Runs the front-end model, for the operations, the mappings and the bytes of each category."""
    WRITES = 1 << 3
    """With `OPERATIONS`: the `writes` and `signals` tables."""
    FINDINGS = 1 << 4
    """With `OPERATIONS`: checks the commands."""
    CODE = 1 << 5
    """With `OPERATIONS`: the machine code that each launch points at."""
    IOCTLS = 1 << 6
    DEPENDENCIES = 1 << 7
    """With `OPERATIONS`: the `dependencies` table."""
    EDGES = 1 << 8
    """With `OPERATIONS`: the `edges` table."""
    ARGUMENTS = 1 << 9
    """With `OPERATIONS`: the arguments of each launch, without the rest of `DATA`."""
    REPLAY = 1 << 10
    """With `OPERATIONS` and `DATA`: `Operations.content_at`, and the `mapped` table."""
    COMPARED = 1 << 11
    """With `METHODS`, and unless `DATA` is wanted: only as much as it takes to compare two runs.

    A batch's entries that differ only in `hw.volatile_fields` all have the first one's `data_at`. A QMD's
    volatile fields are 0, and equal QMDs have the same place. `qmds` has only those that run no kernel.
    `calls` lacks the queries that returned within 10 µs, and during which no entry appeared. `operations`
    lacks nearly all invalidations and releases, but for the kernels' timestamps.
    """


class Attribution(enum.IntEnum):
    NONE = 0
    OBSERVED = 1
    ALONE = 2
    EVIDENCE = 3
    AMBIGUOUS = 4


class EventKind(enum.IntEnum):
    INSTANT = 0
    PUSH = 1
    POP = 2
    START = 3
    END = 4
    PAUSE = 5
    RESUME = 6
    WINDOW = 7
    """The flight recorder dropped all but the set-up before this."""
    EMPTY_DOORBELL = 8
    PROGRESS = 9


class Op(enum.IntEnum):
    LAUNCH = 0
    CONDITIONAL = 1
    COPY = 2
    FILL = 3
    UPLOAD = 4
    WRITE = 5
    ACQUIRE = 6
    RELEASE = 7
    INVALIDATE = 8
    MACRO = 9
    UNRESOLVED = 10


class Engine(enum.IntEnum):
    INLINE = 0
    COPY = 1


class Releaser(enum.IntEnum):
    HOST = 0
    COMPUTE = 1
    COPY = 2
    QMD = 3


class Condition(enum.IntEnum):
    EQUAL = 0
    AT_LEAST = 1
    CIRCULAR_AT_LEAST = 2
    AND = 3
    NOR = 4


class MemoryKind(enum.IntEnum):
    UNKNOWN = 0
    HOST = 1
    VIDEO = 2
    MANAGED = 3


class Category(enum.IntEnum):
    """What the bytes of commands are for."""

    PAYLOAD = 0
    DESCRIPTOR = 1
    CONSTANTS = 2
    SYNCHRONISATION = 3
    SETUP = 4
    UNKNOWN = 5


class Verdict(enum.IntEnum):
    WRONG = 0
    WAITING = 1
    """Nothing recorded ends a wait, and nothing shows that it ended."""
    UNSEEN = 2
    """The commands do not tell."""


class Rule(enum.IntEnum):
    PACKET = 0
    METHOD = 1
    VALUE = 2
    ADDRESS = 3
    QMD = 4
    WAIT = 5
    CYCLE = 6


class Reason(enum.IntEnum):
    """Why an entry depends on another."""

    LAUNCH = 0
    """The other wrote or armed a QMD that it reaches, or wrote a launch's constants or code."""
    KERNEL_NAME = 1
    """The other uploaded a launch's code, and the rest of the other's call ties the kernel's name to that."""
    PATCH = 2
    """It writes into what the other wrote. Only that tells such a write from the program's own data."""


class Calls(Columns):
    """Driver calls, in the order in which they began. A call that outlasts very many others comes later."""

    order: I64
    record: I64
    number: I64
    begin_ns: I64
    end_ns: I64
    """The same as `begin_ns` if it never returned."""
    host_ns: I64
    """The time inside the call, or inside all the polls that it stands for."""
    polls: I64
    """How many like polls this row stands for. It is 1 for any other call."""
    thread: I64
    stream: U64
    """The handle, if `has_stream`: 0 for the default stream and 2 for the per-thread one."""
    stream_key: U64
    """Equal for calls on the same stream. Each thread's per-thread stream has a key of its own."""
    bytes: I64
    """Of its entries' commands."""
    first_entry: I32
    """A row of `entries`. A call's entries are consecutive rows of its own batch."""
    entry_count: I32
    first_argument: I32
    """An index into `Batch.arguments`. The call's signature says how many follow."""
    text_argument: I32
    """A text."""
    signature: I32
    """A row of `signatures`."""
    kernel: I32
    """A text: the mangled name of the kernel that it launches or refers to."""
    range: I32
    """A row of `ranges`: the innermost range that it was made in."""
    stack: I32
    """A row of `stacks`."""
    source: I32
    """For a copy, the row of `mappings` that held its source when it began."""
    destination: I32
    result: I32
    depth: I32
    kind: U8
    has_returned: Bool
    has_stream: Bool
    is_setup: Bool
    """It was made while recording was paused, or before the flight recorder's window."""
    is_hidden: Bool
    """It is in the file only for what later commands need, so views leave it out."""
    may_be_captured: Bool
    """Some stream was being captured into a graph, so the call may rightly have sent nothing."""
    is_contested: Bool
    """It is a candidate for an ambiguous entry, or some of its entries may not be in the file."""


class Entries(Columns):
    """GPFIFO entries, grouped by call. In a bare file, each is a segment of it."""

    order: I64
    """That of its call, if it has one."""
    record: I64
    number: I64
    run_order: I64
    """With `OPERATIONS`: the order in which the model ran entries. Within a call, it follows semaphores."""
    gpfifo_entry: U64
    address: U64
    """In a bare file, the segment's offset."""
    time_ns: I64
    doorbell: I64
    """From 1. It is 0 in relay mode, which observes none."""
    thread: I64
    """It is 0 if it is not known."""
    channel: I64
    bytes: I64
    data_at: I64
    category_bytes: I64x6
    """By `Category`."""
    gpu_ns: U64
    """If `has_progress`: when the GPU last wrote the channel's progress counter, on its own clock."""
    progress: I64
    """The value that it wrote."""
    submitted: I64
    """The value that the channel's newest entry will release."""
    gpu: I64
    call: I32
    """A row of `calls`."""
    first_candidate: I32
    """A row of `candidates`, for an ambiguous entry."""
    candidate_count: I32
    first_method: I32
    """A row of `methods`. Entries of a batch with the same layout share their rows."""
    method_count: I32
    first_operation: I32
    """A row of `operations`."""
    operation_count: I32
    mapping: I32
    """The row of `mappings` that held the commands."""
    attribution: U8
    has_progress: Bool
    is_unreadable: Bool
    has_unrecorded_candidate: Bool
    """A call that is not in the file was open too when it appeared."""
    was_fetched_early: Bool
    is_setup: Bool
    is_hidden: Bool
    is_kept: Bool
    """It made a context, loaded code or built a graph, so pauses and flight recorders keep it."""
    has_times: Bool
    """The recorder added timestamps to it. The GPU may not have written them."""
    follows_gap: Bool
    """Commands are missing from the file just before it."""
    opens_doorbell: Bool
    """It is the first entry behind its doorbell."""


class Methods(Columns):
    """The layout of an entry: which method each word goes to. Places are bytes from the entry's start."""

    packet: I32
    """The place of its packet's header. It is 0 if the packet began in an earlier entry."""
    start: I32
    """The place of its data, or of the header that holds that."""
    bytes: I32
    subchannel: I32
    offset: I32
    """It is -1, like the subchannel, for a control packet, whose data starts with its header."""
    class_number: I32
    name: I32
    """A text."""
    immediate: I32
    """Its data, if that is a part of the header."""
    form: U8
    """A `hw.packets.Form`. It is 0 if the packet began in an earlier entry."""
    category: U8
    """For inline data it is that of the write, which takes `OPERATIONS`."""


class Qmds(Columns):
    """With `METHODS`: the QMDs that methods schedule or complete, where recent commands held them."""

    data_at: I64
    entry: I32
    """A row of `entries`."""
    method: I32
    """Counted from the entry's first."""
    version: U8
    """An index into `hw.qmd.VERSIONS`."""
    runs_kernel: Bool


class Operations(Columns):
    """What the commands do, grouped by entry. docs/model.md says which columns each `op` has."""

    grid: I64x3
    block: I64x3
    cluster: I64x3
    address: U64
    """Of a launch's QMD, a transfer's destination, a semaphore, or what is unresolved; if `has_address`."""
    source: U64
    """Of a launch's code, or a copy's source; if `has_source`."""
    value: U64
    """Of a fill or a semaphore, if `has_value`. For a macro, its index."""
    after: U64
    """The QMD whose completion started this launch, or 0 if a method did."""
    program: U64
    """Where a launch's QMD points. It differs from `source` where a profiler has put a stub."""
    qmd_run: I64
    """For a launch, and for a QMD's release: which run of a QMD it belongs to, as in `edges`. Otherwise 0."""
    bytes: I64
    """Of a transfer, of a semaphore's value, or of a launch's or macro's arguments."""
    lines: I64
    dst_pitch: I64
    src_pitch: I64
    qmd_at: I64
    arguments_at: I64
    """It is -1 if the commands did not carry them, or the recording is redacted."""
    content_at: I64
    """The data of an inline write, or a launch's whole constant bank 0, if that is known."""
    gpu_begin_ns: I64
    """When the GPU began a launch or a transfer. docs/gpu-times.md says when there is no such time."""
    gpu_end_ns: I64
    """Either may be known without the other. A kernel that began and never ended has only its beginning."""
    released_by_channel: I64
    """For an acquire: the first release that meets it, if that was known yet. `late_waits` has the rest."""
    released_by_entry: I64
    released_by_call: I64
    entry: I32
    """A row of `entries`."""
    position: I32
    """Of the packet that set it off, in bytes from the start of its entry."""
    kernel: I32
    """A text."""
    text: I32
    """A text: a release's reduction, the caches that are invalidated (with commas), or what is unresolved."""
    code: I32
    """A row of `Catalog.code`, for a launch or a known conditional kernel."""
    mapping: I32
    """The row of `mappings` that held `address`."""
    source_mapping: I32
    shared_bytes: I32
    registers: I32
    op: U8
    engine: U8
    releaser: U8
    condition: U8
    dst_memory: U8
    src_memory: U8
    qmd_version: U8
    element_bytes: U8
    """How many bytes of its `value` a fill repeats."""
    has_address: Bool
    has_source: Bool
    has_value: Bool
    has_timestamp: Bool
    is_begin_derived: Bool
    """`gpu_begin_ns` follows from the ends of the kernels that it waited for, and was not measured."""
    is_internal: Bool
    """It is the driver's own kernel or fill."""
    follows_node_table: Bool
    """It is the driver's kernel that starts a graph's nodes."""
    is_tiled: Bool
    """A transfer has an address that is tiled or physical."""


class Writes(Columns):
    """Every inline write to GPU memory, a launch's constants and QMDs included."""

    address: U64
    bytes: I64
    entry: I32
    position: I32
    category: U8


class Signals(Columns):
    """The methods that act on a QMD."""

    address: U64
    entry: I32
    position: I32
    arms: Bool
    """The GPU copies the QMD, with its dependence counter."""


class Edges(Columns):
    """What each run of a QMD waits for, whether or not it has a kernel. A pass numbers the runs from 1."""

    source: I64
    """The run whose completion acts on the target, or 0 for a method of the entry."""
    target: I64
    """It is 0, like the source, where the channel waits until its engine is idle."""
    entry: I32
    operation: I32
    """How many of the entry's operations come before it."""


class LateWaits(Columns):
    """With `OPERATIONS`: acquires that were met only after their rows were made, in this batch or before."""

    entry: I64
    """The number of the acquire's entry."""
    released_by_entry: I64


class Dependencies(Columns):
    """The entries that put into memory what each entry uses."""

    needed: I64
    """The other entry's number."""
    entry: I32
    reason: U8


class Events(Columns):
    """NVTX marks, pauses, doorbells with nothing behind them, and samples of progress counters."""

    order: I64
    record: I64
    time_ns: I64
    thread: I64
    call: I64
    """The number of the call that rang an empty doorbell, or 0."""
    id: U64
    """It pairs a start with its end. For a push or a pop, it is the depth."""
    opening: I64
    """For a pop or an end, the `record` of its push or start. One without an opening is left out."""
    opened_ns: I64
    channel: I64
    """This and the next three are as in `entries`."""
    gpu_ns: U64
    progress: I64
    submitted: I64
    text: I32
    """A text. A pop or an end has that of its opening."""
    domain: I32
    kind: U8


class Ioctls(Columns):
    order: I64
    record: I64
    begin_ns: I64
    end_ns: I64
    call: I64
    """The number of the call that made it, or 0."""
    thread: I64
    request: I64
    status: I64
    """As the recorder read it."""
    data_at: I64
    """The argument structure, and then the parameters that it points to."""
    argument_bytes: I32
    parameter_bytes: I32
    result: I32
    has_returned: Bool
    is_uvm: Bool
    is_size_assumed: Bool
    is_hidden: Bool


class Mapped(Columns):
    """What is left of the driver's mappings and of the program's allocations at the end of the batch."""

    start: U64
    end: U64
    mapping: I32
    """A row of `mappings`."""


class Findings(Columns):
    """In the order in which they were found, so the entry may be in another batch."""

    channel: I64
    entry: I64
    """The entry's number."""
    call: I64
    """The call's number."""
    position: I64
    """Of the packet, in bytes from the start of the entry or of the bare file."""
    address: U64
    message_at: I64
    message_bytes: I32
    signature: I32
    verdict: U8
    rule: U8
    has_address: Bool


# The catalog's tables last for the whole pass, and only grow.


class Texts(Columns):
    start: I64
    bytes: I64


class Signatures(Columns):
    name: I32
    description: I32
    kind: U8


class Ranges(Columns):
    """Each distinct nesting of marks and NVTX ranges. Row 0 stands for none."""

    parent: I32
    text: I32


class Stacks(Columns):
    frames: I32
    """A text, as format.h describes it."""
    object_count: I32
    """How many rows of `objects` came before it. An object may be loaded again after a rebuild."""


class Objects(Columns):
    text: I32


class Queries(Columns):
    """One row for each function whose calls were counted and not recorded. Its sums grow during the pass."""

    calls: I64
    failures: I64
    api: I32
    """A text."""
    error: I32
    """The result of one of the failures."""


class Notes(Columns):
    text: I32
    is_warning: Bool


class Errors(Columns):
    """What the driver said about a failure on the GPU. format.h says what each `layout.ErrorSource` has."""

    time_ns: I64
    value: U64
    source: I64
    gpu: I64
    channel: I64
    code: I64
    detail: I64
    text: I32
    """A text."""


class Gpus(Columns):
    index: U64
    name: I32


class Channels(Columns):
    number: I64
    gpu: I64
    token: I64
    ring_entries: I64
    host_class: I64
    engine_classes: I64x6
    """Those that are not 0."""


class Mappings(Columns):
    """Every allocation of the program's and every mapping of the driver's that there has been."""

    start: U64
    size: U64
    call: I64
    """The number of the call that made it."""
    record: I64
    """Of that call for an allocation, and of the ioctl for a mapping."""
    signature: I32
    mapping: I32
    """For an allocation, the row of the driver's mapping under it."""
    memory: U8
    is_allocation: Bool
    memory_record: I64
    """For a mapping, the record of the ioctl that allocated its memory. It is 0 if that is not known."""


class Code(Columns):
    """One row for each kernel that came to lie at an address, made when it is first launched."""

    address: U64
    upload_bytes: I64
    """The size of the upload that starts there, even if its bytes are not known. It is 0 without one."""
    bytes: I32
    """A text of raw bytes: what is known from the address on, up to the end of the upload that holds it."""
    is_whole: Bool
    """The bytes reach that end."""


class Summary(Columns):
    """One row, about the pass so far."""

    gaps: I64
    """In how many places commands were missing."""
    first_pending_entry: I64
    """Every entry with a lower number has been given in a batch."""
    entries_awaited: I64
    """By the account of the calls that have returned, every entry with a lower number has appeared."""
    damage: I32
    """A text, which says why the pass has ended early."""
    unfinished: I32
    """A text: what a bare file's commands still owe at their end."""
    knows_mappings: Bool
    """Every mapping is recorded, so an address outside them all is not mapped."""
    has_overdue_calls: Bool
    """A call that began before those of the batch has not been given yet."""
