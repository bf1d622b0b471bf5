"""Seeded, made-up jobs whose steps are known, as the sequences of work that their recordings would give."""

import collections
import contextlib
import random

import numpy as np

from pushtrace.trace.steps.finder import steps_in
from pushtrace.trace.steps.ranges import RangeRows, Ranges
from pushtrace.trace.steps.work import Role, Symbols, WorkSequence

_HOST_NS = 5_000
_ELEMENTWISE = ["add", "mul", "cast", "gelu", "reduce", "copy", "softmax", "norm"]


class Job:
    """`starts` has the number of the first call of each step. Calls are numbered from 0."""

    def __init__(self, seed=0, *, plain=False):
        self.random = random.Random(seed)
        self.features = []
        self.has_lines, self.has_names, self.has_times = (
            plain or not self.maybe(lack, 0.25) for lack in ("no lines", "no names", "no times")
        )
        self.starts, self.loads, self.allocations, self.captures, self.interruptions = [], [], [], [], []
        self.line, self.thread, self.host_ns, self.gpu_ns = 1, 1, 0, 0
        self.prefetches = 0
        """How many uploads another thread is about to make."""
        self._graphs = {}
        self._calls, self._symbols, self._codes, self._ranges = [], {}, {"": 0}, []

    def maybe(self, feature, chance=0.3):
        if chosen := self.random.random() < chance:
            self.features.append(feature)
        return chosen

    def call(self, role, name="", takes=2_000, kernels=0):
        line = self.line if self.has_lines and self.thread == 1 else -1
        key = self._codes.setdefault(name, len(self._codes)), line, role
        self._symbols.setdefault(key, (len(self._symbols), self.thread, self.has_names and "adam" in name))
        begin_ns = self.host_ns = self.host_ns + self.random.randrange(_HOST_NS)
        self.host_ns += _HOST_NS
        if role == Role.WAIT:
            self.host_ns, takes = max(self.host_ns, self.gpu_ns), 0
        self.gpu_ns = max(self.gpu_ns, self.host_ns) + takes
        times = (self.gpu_ns, takes) if self.has_times else (self.host_ns, 0)
        self._calls.append((self._symbols[key][0], begin_ns, *times, kernels, self.thread))

    def run(self, *kernels, line=None):
        self.line = line or self.line
        for name in kernels:
            if self.prefetches and self.random.random() < 0.1:
                thread, self.thread, self.prefetches = self.thread, 3, self.prefetches - 1
                self.upload()
                self.thread = thread
            self.call(Role.KERNEL, name, 60_000 if "gemm" in name else 5_000, 1)

    def graph(self, name, kernels):
        self.call(Role.GRAPH, name, 20_000 * len(kernels), len(kernels))
        codes = (self._codes.setdefault(kernel, len(self._codes)) for kernel in kernels)
        self._graphs[self._codes[name]] = collections.Counter(codes)

    def upload(self, *, waits=False):
        self.call(Role.UPLOAD)
        if waits:
            self.wait()

    def read(self):
        self.call(Role.READBACK)
        self.wait()

    def wait(self):
        self.call(Role.WAIT)

    def step(self):
        self.starts.append(len(self._calls))

    def load(self):
        self.loads.append(len(self._calls))

    def allocate(self):
        self.allocations.append(len(self._calls))

    def capture(self):
        self.captures.append(len(self._calls))

    def pause(self):
        self.interruptions.append(len(self._calls))

    @contextlib.contextmanager
    def range(self, name, *, is_librarys=False):
        first, begin_ns = len(self._calls), self.host_ns
        yield
        self._ranges.append((name, first, len(self._calls), begin_ns, self.host_ns, is_librarys))

    def work(self):
        symbol, begin_ns, done_ns, gpu_ns, kernels, threads = np.array(self._calls, np.int64).reshape(-1, 6).T
        rows = [
            (code, thread, line, role, flag)
            for (code, line, role), (_, thread, flag) in self._symbols.items()
        ]
        lists = (
            np.array(each, np.int64)
            for each in (self.loads, self.allocations, self.captures, self.interruptions)
        )
        columns = (
            symbol.astype(np.int32),
            np.arange(len(symbol)),
            threads,
            begin_ns,
            done_ns,
            kernels.astype(np.int32),
        )
        return WorkSequence(
            Symbols(np.array(rows, Symbols.dtype)),
            *columns,
            gpu_ns.astype(np.float32),
            *lists,
            self._graphs,
            np.empty(0, np.int64),
        )

    def steps(self, read_arguments=lambda calls: [b""] * len(calls)):
        kinds = list(dict.fromkeys(name for name, *_ in self._ranges))
        rows = [(kinds.index(name), *rest) for name, *rest in self._ranges]
        names = "kind", "first_call", "end_call", "begin_ns", "end_ns", "is_librarys"
        columns = dict(zip(names, np.array(rows, np.int64).reshape(-1, len(names)).T, strict=True))
        ranges = RangeRows.of(**columns, begin_order=columns["first_call"], end_order=columns["end_call"])
        return steps_in(self.work(), Ranges(ranges, kinds, kinds), read_arguments, has_names=self.has_names)


class Model:
    """Like layers between a head and a tail. Its matrix products have other kernels for each `shape`."""

    def __init__(self, job):
        pick = job.random
        self.job, self.layers = job, pick.choice([1, 2, 4, 6, 12, 24, 32])
        self.layer = [
            "gemm0",
            *pick.choices(["gemm0", "gemm1", "gemm2", *_ELEMENTWISE], k=pick.randint(1, 14)),
        ]
        self.head = ["embed", *pick.choices(_ELEMENTWISE, k=pick.randint(0, 4))]
        self.tail = [*pick.choices(_ELEMENTWISE, k=pick.randint(0, 3)), "gemm_out"]
        self.has_experts = job.maybe("experts", 0.15)
        self.has_own_lines = pick.random() < 0.5

    def initialise(self):
        job = self.job
        job.line, on_gpu = 2, job.random.random() < 0.5
        for layer in range(self.layers):
            if layer % 2 == 0:
                job.allocate()
            for _ in range(2):
                job.run("uniform", "fill") if on_gpu else job.upload(waits=True)

    def _layers(self, shape, suffix="", line=None):
        job = self.job
        for _ in range(self.layers):
            for place, name in enumerate(self.layer):
                own = line and (100 + place // 3 if self.has_own_lines else line)
                job.run(f"{name}{suffix} {shape}" if "gemm" in name else name + suffix, line=own)
            if self.has_experts:
                job.run("route" + suffix)
                job.read()
                for _ in range(job.random.randint(2, 6)):
                    job.run("gather" + suffix, "gemm_expert" + suffix)

    def forward(self, line, shape=0):
        self.job.run(*self.head, line=line)
        self._layers(shape, line=line)
        self.job.run(*self.tail, line=line)

    def backward(self, shape=0):
        self.job.run("fill")
        self.job.thread = 2
        self.job.run("loss_backward")
        self._layers(shape, "_backward")
        self.job.thread = 1


def _autotune(job, kernels):
    for number in range(kernels):
        job.load()
        for _ in range(5):
            job.call(Role.FILL)
            job.run(f"gemm_candidate{number}", "compare")
            job.read()


def training(job):
    pick, model = job.random, Model(job)
    model.initialise()
    uploads, reads, shapes = job.maybe("uploads", 0.7), job.maybe("reads", 0.5), job.maybe("shapes", 0.2)
    micro_batches = pick.choice([2, 4, 8]) if job.maybe("micro-batches", 0.2) else 1
    logs, saves, evaluates = (pick.choice([5, 10, 20]) * job.maybe(f) for f in ("logs", "saves", "evaluates"))
    batches, tunes, waits = pick.choice([1, 3, 8]), job.maybe("autotunes"), job.maybe("waits now and then")
    prefetches = not uploads and job.maybe("a thread prefetches", 0.5)
    for step in range(1, pick.choice([8, 25, 60, 100])):
        job.step()
        job.prefetches += prefetches
        for _ in range(micro_batches):
            shape = pick.randrange(6) * shapes
            job.line = 10
            if uploads:
                job.upload(waits=reads)
            model.forward(11, shape)
            if tunes and step == 1:
                _autotune(job, 3)
            job.run("loss", line=12)
            model.backward(shape)
        job.run(*["fill"] * 2 * model.layers * (step == 1), "adam_steps", "adam", "adam", line=14)
        job.line = 15
        if reads or (waits and pick.random() < 0.1):
            job.read()
        if logs and step % logs == 0:
            job.run("mean", line=16)
            job.read()
        job.line = 17
        for _ in range(2 * model.layers * bool(saves and step % saves == 0)):
            job.read()
        for _ in range(batches * bool(evaluates and step % evaluates == 0)):
            job.step()
            job.line = 20
            job.upload()
            model.forward(21)
            job.run("argmax", "equal", line=22)
            job.read()
    job.line = 30
    job.wait()


def decoding(job):
    pick, model = job.random, Model(job)
    model.initialise()
    as_graph, varies, grows = job.maybe("graph"), job.maybe("lengths vary", 0.5), job.maybe("shapes")
    items = pick.choice([1, 1, 16])
    if as_graph:
        model.forward(5)
    tokens = pick.choice([8, 24, 50])
    for _ in range(pick.choice([1, 2, 5, 12])):
        job.step()
        job.line = 10
        job.upload(waits=True)
        job.run("arange", "cumsum", "fill")
        for token in range(pick.randint(tokens // 2, 2 * tokens) if varies else tokens):
            if token:
                job.step()
            job.line = 11
            if token and as_graph:
                job.graph("decode", model.head + model.layers * model.layer + model.tail)
            else:
                model.forward(11, 1 + token // 16 * grows if token else 0)
            job.run("argmax", "append", line=12)
            for _ in range(items):
                job.read()


def inference(job):
    pick, model = job.random, Model(job)
    model.initialise()
    uploads, reads, shapes = job.maybe("uploads", 0.6), job.maybe("reads", 0.6), job.maybe("shapes")
    recurs = not model.has_experts and job.maybe("sequences vary", 0.2)
    for _ in range(pick.choice([3, 5, 20, 100])):
        job.step()
        job.line = 10
        if uploads:
            job.upload()
        model.layers = pick.randint(10, 60) if recurs else model.layers
        model.forward(11, pick.randrange(8) * shapes)
        job.line = 12
        if reads:
            job.read()
    job.wait()


def solver(job):
    pick = job.random
    job.has_lines = False
    for _ in range(pick.randint(1, 4)):
        job.allocate()
        job.call(Role.FILL) if pick.random() < 0.5 else job.upload(waits=True)
    job.run("initialise")
    body = pick.sample(["stencil", "halo", "dot", "axpy", "gemm_sparse"], pick.randint(1, 4))
    clears, checks = job.maybe("clears"), pick.choice([0, 1, 1, 50])
    job.features.append(f"{len(body) + clears} calls, checks every {checks}")
    for step in range(1, pick.choice([200, 1000])):
        job.step()
        if clears:
            job.call(Role.FILL)
        job.run(*body)
        if checks and step % checks == 0:
            job.read()
    job.read()


def compiled(job):
    """As JAX runs: it tunes kernels, and then launches one graph in each step."""
    pick = job.random
    _autotune(job, pick.choice([0, 5, 30]))
    uploads, logs, evaluates = job.maybe("uploads", 0.5), job.maybe("logs"), job.maybe("evaluates")
    for step in range(1, pick.choice([6, 40, 200])):
        job.step()
        job.line = 10
        if uploads:
            job.upload()
        job.graph("update", ["fusion"] * 40)
        if logs and step % 10 == 0:
            job.read()
        for _ in range(4 * (evaluates and step % 20 == 0)):
            job.step()
            job.line = 20
            job.graph("evaluate", ["fusion"] * 15)
            job.read()


FAMILIES = training, decoding, inference, solver, compiled


def made_up(family, seed):
    job = Job(seed)
    family(job)
    return job
