"""Runs built in Python: events as a scan gives them, and graphs as libcuda uploads them."""

import struct

from pushtrace import Call, Channel, Ioctl, Submission
from pushtrace.model import BareModel, ProcessModel
from pushtrace.trace import layout
from pushtrace.trace.signature import Kind, Signature
from tests import streams

GRAPH_QMDS = 0x2_04C0_0000
GRAPH_BANKS = 0x7F18_4601_0000
DONE = 0x2_0462_7FAC
PROGRESS = 0x2_0460_FFF0
HEAP = 0x7F18_3FE0_0000

UVM_MAP_EXTERNAL_ALLOCATION, UVM_FREE, RM_ALLOC = 33, 34, 0xC020462B
VIDEO_CLASS, HOST_CLASS = 0x40, 0x3E
_KINDS = {
    "cuLaunchKernel": Kind.LAUNCH,
    "cuGraphLaunch": Kind.GRAPH_LAUNCH,
    "cuMemcpy": Kind.COPY,
    "cuMemset": Kind.MEMSET,
}


def operations(*segments, arch="hopper"):
    """Of one bare channel."""
    model = BareModel(arch)
    return [operation for data in segments for operation in model.feed(data).operations]


def only(kind, found):
    return [operation for operation in found if operation.op == kind]


def sizes(grid):
    return {"grid_x": grid, "grid_y": 1, "grid_z": 1, "block_x": 32, "block_y": 1, "block_z": 1}


def node_address(index):
    return GRAPH_QMDS + index * 0x200


def node(index, grid, *, program=streams.CODE_ADDRESS, waits=0, then=(), arguments=b"", **extra):
    """Upload and arm one node. `then` has the index of each follower, and the action on it."""
    bank = GRAPH_BANKS + index * 0x700
    for slot, (follower, action) in enumerate(then):
        extra[f"DEPENDENT_QMD_ENABLE({slot})"] = "TRUE"
        extra[f"DEPENDENT_QMD_ACTION({slot})"] = f"QMD_{action}"
        extra[f"DEPENDENT_QMD{slot}_POINTER"] = node_address(follower) >> 8
    extra |= {"DEPENDENCE_COUNTER": waits, "REQUIRE_SCHEDULING_PCAS": 1, "SELF_COPY_ON_COMPLETION": 1}
    qmd = streams.hopper_qmd((grid, 1, 1), (32, 1, 1), bank=bank, program=program, **extra)
    return (
        streams.inline_write(bank, bytes(streams.HOPPER_ARGUMENTS_OFFSET))
        + (streams.inline_write(bank + streams.HOPPER_ARGUMENTS_OFFSET, arguments) if arguments else b"")
        + streams.inline_write(node_address(index), qmd.encode())
        + streams.schedule(node_address(index))
    )


def chain(*programs):
    """Node i has a grid of i + 1 blocks."""
    last = len(programs) - 1
    return b"".join(
        node(i, i + 1, program=program, waits=int(i == 0), then=[(i + 1, "SCHEDULE")] * (i < last))
        for i, program in enumerate(programs)
    )


def start_graph():
    return streams.schedule(node_address(0), streams.DECREMENT_DEPENDENCE)


def code_upload(address):
    return [streams.inline_write(address, bytes(range(128)) * 4), streams.invalidate_instructions()]


class Run:
    """Feeds a process's model as it is told what happens."""

    def __init__(self, **options):
        self.findings = []
        self.model = ProcessModel(self.findings.append, **options)
        self.works = []
        self._calls = self._entries = 0

    def call(self, api, *segments, kernel=None, returns=True, channel=1, **arguments):
        """Each segment is bytes, or a channel and bytes. Returns the call's operations."""
        self._calls += 1
        kind = next((kind for start, kind in _KINDS.items() if api.startswith(start)), Kind.OTHER)
        types = " ".join(f"{name}:{'stream' if name == 'stream' else 'u64'}" for name in arguments)
        call = Call(
            pid=1,
            number=self._calls,
            api=api,
            thread=1,
            begin_ns=2 * self._calls,
            end_ns=2 * self._calls + 1 if returns else None,
            result=0 if returns else None,
            depth=0,
            kernel=kernel,
            submissions=[],
            _signature=Signature(api, kind, types),
            _body=bytes(layout.CALL.size) + struct.pack(f"<{len(arguments)}Q", *arguments.values()),
            _entries_end=self._entries + len(segments) if segments else 0,
            _may_be_captured=False,
        )
        works = self.model.feed(call)
        for segment in segments:
            number, data = segment if isinstance(segment, tuple) else (channel, segment)
            works += self.model.feed(self._submission(number, data, call))
        self.works += works
        return [operation for work in works for operation in work.operations]

    def _submission(self, channel, data, call):
        self._entries += 1
        return Submission(
            pid=1,
            number=self._entries - 1,
            channel=Channel(channel, 0, channel, 1024, 0xC86F, (0xCBC0, 0xC8B5)),
            entry=len(data) // 4 << 42,
            address=0,
            data=data,
            time_ns=0,
            doorbell=None,
            thread=1,
            call=call,
            candidates=(),
            attribution="alone",
            _flags=0,
            _decoder=None,
        )

    def drop_entries(self):
        self._entries += 5

    def _ioctl(self, device, request, arguments):
        self.model.feed(Ioctl(1, device, request, 1, self._calls, 0, 1, 0, arguments, b"", 0, False))

    def map(self, start, size, memory_class=VIDEO_CLASS):
        handle = start >> 20 & 0xFFFF_FFFF
        self._ioctl("rm", RM_ALLOC, struct.pack("<4I16x", 7, 7, handle, memory_class))
        self._ioctl("uvm", UVM_MAP_EXTERNAL_ALLOCATION, struct.pack("<QQ64x4I", start, size, 3, 7, handle, 0))

    def unmap(self, start):
        self._ioctl("uvm", UVM_FREE, struct.pack("<QI4x", start, 0))

    def finish(self, *, has_exited=True):
        self.model.finish(has_exited=has_exited)
        return self.findings
