"""Recordings of made-up programs, on a made-up GPU whose counters and kernels behave as an H200's do."""

import struct
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pushtrace
from pushtrace.trace import layout
from pushtrace.trace.layout import RecordType
from pushtrace.trace.signature import Kind
from tests import streams
from tests.model import built
from tests.trace import builder

US, MS = 10**3, 10**6
LATENCY_NS = 2 * US
"""From an entry to its release, on an idle channel."""
VIDEO, PINNED, STAGING, PAGEABLE = (0x7F00_0000_0000 + (n << 28) for n in range(4))
_GPU_EPOCH_NS, _GPU_DRIFT = 1_700_000_000 * 10**9, 20e-6
_COUNTERS, _KERNEL_SEMAPHORES, _TIMESTAMPS = 0x2_0460_0000, 0x2_0463_0000, 0x2_05A0_0000
_COPY = (Kind.COPY, "dst:address src:address bytes:bytes stream:stream")
_APIS = {
    "cuMemcpyHtoDAsync_v2": _COPY,
    "cuMemcpyDtoDAsync_v2": _COPY,
    "cuMemcpyDtoH_v2": (Kind.COPY, "dst:address src:address bytes:bytes"),
    "cuCtxSynchronize": (Kind.WAIT, ""),
    "cuGraphInstantiateWithFlags": (Kind.OTHER, "executable:handle graph:handle"),
    "cuGraphUpload": (Kind.OTHER, "executable:handle stream:stream"),
}


class Program(builder.Builder):
    def __init__(self, mode="relay", *, samples=True, first_value=1, **options):
        with mock.patch.dict(builder.APIS, _APIS):
            super().__init__(mode, **options)
        self.samples = samples
        self.kernels = []
        """When each really ran."""
        self._releases = defaultdict(lambda: [(0, first_value)])
        self._last_kernel = {}
        self._codes = {}
        for start, memory in (
            (VIDEO, built.VIDEO_CLASS),
            (PINNED, built.HOST_CLASS),
            (STAGING, built.HOST_CLASS),
        ):
            self.map(start, memory)

    def begin(self, *arguments, **options):
        with mock.patch.dict(builder.APIS, _APIS):
            return super().begin(*arguments, **options)

    def map(self, start, memory_class=built.VIDEO_CLASS):
        handle = start >> 20 & 0xFFFF_FFFF
        self.ioctl(built.RM_ALLOC, struct.pack("<4I16x", 7, 7, handle, memory_class))
        mapping = struct.pack("<QQ64x4I", start, 1 << 26, 3, 7, handle, 0)
        self.ioctl(built.UVM_MAP_EXTERNAL_ALLOCATION, mapping, uvm=True)

    def sleep(self, time_ns):
        self.ticks += time_ns

    def _counter(self, channel, ticks):
        releases = self._releases[channel]
        when, value = next(pair for pair in reversed(releases) if pair[0] <= ticks)
        return _GPU_EPOCH_NS + int(when * (1 + _GPU_DRIFT)), value % 2**32, releases[-1][1] % 2**32

    def send(self, data, call, channel=1, *, not_before=0, takes=0):
        """Returns when the front end passes it."""
        releases, sent = self._releases[channel], self.ticks + builder.STEP_NS
        passed = max(sent + LATENCY_NS, releases[-1][0], not_before) + takes
        releases.append((passed, releases[-1][1] + 1))
        data += streams.report_semaphore(_COUNTERS + 16 * channel, releases[-1][1] % 2**32)
        self.entry(
            data, call, channel=channel, progress=self._counter(channel, sent) if self.samples else None
        )
        return passed

    def sample(self):
        for channel in self._releases if self.samples else ():
            ticks = self.now()
            self.add(
                RecordType.PROGRESS, layout.PROGRESS.pack(ticks, *self._counter(channel, ticks), channel)
            )

    def run(self, kernel="scale", takes=US, *, stream=0, channel=1, loads=False, profiled=False, **options):
        call = self.begin_launch(7, kernel, stream, **options)
        code = self._codes.setdefault(kernel, streams.CODE_ADDRESS + 0x1000 * len(self._codes))
        for data in built.code_upload(code) if loads else ():
            self.send(data, call, channel)
        semaphore, (count, ends) = _KERNEL_SEMAPHORES + 16 * stream, self._last_kernel.get(stream, (0, 0))
        fields = {
            "RELEASE_STRUCTURE_SIZE(0)": "SEMAPHORE_ONE_WORD",
            "RELEASE_SEMAPHORE0_PAYLOAD_LOWER": count + 1,
        }
        if profiled:
            fields |= {
                "RELEASE_ENABLE(1)": "TRUE",
                "RELEASE_SEMAPHORE1_ADDR_LOWER": _TIMESTAMPS & 0xFFFF_FFFF,
            }
        qmd = streams.hopper_qmd((7, 1, 1), builder.BLOCK, release=semaphore, program=code, **fields)
        data = streams.inline_write(streams.QMD_ADDRESS, qmd.encode()) + streams.schedule(streams.QMD_ADDRESS)
        if ends > self.ticks:
            data = streams.host_semaphore(semaphore, count) + data
        starts = self.send(data, call, channel, not_before=ends)
        self._last_kernel[stream] = count + 1, starts + takes
        self.kernels.append((starts, starts + takes))
        self.end(call)

    def launches(self, count, takes=US, gap=5 * US, **options):
        for _ in range(count):
            self.run(takes=takes, **options)
            self.sleep(gap)

    def copy_in(self, size, source=PINNED, *, inline=False, takes=0):
        call = self.begin("cuMemcpyHtoDAsync_v2", VIDEO, source, size, 0)
        if inline:
            self.send(streams.inline_write(VIDEO, bytes(size)), call)
        else:
            data = streams.engine_copy(STAGING if source == PAGEABLE else source, VIDEO, size)
            self.send(data, call, builder.COPY_CHANNEL, takes=takes)
        self.end(call)

    def copy_out(self, size):
        call = self.begin("cuMemcpyDtoH_v2", PINNED, VIDEO, size)
        self.ticks = self.send(streams.engine_copy(VIDEO, PINNED, size), call, builder.COPY_CHANNEL)
        self.end(call)

    def copy_on_device(self, size, *, by_kernel):
        call = self.begin("cuMemcpyDtoDAsync_v2", VIDEO + size, VIDEO, size, 0)
        qmd = streams.hopper_qmd(program=streams.CODE_ADDRESS - 0x1000)
        kernel = streams.inline_write(streams.QMD_ADDRESS, qmd.encode()) + streams.schedule(
            streams.QMD_ADDRESS
        )
        self.send(kernel if by_kernel else streams.engine_copy(VIDEO, VIDEO + size, size), call)
        self.end(call)

    def graph(self, api, *, uploads=False):
        call = self.begin(api, 0x77, 0)
        data = built.chain(*[streams.CODE_ADDRESS] * 3) if uploads else b""
        if data := data + built.start_graph() * (api == "cuGraphLaunch"):
            self.send(data, call)
        self.end(call)

    def synchronise(self, api="cuCtxSynchronize"):
        call = self.begin(api)
        ends = [end for _, end in self.kernels] + [each[-1][0] for each in self._releases.values()]
        self.ticks = max([self.ticks, *ends])
        self.end(call)

    def warm_up(self):
        self.run(loads=True)
        for _ in range(4):
            self.launches(20, takes=100 * US)
            self.synchronise()

    def recording(self, folder: Path) -> pushtrace.Recording:
        self.sleep(MS)
        self.sample()
        return pushtrace.open(self.write(folder).parent)
