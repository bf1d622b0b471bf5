"""Recordings of made-up programs with several streams, and a stand-in for what their kernels' code says."""

import struct
from unittest import mock

import pushtrace
from pushtrace.sass.access import Access, AccessKind, LaunchAccesses
from pushtrace.trace.layout import KEPT
from pushtrace.trace.signature import Kind
from tests import streams
from tests.model import built
from tests.trace import builder

HEAP, PINNED, STAGING, PAGEABLE, POOL = (0x7F00_0000_0000 + (n << 28) for n in range(5))
LEGACY, PER_THREAD, FIRST, SECOND, THIRD, BLOCKING = 0, 2, 0x100, 0x200, 0x300, 0x400
NON_BLOCKING, NOT_READY = 1, 600
BUFFER_BYTES = 4096
READ, WRITE, ATOMIC, SIGNAL, UNKNOWN = KINDS = tuple(AccessKind)
_COPY, _STREAM, _EVENT = "dst:address src:address bytes:bytes", "stream:stream", "event:handle"
_VALUE = f"{_STREAM} address:address payload:value32 flags:u32"
_APIS = {
    "cuMemcpy": (Kind.COPY, _COPY),
    "cuMemsetD8Async": (Kind.MEMSET, f"dst:address value:value8 count:u64 {_STREAM}"),
    "cuMemsetD2D16Async": (
        Kind.MEMSET,
        f"dst:address pitch:bytes value:value16 width:u64 height:u64 {_STREAM}",
    ),
    "cuStreamQuery": (Kind.WAIT, _STREAM),
    "cuEventQuery": (Kind.WAIT, _EVENT),
    "cuEventSynchronize": (Kind.WAIT, _EVENT),
    "cuCtxSynchronize": (Kind.WAIT, ""),
    "cuCtxSetCurrent": (Kind.QUERY, "context:handle"),
} | {
    name: (Kind.OTHER, signature)
    for name, signature in {
        "cuDevicePrimaryCtxRetain": "context:handle device:i32",
        "cuMemAlloc_v2": "address:address bytes:bytes",
        "cuMemHostAlloc": "address:address bytes:bytes",
        "cuMemAddressReserve": "address:address bytes:bytes",
        "cuMemMap": "address:address bytes:bytes",
        "cuMemFree_v2": "address:address",
        "cuMemAllocAsync": f"address:address bytes:bytes {_STREAM}",
        "cuMemFreeAsync": f"address:address {_STREAM}",
        "cuEventRecordWithFlags": f"{_EVENT} {_STREAM} flags:u32",
        "cuIpcOpenEventHandle": _EVENT,
        "cuStreamWaitEvent": f"{_STREAM} {_EVENT} flags:u32",
        "cuStreamDestroy_v2": _STREAM,
        "cuLaunchHostFunc": _STREAM,
        "cuStreamWriteValue32_v2": _VALUE,
        "cuStreamWaitValue32_v2": _VALUE,
        "cuGraphInstantiateWithFlags": "executable:handle graph:handle",
    }.items()
}


def buffer(number):
    return HEAP + number * BUFFER_BYTES


def arguments_for(*uses):
    """Each use is a kind and an address."""
    return b"".join(struct.pack("<QQ", address, KINDS.index(kind)) for kind, address in uses)


class StandInKernels:
    """Every kernel touches one buffer at each of its pointers, in the way that the next argument gives."""

    work = 0

    def prepare(self, codes, arch):
        pass

    def of_launch(self, code, arguments, grid, block, allocation_at, cluster):
        pairs = struct.iter_unpack("<QQ", arguments)
        found = [Access.of_transfer(address, BUFFER_BYTES, 1, 0, KINDS[kind]) for address, kind in pairs]
        return LaunchAccesses(found, None)


class Program(builder.Builder):
    """All streams share one channel, which orders nothing. Each method returns its call's number."""

    ring_size = None

    def __init__(self):
        with mock.patch.dict(builder.APIS, _APIS):
            super().__init__("trap")
        self.call("cuMemAlloc_v2", HEAP, 1 << 24, flags=KEPT)
        self.call("cuMemHostAlloc", PINNED, 1 << 24, flags=KEPT)
        for stream in (FIRST, SECOND, THIRD, BLOCKING):
            self.call("cuStreamCreate", stream, NON_BLOCKING * (stream != BLOCKING), flags=KEPT)

    def begin(self, *arguments, **options):
        with mock.patch.dict(builder.APIS, _APIS):
            return super().begin(*arguments, **options)

    def call(self, *arguments, **options):
        super().call(*arguments, **options)
        return self.calls

    def kernel_in(self, stream, *uses, name="kernel", is_captured=False, **options):
        call = self.begin_launch(7, name, stream, **options)
        code = streams.CODE_ADDRESS + 0x1000 * self.kernel(name)
        qmd = streams.hopper_qmd((7, 1, 1), builder.BLOCK, bank=streams.BANK_ADDRESS, program=code)
        bank = bytes(streams.HOPPER_ARGUMENTS_OFFSET) + arguments_for(*uses)
        data = streams.inline_write(streams.BANK_ADDRESS, bank) + streams.inline_qmd(streams.QMD_ADDRESS, qmd)
        if not is_captured:
            self.entry(data, call)
        self.end(call)
        return call.number

    def fill(self, stream, address=HEAP, size=BUFFER_BYTES, **options):
        sends = [streams.inline_write(address, bytes(4))]
        return self.call("cuMemsetD8Async", address, 0, size, stream, sends=sends, **options)

    def copy(self, stream, destination, source, size=BUFFER_BYTES, **options):
        """Without a stream it is cuMemcpy."""
        sides = (STAGING if each == PAGEABLE else each for each in (source, destination))
        api, arguments = ("cuMemcpy", ()) if stream is None else ("cuMemcpyAsync", (stream,))
        return self.call(
            api, destination, source, size, *arguments, sends=[streams.engine_copy(*sides, size)], **options
        )

    def read(self, stream, address=HEAP, size=BUFFER_BYTES, **options):
        return self.copy(stream, PINNED + self.calls * BUFFER_BYTES, address, size, **options)

    def order(self, earlier, later, event=0xE):
        self.call("cuEventRecord", event, earlier)
        self.call("cuStreamWaitEvent", later, event)

    def launch_graph(self, stream, nodes, edges=(), executable=0x77, *, uploads=True):
        """A node is a list of uses. An empty head starts those that wait for nothing, through a chain."""
        roots = [node for node in range(len(nodes)) if all(node != later for _, later in edges)]
        links = [(len(roots) + earlier, len(roots) + later) for earlier, later in edges]
        links += [(index, len(roots) + root) for index, root in enumerate(roots)]
        links += [(index, index + 1) for index in range(len(roots) - 1)]
        upload = b"".join(
            built.node(
                index,
                int(uses is not None),
                waits=sum(later == index for _, later in links) or 1,
                then=[(later, "DECREMENT_DEPENDENCE") for earlier, later in links if earlier == index],
                arguments=arguments_for(*uses or ()),
            )
            for index, uses in enumerate([None] * len(roots) + nodes)
        )
        return self.call("cuGraphLaunch", executable, stream, sends=[upload * uploads + built.start_graph()])

    def capture(self, stream, body=lambda: None, executable=0x77):
        self.call("cuStreamBeginCapture_v2", stream)
        body()
        self.call("cuStreamEndCapture", stream, 0x66)
        self.call("cuGraphInstantiateWithFlags", executable, 0x66)

    def path(self, folder):
        return self.write(folder, self.ring_size and self.ring(self.ring_size)).parent

    def check(self, folder, **options):
        with mock.patch("pushtrace.verbs.check.races.judging.KernelAccesses", StandInKernels):
            return pushtrace.check(self.path(folder), **options)


def races(result, key="findings"):
    return [each for each in result.to_dict()[key] if each["rule"] == "race"]


def pairs(result):
    return [(each["other_call"], each["call"]) for each in races(result)]
