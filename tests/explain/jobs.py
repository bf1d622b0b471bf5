"""Made-up jobs with GPU times, on a made-up GPU with streams, channels and a copy engine each way."""

import functools
import itertools
from collections import defaultdict
from unittest import mock

import pushtrace
from pushtrace.trace.layout import StampKind
from pushtrace.trace.signature import Kind
from tests import streams
from tests.analysis.programs import PAGEABLE, PINNED, STAGING, US, VIDEO, Program
from tests.model import built
from tests.trace import builder

LATENCY_NS, BETWEEN_NS = 4 * US, 2 * US
"""From sending to beginning on an idle GPU, and from one queued kernel to the next."""
BYTES_A_NS = 50
STAGED_BYTES_A_NS = 10
PYTORCH_KERNEL = "_ZN2at6native4stepEv"
_NOT_READY = 600
_COPY = (Kind.COPY, "dst:address src:address bytes:bytes stream:stream")
_APIS = {
    "cuMemcpyDtoHAsync_v2": _COPY,
    "cuMemAlloc_v2": (Kind.OTHER, "address:address bytes:bytes"),
    "cuMemFree_v2": (Kind.OTHER, "address:address"),
    "cuMemGetInfo_v2": (Kind.OTHER, ""),
    "cuMemcpyHtoD_v2": (Kind.COPY, "dst:address src:address bytes:bytes"),
    "cuMemAllocAsync": (Kind.OTHER, "address:address bytes:bytes stream:stream"),
    "cuMemFreeAsync": (Kind.OTHER, "address:address stream:stream"),
    "cuEventQuery": (Kind.WAIT, "event:handle"),
    "cuModuleUnload": (Kind.OTHER, "module:handle"),
    "cuLaunchHostFunc": (Kind.OTHER, "stream:stream"),
    "cuGraphExecUpdate_v2": (Kind.OTHER, "executable:handle graph:handle"),
}


@functools.cache
def _launch_commands(blocks, code):
    qmd = streams.hopper_qmd((blocks, 1, 1), builder.BLOCK, program=code)
    return streams.inline_write(streams.QMD_ADDRESS, qmd.encode()) + streams.schedule(streams.QMD_ADDRESS)


class Job(Program):
    def __init__(self, **options):
        with mock.patch.dict(builder.APIS, _APIS):
            super().__init__(samples=False, **options)
        self.done = defaultdict(int)
        """When each stream's work ends."""
        self._passed, self._engines = defaultdict(int), defaultdict(int)
        self._lines, self._line, self._has_graph = set(), 0, False
        self._thread = 1

    def at(self, line, thread=1):
        if line not in self._lines:
            self.stack(line, ("python", "/home/user/train.py", line, "main"))
            self._lines.add(line)
        self._line, self._thread = line, thread
        return self

    def begin(self, *arguments, **options):
        with mock.patch.dict(builder.APIS, _APIS):
            return super().begin(*arguments, **({"stack": self._line, "thread": self._thread} | options))

    def spend(self, api, time_ns, *arguments, until_ns=0, **options):
        call = self.begin(api, *arguments, **options)
        self.ticks = max(self.ticks + time_ns, until_ns)
        self.end(call)

    def _start(self, stream, channel, not_before=0):
        begin_ns = max(
            self.ticks + LATENCY_NS, self.done[stream] + BETWEEN_NS, self._passed[channel], not_before
        )
        self._passed[channel] = begin_ns
        return begin_ns

    def launch_kernel(self, name, takes, *, stream=0, channel=1, blocks=7, loads=False, not_before=0):
        call = self.begin_launch(blocks, name, stream)
        code = self._codes.setdefault(name, streams.CODE_ADDRESS + 0x1000 * len(self._codes))
        for data in built.code_upload(code) if loads else ():
            self.entry(data, call, channel=channel)
        self.ticks = max([self.ticks, *self.done.values()]) if loads else self.ticks
        self.entry(_launch_commands(blocks, code), call, channel=channel)
        begin_ns = self._start(stream, channel, not_before)
        self.done[stream] = begin_ns + takes
        self.kernel_ran(begin_ns, begin_ns + takes)
        self.end(call)

    def model(self, count, takes, *, gap=5 * US, name=PYTORCH_KERNEL):
        """A first kernel that runs once, and then layers."""
        for index in range(count):
            self.sleep(gap)
            self.launch_kernel(f"{name}{min(index, 1)}", takes)

    def _transfer(self, call, source, destination, size, stream):
        channel = builder.COPY_CHANNEL + stream
        if channel > builder.COPY_CHANNEL and channel not in self._passed:
            self.channel(channel, builder.HOPPER_COPY)
        self.entry(streams.engine_copy(source, destination, size), call, channel=channel)
        begin_ns = self._start(stream, channel, self._engines[source == VIDEO])
        self.done[stream] = self._engines[source == VIDEO] = begin_ns + US + size // BYTES_A_NS
        self.transfer_ran(begin_ns, self.done[stream])

    def upload(self, size, *, pinned=True, stream=0):
        call = self.begin("cuMemcpyHtoDAsync_v2", VIDEO, PINNED if pinned else PAGEABLE, size, stream)
        if not pinned:
            self.ticks = max(self.ticks, self.done[stream]) + size // STAGED_BYTES_A_NS
        self._transfer(call, PINNED if pinned else STAGING, VIDEO, size, stream)
        self.end(call)

    def download(self, size=8, *, pinned=True, stream=0):
        call = self.begin("cuMemcpyDtoHAsync_v2", PINNED if pinned else PAGEABLE, VIDEO, size, stream)
        self._transfer(call, VIDEO, PINNED if pinned else STAGING, size, stream)
        if not pinned:
            self.ticks = max(self.ticks, self.done[stream]) + size // STAGED_BYTES_A_NS
        self.end(call)

    def blocking_upload(self, size):
        call = self.begin("cuMemcpyHtoD_v2", VIDEO, PINNED, size)
        self._transfer(call, PINNED, VIDEO, size, 0)
        self.ticks = self.done[0]
        self.end(call)

    def poll(self, pause_ns):
        """Queries two events in turn, so that the recorder could not fold the queries into one record."""
        for event in itertools.cycle((1, 2)):
            is_done = self.ticks >= self.done[0]
            self.end(self.begin("cuEventQuery", event), 0 if is_done else _NOT_READY)
            if is_done:
                return
            self.sleep(pause_ns)

    def wait(self, stream=0):
        self.spend("cuStreamSynchronize", 0, stream, until_ns=self.done[stream])

    def wait_for_all(self):
        self.spend("cuCtxSynchronize", 0, until_ns=max(self.done.values()))

    def item(self):
        self.download()
        self.wait()

    def replay(self, nodes, takes):
        if not self._has_graph:
            self.call("cuGraphUpload", 0x77, 0, sends=[built.chain(*[streams.CODE_ADDRESS - 0x1000] * nodes)])
            self._has_graph = True
        call = self.begin("cuGraphLaunch", 0x77, 0)
        self.entry(built.start_graph(), call)
        begin_ns = self._start(0, 1)
        ends = [
            (StampKind.KERNEL, built.node_address(i) >> 8, begin_ns + (i + 1) * takes) for i in range(nodes)
        ]
        self.stamps((StampKind.SIGNAL, 0, begin_ns), (StampKind.PASSED, builder.LAST_PLACE, begin_ns), *ends)
        self.done[0] = begin_ns + nodes * takes
        self.end(call)


def run_of(step, steps=12, **options):
    job = Job(**options)
    for number in range(steps):
        step(job, number)
    job.wait_for_all()
    return job


def explained(job, folder, **select):
    """The process's JSON, with its patterns by name."""
    (process,) = pushtrace.explain(job.write(folder).parent, **select).to_dict()["processes"]
    return process | {"found": {pattern["pattern"]: pattern for pattern in process["patterns"]}}
