"""Builds recordings in Python, record by record, as the library writes them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pushtrace
from pushtrace.trace import layout, writer
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag, Header, MarkKind, Record, RecordType, StampKind
from pushtrace.trace.signature import Kind
from tests import streams

HOPPER_HOST, HOPPER_COMPUTE, HOPPER_COPY = 0xC86F, 0xCBC0, 0xC8B5
COPY_CHANNEL = 4
"""Channels 1 to 3 are compute channels."""
START_NS = 5 * 10**9
STEP_NS = 1000
"""The time that passes between records."""
RING_BYTES = 4 << 20
GPU_NS = 1_700_000_000 * 10**9
"""The GPU's clock at START_NS."""
START_AFTER_SIGNAL_NS, STAMP_AFTER_END_NS = 550, 550
LAST_PLACE = 1 << 30
BLOCK = (96, 1, 1)

_SHAPE = " ".join(f"{part}_{axis}:u32" for part in ("grid", "block") for axis in "xyz")
APIS = {
    "cuLaunchKernel": (Kind.LAUNCH, f"function:kernel {_SHAPE} shared_bytes:u32 stream:stream"),
    "cuLaunchKernel_ptsz": (Kind.LAUNCH, f"function:kernel {_SHAPE} shared_bytes:u32 stream:stream"),
    "cuLaunch": (Kind.LAUNCH, "function:kernel"),
    "cuGraphLaunch": (Kind.GRAPH_LAUNCH, "executable:handle stream:stream"),
    "cuMemcpyAsync": (Kind.COPY, "dst:address src:address bytes:bytes stream:stream"),
    "cuMemsetD32_v2": (Kind.MEMSET, "dst:address value:value32 count:u64"),
    "cuStreamSynchronize": (Kind.WAIT, "stream:stream"),
    "cuCtxGetCurrent": (Kind.QUERY, ""),
    "cuEventRecord": (Kind.OTHER, "event:handle stream:stream"),
    "cuModuleLoad": (Kind.OTHER, "module:handle path:path"),
    "cuStreamCreate": (Kind.OTHER, "stream:stream flags:u32"),
    "cuStreamBeginCapture_v2": (Kind.OTHER, "stream:stream mode:i32"),
    "cuStreamEndCapture": (Kind.OTHER, "stream:stream graph:handle"),
    "cuGraphInstantiateWithFlags": (Kind.OTHER, "executable:handle graph:handle flags:u64"),
}
_LAUNCHES: dict[int, bytes] = {}


def launch_commands(width: int) -> bytes:
    if width not in _LAUNCHES:
        _LAUNCHES[width] = streams.launch((width, 1, 1), BLOCK)
    return _LAUNCHES[width]


@dataclass
class OpenCall:
    number: int
    thread: int
    place: int
    """Of its record, among the builder's."""


class Builder:
    def __init__(
        self,
        mode: str = "relay",
        *,
        pid: int = 100,
        start_ns: int = START_NS,
        boot_ns: int = 10**18,
        **facts: object,
    ) -> None:
        self.mode = mode
        flags = FileFlag[mode.upper()] | FileFlag.USED_DRIVER | FileFlag.EXITED
        self.header = Header(
            layout.MAGIC, layout.VERSION, 128, flags, pid, 0, start_ns, boot_ns + start_ns, 1.0, 0, 0, 0
        )
        self.records: list[Record] = []
        self.ticks = self.calls = self.entries = self.doorbells = 0
        self._kernels: dict[str, int] = {}
        for key, value in ({"command": "./app\0", "host": "node", "driver": "580.1"} | facts).items():
            self.add(RecordType.FACT, f"{key}={value}".encode())
        self.add(RecordType.GPU, layout.GPU.pack(0) + b"NVIDIA H200")
        for number in range(1, COPY_CHANNEL + 1):
            self.channel(number, HOPPER_COPY if number == COPY_CHANNEL else HOPPER_COMPUTE)
        for number, (name, (kind, signature)) in enumerate(APIS.items()):
            self.add(RecordType.API, layout.API.pack(number, kind) + f"{name}\0{signature}".encode())

    def add(self, record_type: int, body: bytes, flags: int = 0) -> None:
        self.records.append((record_type, flags, body))

    def set(self, **members: float) -> None:
        self.header = self.header._replace(**members)

    def now(self) -> int:
        self.ticks += STEP_NS
        return self.ticks

    def channel(self, number: int, engine: int = HOPPER_COMPUTE, gpu: int = 0) -> None:
        body = layout.CHANNEL.pack(0, number, gpu, number, 1024, 1, number, HOPPER_HOST, engine, 0, 0, 0)
        self.add(RecordType.CHANNEL, body)

    def kernel(self, name: str) -> int:
        if name not in self._kernels:
            self._kernels[name] = 0x1000 + len(self._kernels)
            self.add(RecordType.KERNEL, layout.KERNEL.pack(self._kernels[name], 0) + name.encode())
        return self._kernels[name]

    def begin(
        self, api: str, *arguments: int, thread: int = 1, text: str = "", flags: int = 0, stack: int = 0
    ) -> OpenCall:
        self.calls += 1
        if stack:
            self.add(RecordType.CALL_SITE, layout.CALL_SITE.pack(self.calls, stack))
        count = sum(not word.endswith(":path") for word in APIS[api][1].split())
        values = struct.pack(f"<{len(arguments)}Q", *arguments).ljust(8 * count, b"\0")
        fixed = layout.CALL.pack(
            self.calls, self.now(), 0, self.entries, 0, thread, 0, list(APIS).index(api), 0
        )
        self.add(RecordType.CALL, fixed + values + text.encode(), flags)
        return OpenCall(self.calls, thread, len(self.records) - 1)

    def end(self, call: OpenCall, result: int = 0) -> None:
        record_type, flags, body = self.records[call.place]
        number, begin, _, first, _, thread, _, api, depth = layout.CALL.unpack_from(body)
        fixed = layout.CALL.pack(
            number, begin, self.now(), first, self.entries - first, thread, result, api, depth
        )
        self.records[call.place] = (record_type, flags, fixed + body[layout.CALL.size :])

    def entry(
        self,
        data: bytes,
        sender: OpenCall | None = None,
        *,
        channel: int = 1,
        flags: int = 0,
        rings: bool = True,
        progress: tuple[int, int, int] | None = None,
    ) -> None:
        """Relay mode never writes the sender. Without `rings`, it shares the last entry's doorbell."""
        self.doorbells += rings
        witness = (self.doorbells, sender.number, sender.thread) if sender else (self.doorbells, 0, 0)
        address = 0x2_0000_0000
        entry = len(data) // 4 << 42 | address
        fixed = layout.ENTRY.pack(
            self.entries,
            entry,
            address,
            self.now(),
            *((0, 0, 0) if self.mode == "relay" else witness),
            channel,
        )
        if progress:
            data, flags = data + layout.ENTRY_PROGRESS.pack(*progress), flags | layout.ENTRY_HAS_PROGRESS
        self.add(RecordType.ENTRY, fixed + data, flags)
        self.entries += 1

    def call(
        self, api: str, *arguments: int, sends: Sequence[bytes] = (), channel: int = 1, **options
    ) -> None:
        call = self.begin(api, *arguments, **options)
        for data in sends:
            self.entry(data, call, channel=channel, flags=options.get("flags", 0))
        self.end(call)

    def begin_launch(
        self, width: int = 7, kernel: str = "scale", stream: int = 0, api: str = "cuLaunchKernel", **options
    ) -> OpenCall:
        return self.begin(api, self.kernel(kernel), width, 1, 1, *BLOCK, 0, stream, **options)

    def launch(self, width: int = 7, kernel: str = "scale", *, channel: int = 1, **options) -> None:
        call = self.begin_launch(width, kernel, **options)
        self.entry(launch_commands(width), call, channel=channel, flags=options.get("flags", 0))
        self.end(call)

    def stamps(self, *stamps: tuple[StampKind, int, int | None]) -> None:
        """Times for the last entry: each a kind, a subject, and its time from START_NS if it was written."""
        place = next(i for i in reversed(range(len(self.records))) if self.records[i][0] == RecordType.ENTRY)
        record_type, flags, body = self.records[place]
        self.records[place] = record_type, flags | layout.ENTRY_HAS_TIMES, body
        packed = (layout.STAMP.pack(0 if ns is None else GPU_NS + ns, s, kind) for kind, s, ns in stamps)
        self.add(RecordType.TIMES, layout.TIMES.pack(self.entries - 1, 1, GPU_NS + 1) + b"".join(packed))

    def kernel_ran(self, begin_ns: int, end_ns: int | None) -> None:
        """Gives the last entry, a plain launch, the stamps from which these times follow."""
        end = None if end_ns is None else end_ns + STAMP_AFTER_END_NS
        passed = StampKind.PASSED, LAST_PLACE, begin_ns - START_AFTER_SIGNAL_NS
        self.stamps((StampKind.KERNEL, streams.QMD_ADDRESS >> 8, end), passed)

    def transfer_ran(self, begin_ns: int, end_ns: int | None) -> None:
        """The same for an entry with one copy or fill."""
        self.stamps((StampKind.TRANSFER, 0, begin_ns), (StampKind.PASSED, LAST_PLACE, end_ns))

    def mark(self, kind: str, text: str = "", number: int = 0, thread: int = 1, domain: int = 0) -> None:
        fixed = layout.MARK.pack(self.now(), number, thread, MarkKind[kind.upper()])
        self.add(RecordType.MARK, fixed + text.encode(), domain)

    def pause(self, paused: bool = True) -> None:
        self.set(flags=self.header.flags | FileFlag.PAUSED)
        self.add(RecordType.PAUSE, layout.PAUSE.pack(self.now(), paused))

    def skip(self, count: int) -> None:
        """Entries that were not written. Calls that are not written take no numbers."""
        self.entries += count

    def stack(self, number: int, *frames: tuple[str, object, object, str]) -> None:
        text = "".join(f"{field}\0" for frame in frames for field in frame)
        self.add(RecordType.STACK, layout.STACK.pack(number) + text.encode())

    def ioctl(self, request: int, arguments: bytes, parameters: bytes = b"", *, uvm: bool = False) -> None:
        fixed = layout.IOCTL.pack(self.now(), self.now(), self.calls, 1, request, 0, 0, len(arguments))
        self.add(RecordType.IOCTL, fixed + arguments + parameters, layout.IOCTL_UVM * uvm)

    def raw(self) -> bytes:
        stream = b"".join(map(layout.encode_record, self.records))
        return (
            layout.HEADER.pack(*self.header._replace(end=layout.HEADER.size + len(stream), calls=self.calls))
            + stream
        )

    def ring(self, ring_size: int, overshoot: int = 0) -> bytes:
        """A flight recorder's file, whose writer has dropped all that it had to."""
        encoded = list(map(layout.encode_record, self.records))
        position = oldest = layout.HEADER.size
        end = position + sum(map(len, encoded))
        ring, kept = bytearray(RING_BYTES), bytearray()
        for (record_type, flags, _), data in zip(self.records, encoded, strict=True):
            if end - position > RING_BYTES - 2 * layout.RING_MARGIN:
                oldest += len(data)
                kept += data * (record_type in layout.LASTING_TYPES or bool(flags & layout.KEPT))
            start = position % RING_BYTES
            head, tail = data[: RING_BYTES - start], data[RING_BYTES - start :]
            ring[start : start + len(head)], ring[: len(tail)] = head, tail
            position += len(data)
        header = self.header._replace(
            end=end + overshoot,
            calls=self.calls,
            oldest=oldest,
            kept_bytes=len(kept),
            ring_bytes=RING_BYTES,
            ring_size=ring_size,
        )
        return layout.HEADER.pack(*header).ljust(layout.RING_OFFSET, b"\0") + ring + kept

    def write(self, folder: Path, content: bytes | None = None, *, packed: bool = False) -> Path:
        folder.mkdir(exist_ok=True)
        path = folder / f"{self.header.pid}{layout.SUFFIX}"
        path.write_bytes(self.raw() if content is None else content)
        if packed:
            writer.pack(RecordFile(path))
        return path

    def open(self, folder: Path, **options) -> pushtrace.Process:
        return pushtrace.open(self.write(folder, **options)).processes[0]


def sample(mode: str = "relay", **options) -> Builder:
    """A little of everything, in six calls."""
    builder = Builder(mode, **options)
    builder.stack(
        1, ("native", "/lib/libcuda.so.1", "1f00", "cuLaunchKernel"), ("python", "train.py", 12, "step")
    )
    builder.call("cuModuleLoad", 5, text="/models/net.cubin", sends=[streams.inline_write(0x1000, b"code")])
    builder.ioctl(0xC020462A, struct.pack("<4IQII", 1, 2, 0x2080_0102, 0, 0, 8, 0), b"serial!!")
    builder.call("cuCtxGetCurrent")
    builder.mark("push", "step")
    builder.launch(7, "_Z5scalePf", stack=1)
    builder.mark("pop")
    builder.channel(5, gpu=1)
    builder.launch(9, "reduce", thread=2, channel=5)
    builder.call(
        "cuMemcpyAsync", 0x9000, 0x8000, 64, sends=[streams.engine_copy(0x8000, 0x9000, 64)], channel=4
    )
    builder.call("cuStreamSynchronize")
    return builder
