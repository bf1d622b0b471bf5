"""One call's path to the GPU, stage by stage, as text and as JSON."""

import itertools
from collections import Counter
from collections.abc import Iterator

from pushtrace.hw.gpfifo import GpEntry
from pushtrace.text.names import short_name, short_names
from pushtrace.text.phrases import first_few
from pushtrace.text.tables import table_lines
from pushtrace.text.units import counted, duration, duration_between, size
from pushtrace.trace.idle import why_no_times
from pushtrace.trace.operations import (
    Acquire,
    Conditional,
    Copy,
    Fill,
    Launch,
    Operation,
    Release,
    Upload,
    Write,
)
from pushtrace.trace.signature import LAUNCHES
from pushtrace.verbs.dump.calls import call_documents, call_lines
from pushtrace.verbs.dump.entries import channel_role
from pushtrace.verbs.dump.events import process_title
from pushtrace.verbs.dump.operation_text import op_lines
from pushtrace.verbs.explain.call_path import Address, CallPath, Document, EntryPath
from pushtrace.verbs.explain.pageable import Route
from pushtrace.verbs.explain.purposes import CATEGORY_NAMES

_STAGE_WIDTH = 19
_MOST_ENTRIES = 8
_MOST_LINES_A_STAGE = 12
_MOST_TIMED = 9
_MOST_IOCTLS = 4
_WARP = 32
_POINTER_BYTES = 8
_MOST_ARGUMENT_BYTES = 32
_PAGEABLE = {
    Route.STAGED: "The host memory is pageable, so the CPU copies the data through a pinned buffer of "
    "libcuda's.",
    Route.INLINED: "The host memory is pageable. The CPU writes the data into the commands themselves.",
}


def _described(op: Operation) -> str:
    return " ".join(next(op_lines([op])).split())


def _pushbuffer(entry: EntryPath) -> list[str]:
    document, counts = entry.document, entry.bytes_by_category
    if not document["bytes"]:
        is_control = GpEntry(document["entry"]).is_control
        return [
            "none: this is a control entry" if is_control else "LOST: the CPU could not read the commands"
        ]
    parts = sorted(((count, kind) for kind, count in counts.items() if count), reverse=True)
    return [
        f"the CPU writes {size(document['bytes'])} of commands at {document['address']:#x}",
        ", ".join(f"{size(count)} {CATEGORY_NAMES[kind]}" for count, kind in parts),
    ]


def _gpfifo(entry: EntryPath) -> list[str]:
    gp_entry, ring = GpEntry(entry.document["entry"]), f"a ring of {entry.channel.ring_entries:,}"
    if gp_entry.is_control:
        return [f"{gp_entry.raw:#018x}, {gp_entry.fields['OPCODE']}, goes in {ring}"]
    return [
        f"{gp_entry.raw:#018x} goes in {ring}: {counted(gp_entry.words, 'word')} at {gp_entry.address:#x}"
    ]


def _doorbell(entry: EntryPath, path: CallPath) -> list[str]:
    doorbell, time_ns = entry.document["doorbell"], entry.document["time_ns"]
    when = f"{duration(max(time_ns - int(path.call.begin_ns[0]), 0))} into the call"
    rings = f"GPPut moves past it, and token {entry.channel.token:#x} is stored to the doorbell"
    if doorbell is None:
        return [rings, f"not observed in relay mode: the relay claimed the entry {when}"]
    return [rings, f"doorbell {doorbell}, {when}"]


def _scheduler(entry: EntryPath) -> list[str]:
    channel, depth = entry.channel, entry.queue_depth
    queue = "queue depth not measured"
    if depth is not None:
        queue = (
            f"{counted(depth - 1, 'entry', 'entries')} ahead of it" if depth > 1 else "nothing ahead of it"
        )
    lines = [f"runs channel {channel.number} ({channel_role(channel)}) of GPU {channel.gpu}; {queue}"]
    if entry.idle_before:
        lines.append(f"the GPU had been idle for {duration_between(*entry.idle_before)}")
    return lines


def _pbdma(entry: EntryPath) -> list[str]:
    if not entry.document["bytes"]:
        return []
    own = [op for op in entry.operations if _is_done_by_pbdma(op)]
    return ["fetches the commands, and passes the engine's methods on", *map(_described, own)]


def _is_done_by_pbdma(op: Operation) -> bool:
    return isinstance(op, Acquire) or (isinstance(op, Release) and op.by == "host")


def _engine(entry: EntryPath) -> list[str]:
    lines, counts = [], entry.bytes_by_category
    if written := [CATEGORY_NAMES[kind] for kind in ("descriptor", "constants") if counts[kind]]:
        lines.append(f"takes in the {' and '.join(written)}")
    last_qmd, follower_line, followers = None, 0, 0
    for op in entry.operations:
        if isinstance(op, Launch):
            if op.after is not None and op.after == last_qmd:
                if not followers:
                    follower_line = len(lines)
                    lines.append("")
                followers += 1
                chain = f"{counted(followers, 'more QMD')}, each started by the one before it"
                lines[follower_line] = f"then {chain}, up to {op.qmd_address:#x}"
            else:
                start = "starts" if op.after is None else f"after {op.after:#x}, starts"
                lines.append(f"{start} the QMD at {op.qmd_address:#x} ({op.qmd_version})")
                followers = 0
            last_qmd = op.qmd_address
        elif not (_is_done_by_pbdma(op) or isinstance(op, Conditional)):
            lines.append(_described(op))
    return lines


def _address_line(place: Address, knows_mappings: bool) -> str:
    region, what = place.region, "in NO mapping" if knows_mappings else "in no mapping that was recorded"
    if region:
        owner = "an allocation" if region.is_allocation else "a driver's mapping"
        memory = f" of {region.memory} memory" if region.memory else ""
        maker = f", from call {region.call}" if region.call else ""
        what = f"+{place.address - region.start:#x} in {owner}, {size(region.size)}{memory}{maker}"
    return f"{place.role} {place.address:#x}: {what}"


def _translation(entry: EntryPath, path: CallPath) -> list[str]:
    """A graph has many addresses of each role, and one for each mapping says enough."""
    knows_mappings = bool(path.batch.summary.knows_mappings[0])
    firsts = {(place.role, place.region): place for place in reversed(entry.addresses)}
    shown = set(firsts.values())
    return [_address_line(place, knows_mappings) for place in entry.addresses if place in shown]


def _sm(entry: EntryPath) -> list[str]:
    kernels = [op for op in entry.operations if isinstance(op, Launch | Conditional)]
    alike = itertools.groupby(_described(op).removeprefix("launch ") for op in kernels)
    lines = [f"{count:,} × {line}" if (count := len(list(run))) > 1 else line for line, run in alike]
    if len(kernels) == 1 and isinstance(launch := kernels[0], Launch):
        (x, y, z), (width, height, depth) = launch.grid, launch.block
        lines.append(
            f"{counted(x * y * z, 'block')} of {counted(-(-width * height * depth // _WARP), 'warp')}"
        )
        if arguments := launch.arguments:
            starts = range(0, min(len(arguments), _MOST_ARGUMENT_BYTES), _POINTER_BYTES)
            words = (hex(int.from_bytes(arguments[at : at + _POINTER_BYTES], "little")) for at in starts)
            rest = " ..." * (len(arguments) > _MOST_ARGUMENT_BYTES)
            lines.append(f"arguments, as 64-bit words: {' '.join(words)}{rest}")
    return lines


def _passed(entry: EntryPath) -> list[str]:
    if entry.passed_ns is None:
        return []
    has_kernel = any(isinstance(op, Launch) for op in entry.operations)
    delay = duration(entry.passed_ns - entry.document["time_ns"])
    kernels = ", when its kernels may still be running" * has_kernel
    return [f"released at least {delay} after it was sent{kernels}"]


def _timed_work(entry: EntryPath) -> list[Launch | Copy | Fill]:
    """All of its kernels, copies and fills, or none if none has a time."""
    work = [op for op in entry.operations if isinstance(op, Launch | Copy | Fill)]
    return work if any(op.gpu_begin_ns is not None or op.gpu_end_ns is not None for op in work) else []


def _times(entry: EntryPath, call_ns: int) -> Iterator[str]:
    work = _timed_work(entry)
    names = short_names(op.kernel for op in work if isinstance(op, Launch) and op.kernel)

    def since(time_ns: int | None, origin_ns: int | None = call_ns, is_derived: bool = False) -> str:
        if time_ns is None or origin_ns is None:
            return "not known"
        return "~" * is_derived + f"{(time_ns - origin_ns) / 1000:,.1f} µs"

    def row(op: Launch | Copy | Fill) -> tuple[str, ...]:
        if not isinstance(op, Launch):
            name = f"{op.op} of {size(op.bytes)}"
        else:
            name = "the driver's own kernel" if op.internal else names.get(op.kernel or "", short_name(None))
        times = since(op.gpu_begin_ns, call_ns, op.gpu_begin_derived), since(op.gpu_end_ns)
        took = since(op.gpu_end_ns, op.gpu_begin_ns, op.gpu_begin_derived)
        return since(entry.document["time_ns"]), *times, took, name

    shown = work if len(work) <= _MOST_TIMED else [*work[: _MOST_TIMED - 1], work[-1]]
    lines = table_lines([("queued", "started", "ended", "took", ""), *map(row, shown)], ">>>><")
    if len(work) > len(shown):
        lines.insert(-1, f"... {len(work) - len(shown):,} more; --json lists them")
    yield from lines
    yield "times are from the call's beginning"
    if any(op.gpu_begin_derived for op in shown):
        yield "~ is derived from the ends of the kernels that it waited for; the others are measured"


def _entry_lines(entry: EntryPath, path: CallPath) -> Iterator[str]:
    operations = entry.operations
    transfers = (op for op in operations if isinstance(op, Copy | Fill | Upload | Write))
    is_copy = channel_role(entry.channel) == "copy" or any(op.engine == "copy" for op in transfers)
    has_kernel = any(isinstance(op, Launch) for op in operations)
    stages = {
        "pushbuffer": _pushbuffer(entry),
        "GPFIFO entry": _gpfifo(entry),
        "GPPut and doorbell": _doorbell(entry, path),
        "channel scheduler": _scheduler(entry),
        "PBDMA": _pbdma(entry),
        "copy engine" if is_copy and not has_kernel else "compute engine": _engine(entry),
        "address translation": _translation(entry, path),
        "SM": _sm(entry),
    }
    if _timed_work(entry):
        stages["GPU times"] = list(_times(entry, int(path.call.begin_ns[0])))
    else:
        stages["progress counter"] = _passed(entry)
        if any(isinstance(op, Launch | Copy | Fill) for op in operations):
            why = (
                "only other work in the recording has them" if path.has_times else why_no_times(path.process)
            )
            stages["GPU times"] = [f"none: {why}"]
    for stage, lines in stages.items():
        if len(lines) > _MOST_LINES_A_STAGE + 1:
            lines[_MOST_LINES_A_STAGE:] = [
                f"and {len(lines) - _MOST_LINES_A_STAGE:,} more; --json lists them"
            ]
        for index, line in enumerate(lines):
            yield f"  {'' if index else stage:{_STAGE_WIDTH}}  {line}"


def _host_lines(path: CallPath) -> Iterator[str]:
    if (host := path.host) is None:
        yield "host time: the call never returned"
        return
    parts = {
        "before the first doorbell": host.before_first_doorbell_ns,
        "between doorbells": host.between_doorbells_ns,
        "in ioctls": host.in_ioctls_ns,
        "after the last doorbell": host.after_last_doorbell_ns,
    }
    if host.before_first_doorbell_ns is None:
        parts["elsewhere"] = host.total_ns - host.in_ioctls_ns
    yield f"host time: {duration(host.total_ns)}"
    yield from (f"  {duration(ns):>9}  {name}" for name, ns in parts.items() if ns is not None)
    if path.entries and host.before_first_doorbell_ns is None:
        yield "  Relay mode observes no doorbells, and often claims an entry only at its call's end."
        yield "  Record with --mode trap to split the time at the doorbells."
    elif path.entries:
        yield "  Catching a doorbell takes some microseconds, which these times include."
    times: Counter[str] = Counter()
    counts = Counter(ioctl["name"] for ioctl in path.ioctls)
    for ioctl in path.ioctls:
        times[ioctl["name"]] += (ioctl["end_ns"] or ioctl["begin_ns"]) - ioctl["begin_ns"]
    if costliest := [
        f"{counts[name]:,} {name} ({duration(ns)})" for name, ns in times.most_common(_MOST_IOCTLS)
    ]:
        yield f"  ioctls: {', '.join(costliest)}{', and others' * (len(times) > _MOST_IOCTLS)}"


def _why_nothing(path: CallPath) -> str:
    signature = path.batch.catalog.signatures[path.call.signature[0]]
    if path.call.may_be_captured[0] and signature.kind in LAUNCHES:
        return " A stream was being captured into a graph, and a captured launch only adds a node."
    if signature.name.startswith("cuStreamWaitEvent"):
        return " If the event is still pending, an acquire leads the stream's next entry."
    return " The CPU waits on a semaphore in host memory." * ("Synchronize" in signature.name)


def call_path_lines(path: CallPath) -> Iterator[str]:
    yield process_title(path.process)
    yield from call_lines(path.batch, path.call, path.process.origin_ns)
    yield ""
    yield from _host_lines(path)
    if path.route:
        yield from ("", _PAGEABLE[path.route])
    if ambiguous := path.ambiguous_entries:
        entries = first_few(ambiguous, _MOST_ENTRIES)
        yield ""
        yield f"This call or another that was open sent entry {entries}: `pushtrace dump` shows which."
    elif not path.entries:
        is_lost = path.call.is_contested[0]
        yield ""
        yield "Its entries are not in the file." if is_lost else f"It sent nothing.{_why_nothing(path)}"
    # A launch's own entry comes last, after those that load its code.
    hidden = range(_MOST_ENTRIES - 1, len(path.entries) - 1)
    for index, entry in enumerate(path.entries):
        if index not in hidden:
            yield from ("", f"entry {entry.document['submission']} ({index + 1} of {len(path.entries):,})")
            yield from _entry_lines(entry, path)
        elif index == hidden.start:
            yield from ("", f"... {counted(len(hidden), 'more entry', 'more entries')}; --json lists them")


def _entry_json(entry: EntryPath) -> Document:
    return entry.document | {
        "bytes_by_category": entry.bytes_by_category,
        "queue_depth": entry.queue_depth,
        "passed_ns": entry.passed_ns,
        "idle_before": entry.idle_before and entry.idle_before._asdict(),
        "operations": entry.operation_documents,
        "addresses": [
            {"role": role, "address": address, "region": region and region._asdict()}
            for role, address, region in entry.addresses
        ],
    }


def call_path_json(path: CallPath) -> Document:
    return call_documents(path.batch, path.call, path.process.pid)[0] | {
        "host_time": path.host and path.host._asdict(),
        "pageable": path.route.name.lower() if path.route else None,
        "ambiguous_entries": path.ambiguous_entries,
        "submissions": [_entry_json(entry) for entry in path.entries],
        "ioctls": path.ioctls,
    }
