"""Programs that use the driver and check their own results: `python scenarios.py NAME...`.

They are in order from the safest to the boldest, and each must hold on real hardware. The fake GPU cannot
run machine code, so it takes only those in `WITHOUT_MACHINE_CODE`.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from pushtrace.driver import Buffer, Device
from pushtrace.driver.address_space import MemoryKind, Span
from pushtrace.driver.chains import Chain, Launch
from pushtrace.driver.context import Foreign
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.pages import OWN_ADDRESSES
from pushtrace.driver.raw_channel import SLOTS
from pushtrace.driver.rules import Validator
from pushtrace.hw.qmd import Qmd

KERNELS = Path(__file__).with_name("kernels")
SCALE = "_Z5scalePffi"
TIME_LIMIT_S = 3
RANDOM = np.random.default_rng(0)


def noise(size):
    return RANDOM.integers(0, 256, size, np.uint8)


def folded(launches, start=0):
    """What `fold` leaves, after launches with these values and counts of threads."""
    for value, threads in launches:
        start = (start * 31 + value + threads) % 2**32
    return start


def allocation(gpu):
    data = noise(10_000)
    host, video = gpu.allocate(data, "host"), gpu.allocate(3 << 20)
    assert_array_equal(host[100:200].view(), data[100:200])
    assert video.size == 3 << 20
    kept = host.view()
    host.free()
    video.free()
    assert_array_equal(kept, data)


def _release_twice(gpu, channel):
    first, second = gpu.semaphore(), gpu.semaphore()
    channel.wait(channel.batch().release(first, 7).release(second, 2**32 - 1).submit())
    assert (first.value, second.value) == (7, 2**32 - 1)
    assert 0 < first.time_ns <= second.time_ns < first.time_ns + TIME_LIMIT_S * 10**9


def copy_semaphores(gpu):
    _release_twice(gpu, gpu.upload)
    _release_twice(gpu, gpu.download)


def copies(gpu):
    for size in (1, 4099, (9 << 20) + 5):
        data = noise(size)
        buffer = gpu.allocate(data)
        assert_array_equal(buffer.read(), data)
        buffer.free()
    data = noise(1 << 16)
    source, middle, target = gpu.allocate(data, "host"), gpu.allocate(data.size), gpu.allocate(data.size)
    batch = gpu.upload.batch().copy(middle, source[:1001]).copy(middle[1001:], source[1001:], pipelined=True)
    batch.copy(target, middle).submit()
    assert_array_equal(target.read(), data)


def fills(gpu):
    buffer, expected = gpu.allocate(4096), np.full(4096, 0xAB, np.uint8)
    batch = gpu.upload.batch().fill(buffer, 0xAB)
    for start, stop, value in ((3, 10, np.uint8(1)), (18, 24, np.int16(-2)), (64, 1024, np.float32(1.5))):
        batch.fill(buffer[start:stop], value)
        expected[start:stop].view(value.dtype)[:] = value
    batch.submit()
    assert_array_equal(buffer.read(), expected)


def compute_semaphores(gpu):
    _release_twice(gpu, gpu.compute)


def inline_writes(gpu):
    for memory in ("video", "host"):
        buffer, expected = gpu.allocate(np.zeros(1 << 17, np.uint8), memory), np.zeros(1 << 17, np.uint8)
        batch = gpu.compute.batch()
        for start, size in ((0, 64 << 10), (70_000, 4), (80_000, 73)):
            expected[start : start + size] = data = noise(size)
            batch.write(buffer[start:], data)
        batch.submit()
        assert_array_equal(buffer.read(), expected)


def across_channels(gpu):
    """They are submitted in the wrong order, and all wait for the CPU."""
    data = noise(1 << 20)
    source, middle = gpu.allocate(data, "host"), gpu.allocate(data.size)
    target = gpu.allocate(np.zeros_like(data), "host")
    go, arrived, patched = gpu.semaphore(), gpu.semaphore(), gpu.semaphore()
    batches = [
        gpu.download.batch().acquire(patched).copy(target, middle),
        gpu.compute.batch().acquire(arrived).write(middle, b"patched!").release(patched),
        gpu.upload.batch().acquire(go).copy(middle, source).release(arrived),
    ]
    for batch in batches:
        batch.submit()
    time.sleep(0.01)
    assert (arrived.value, patched.value, target.view().any()) == (0, 0, False)
    go.value = 1
    gpu.wait()
    assert target.view().tobytes() == b"patched!" + data[8:].tobytes()


def one_kernel(gpu):
    data = np.arange(1000, dtype=np.float32)
    scale, values = gpu.load(KERNELS / "plain.cubin").kernel(SCALE), gpu.allocate(data, "host")
    gpu.compute.wait(gpu.compute.batch().launch(scale, 8, 128, values, 1.5, 600).submit())
    assert_array_equal(values.view(np.float32), np.concatenate([data[:600] * 1.5, data[600:]]))


def pitched(gpu):
    """Rectangles of 100 lines, filled and copied on a copy channel and then on the compute channel."""
    state = gpu._state
    for channel in (state.upload, state.compute):
        source, expected = noise((100, 72)), np.zeros((100, 256), np.uint8)
        buffers = gpu.allocate(source), gpu.allocate(expected)
        start, rows = buffers[1].address, {"lines": 100, "target_pitch": 256}
        commands = (
            state.encode.transfer(
                start, buffers[0].address, 50, pipelined=False, flush=True, source_pitch=72, **rows
            )
            + state.encode.fill(start + 64, 32, b"\x01\x02", **rows)
            + state.encode.fill(start + 129, 7, b"\x03", **rows)
        )
        commands = state.encode.between_engines(commands) if channel.is_compute else commands
        state.run(channel, commands, *(state.buffers[buffer] for buffer in buffers))
        expected[:, :50], expected[:, 64:96], expected[:, 129:136] = source[:, :50], [1, 2] * 16, 3
        assert_array_equal(buffers[1].read().reshape(expected.shape), expected)


def two_kernels(gpu):
    """The shortest chain, three times."""
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(np.uint32([0]), "host")
    batch = gpu.compute.batch().launch(fold, 1, 1, cell, 3, 0).launch(fold, 2, 32, cell, 4, 0)
    for runs in (1, 2, 3):
        gpu.compute.wait(batch.submit())
        assert cell.view(np.uint32)[0] == folded([(3, 1), (4, 64)] * runs)


def chains_between_commands(gpu):
    """Each chain sees the write before it, and has ended before the copy after it."""
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(4)
    out, batch = gpu.allocate(np.zeros(6, np.uint32), "host"), gpu.compute.batch()
    for length in range(1, 6):
        batch.write(cell, np.uint32([length]))
        for value in range(length):
            batch.launch(fold, 1, 1, cell, value, 0)
        batch.copy(out[4 * length :], cell)
    expected = [folded([(value, 1) for value in range(length)], length) for length in range(6)]
    for _ in range(3):
        out.view()[:] = 0
        gpu.compute.wait(batch.submit())
        assert out.view(np.uint32).tolist() == expected


def launches_in(batch):
    """A batch's launches as a chain takes them, and the memory that they use."""
    return batch._launches, batch._allocations


def upload_chain(state, launches, allocations, **options):
    """Return a chain that has been uploaded, and a function that runs it so many times and waits."""
    chain, channel = Chain(launches, state.space, state.encode, **options), state.compute
    validator = Validator([*chain.allocations, *allocations])
    for upload in chain.uploads:
        channel.submit(channel.place(validator.check(upload), chain.lease), TIME_LIMIT_S)
    segment = channel.place(validator.check(chain.start), chain.lease)
    return chain, lambda runs: channel.wait(
        [channel.submit(segment, TIME_LIMIT_S) for _ in range(runs)][-1], TIME_LIMIT_S
    )


def timed_chain(gpu):
    """More kernels than one segment uploads."""
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(np.uint32([0]))
    batch = gpu.compute.batch()
    for value in range(12):
        batch.launch(fold, 1, 1, cell, value, 0)
    launches, allocations = launches_in(batch)
    chain, run = upload_chain(gpu._state, launches * 100, allocations)
    assert len(chain.uploads) == 2
    run(2)
    began = time.monotonic_ns()
    run(1)
    durations = chain.durations_ns()
    assert 0 < durations.sum() < time.monotonic_ns() - began
    assert (len(durations), durations.min() > 0) == (1200, True)
    assert cell.read(np.uint32)[0] == folded([(value, 1) for value in range(12)] * 300)


def clusters_in_a_chain(gpu):
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(np.uint32([0]))
    gpu.compute.batch().launch(fold, (8, 3), 32, cell, 9, 0, cluster=2).submit()
    assert cell.read(np.uint32)[0] == (first := folded([(9, 768)]))
    batch = gpu.compute.batch()
    for value, cluster in enumerate((None, 2, (4, 2), (2, 2, 2), None, 1)):
        batch.launch(fold, (4, 2, 2), 32, cell, value, 0, cluster=cluster)
    batch.submit()
    batch.submit()
    assert cell.read(np.uint32)[0] == folded([(value, 512) for value in range(6)] * 2, first)


def free_memory(gpu):
    """Other processes may allocate meanwhile, so this asks only for a plausible figure."""
    assert 64 << 20 < gpu._state.gpu.free_memory() < 1 << 38


def foreign_context(gpu):
    """A second context, with windows and memory where libcuda might have put them."""
    address, pools = 0x7E79_F000_0000, (0x100, 0, 0xF_FFFF, 0x100, 0x200_0000, 0)
    own = range(OWN_ADDRESSES.start, OWN_ADDRESSES.start + (64 << 30))
    foreign = Foreign(0x7E7B_0000_0000, 0x7E7A_1100_0000, pools, [own])
    with contextlib.closing(Device.__new__(Device)) as other:
        other._state = state = DeviceState(0, TIME_LIMIT_S, foreign=foreign)
        starts = (address, own.stop - (2 << 20), 0x100_0000_0000, 0x100_0200_0000)
        fixed = {start: state.space.allocate(4, MemoryKind.VIDEO, address=start) for start in starts}
        fold = other.load(KERNELS / "plain.cubin").kernel("fold")
        assert not any(each.address in own for each in state.space.allocations - {*fixed.values()})
        for start, memory in fixed.items():
            cell = Buffer(state, Span(memory, 0, 4))
            batch = other.compute.batch().write(cell, np.uint32([7]))
            batch.launch(fold, 1, 1, cell, 1, 0).launch(fold, 1, 1, cell, 2, 0).submit()
            assert (cell.address, cell.read(np.uint32)[0]) == (start, folded([(1, 1), (2, 1)], 7))


def prebuilt_batch(gpu):
    """200 kernels, often enough to go round the ring, with another batch between them."""
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(np.uint32([0]))
    chain, single = gpu.compute.batch(), gpu.compute.batch().launch(fold, (7, 3, 2), (8, 4, 3), cell, 5, 0)
    for value in range(200):
        chain.launch(fold, 1, 32, cell, value, 0)
    for _ in range(3):
        chain.submit()
        for _ in range(SLOTS // 2):
            single.submit()
    one_round = [(value, 32) for value in range(200)] + [(5, 42 * 96)] * (SLOTS // 2)
    assert cell.read(np.uint32)[0] == folded(one_round * 3)


def timestamps(gpu):
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(np.uint32([0]), "host")
    start, end = gpu.semaphore(), gpu.semaphore()
    batch = gpu.compute.batch().release(start)
    for value in range(100):
        batch.launch(fold, 1, 1, cell, value, 0)
    began = time.monotonic_ns()
    gpu.compute.wait(batch.release(end).submit())
    assert cell.view(np.uint32)[0] == folded((value, 1) for value in range(100))
    assert 0 < end.time_ns - start.time_ns < time.monotonic_ns() - began


def arguments(gpu):
    echo, out = gpu.load(KERNELS / "plain.cubin").kernel("echo"), gpu.allocate(64)
    gpu.compute.batch().launch(
        echo, 1, 1, -3, out, 300, 0.1, -70_000, np.float32([1, 2]), 2**40, 2.5
    ).submit()
    assert_array_equal(out.read(np.float64), [-3, 300, 0.1, -70_000, 1, 2, 2**40, 2.5])


def shared_memory(gpu):
    reverse = gpu.load(KERNELS / "plain.cubin").kernel("reverse")
    for count in (1000, 226 << 8):
        data = np.arange(256 + count, dtype=np.int32)
        values = gpu.allocate(data)
        gpu.compute.batch().launch(reverse, 1, 256, values, count, shared_bytes=4 * count).submit()
        assert_array_equal(values.read(np.int32), np.concatenate([data[:256][::-1], data[256:][::-1]]))


def local_memory(gpu):
    """Enough threads to fill every SM. The second kernel needs the pool to grow."""
    module, threads = gpu.load(KERNELS / "plain.cubin"), 1 << 19
    for name, words in (("small_stack", 64), ("large_stack", 512), ("small_stack", 64)):
        picks = RANDOM.integers(0, words, threads, np.int32)
        values = gpu.allocate(picks)
        gpu.compute.batch().launch(module.kernel(name), threads // 256, 256, values).submit()
        assert_array_equal(values.read(np.int32), np.arange(threads) + picks)


def _variables_and_calls(gpu, cubin):
    module, data = gpu.load(KERNELS / cubin), np.arange(64, dtype=np.int32)
    values = gpu.allocate(data)
    weigh = gpu.compute.batch().launch(module.kernel("weigh"), 1, 64, values)
    for weights in ([2, 3, 5, 7], [1, 0, -1, 9]):
        if weights[0] == 1:
            module.variable("weights").write(np.int32(weights))
        weigh.submit()
        data = data * np.tile(weights, 16) + np.tile([100, 200, 300, 400], 16) + 800
        assert_array_equal(values.read(np.int32), data)
    assert module.variable("visits").read(np.int32)[0] == 128
    gpu.compute.batch().launch(module.kernel("dispatch"), 1, 64, values).submit()
    assert_array_equal(values.read(np.int32), data * np.tile([2, -1], 32))


def variables(gpu):
    _variables_and_calls(gpu, "linked.cubin")


def triton(gpu):
    """TRITON_KERNELS may name a folder with the output of another Triton than that of the fixtures."""
    folder = Path(os.environ.get("TRITON_KERNELS", KERNELS))

    def run(name, grid, *given):
        kernel, how = gpu.load(folder / f"{name}.cubin").kernel(name), (folder / f"{name}.json").read_text()
        threads, shared_bytes, scratch = json.loads(how).values()
        gpu.compute.batch().launch(
            kernel, grid, threads, *given, *[None] * scratch, shared_bytes=shared_bytes
        ).submit()

    rows = RANDOM.standard_normal((37, 1000), np.float32)
    out = gpu.allocate(rows.nbytes)
    run("softmax", 37, out, gpu.allocate(rows), 1000)
    assert_allclose(
        out.read(np.float32).reshape(rows.shape), np.exp(rows) / np.exp(rows).sum(1, keepdims=True), 1e-4
    )

    left, right = RANDOM.integers(-4, 5, (2, 64, 64)).astype(np.float16)
    out = gpu.allocate(4 * 64 * 64)
    run("product", 1, out, gpu.allocate(left), gpu.allocate(right))
    assert_array_equal(out.read(np.float32).reshape(64, 64), np.float32(left) @ np.float32(right))


def mixed_batch(gpu):
    """The compute channel's two engines take turns."""
    scale, count = gpu.load(KERNELS / "plain.cubin").kernel(SCALE), 1 << 20
    values, out = gpu.allocate(4 * count), gpu.allocate(4 * count, "host")
    batch = gpu.compute.batch().fill(values, np.float32(3)).write(values, np.float32([1, 2]))
    gpu.compute.wait(batch.launch(scale, count // 256, 256, values, 2.0, count).copy(out, values).submit())
    assert_array_equal(out.view(np.float32), np.concatenate([[2, 4], np.full(count - 2, 6)]))


def distributed_shared_memory(gpu):
    module, grid = gpu.load(KERNELS / "overlapping.cubin"), (12, 4, 2)
    for name, cluster in (("in_pairs", None), ("any_cluster", (4, 2, 1)), ("any_cluster", (2, 1, 2))):
        out, (x, y, z) = gpu.allocate(8 * 96), cluster or (2, 1, 1)
        gpu.compute.batch().launch(module.kernel(name), grid, 32, out, cluster=cluster).submit()
        # Each row has the numbers of one cluster's blocks.
        blocks = np.arange(96).reshape(2 // z, z, 4 // y, y, 12 // x, x).transpose(0, 2, 4, 1, 3, 5)
        blocks = blocks.reshape(-1, x * y * z)
        found = out.read(np.uint32).reshape(96, 2)[blocks]
        assert_array_equal(found[..., 0], np.roll(blocks, -1, axis=1))
        assert_array_equal(found[..., 1], np.indices(blocks.shape)[0])


def as_dependents(launches):
    """The launches with the latches that libcuda gives a stream's programmatic dependents."""
    for index, (qmd, bank) in enumerate(launches):
        latches = {"ARRIVE_AT_LATCH_ID": 56 + index % 8, "WAIT_ON_LATCH_ID": 56 + (index - 1) % 8}
        flags = dict.fromkeys(("ARRIVE_AT_LATCH_VALID", "WAIT_ON_LATCH_VALID", "ENABLE_PROGRAM_PRE_EXIT"), 1)
        yield Launch(Qmd.from_fields("V04_00", Qmd("V04_00", qmd).fields | latches | flags).encode(), bank)


def _run_dependents(gpu, count, **options):
    """Return how many kernels started before the one before them had written its result."""
    fold, cell = gpu.load(KERNELS / "overlapping.cubin").kernel("fold_early"), gpu.allocate(np.uint32([0]))
    seen, batch = gpu.allocate(4 * count), gpu.compute.batch()
    for value in range(count):
        batch.launch(fold, 1, 1, cell, value, 0, seen[4 * value :])
    launches, allocations = launches_in(batch)
    _, run = upload_chain(gpu._state, list(as_dependents(launches)), allocations, **options)
    run(3)
    one_run = [(value, 1) for value in range(count)]
    assert cell.read(np.uint32)[0] == folded(one_run * 3)
    return (seen.read(np.uint32) != [folded(one_run * 2 + one_run[:done]) for done in range(count)]).sum()


def latches(gpu):
    """The second chain uses every latch twice."""
    _run_dependents(gpu, 3)
    _run_dependents(gpu, 120)


def dependents_overlap(gpu):
    assert _run_dependents(gpu, 20, overlap=False) == 0
    assert _run_dependents(gpu, 20) > 0


def separate_compilation(gpu):
    _variables_and_calls(gpu, "separate.cubin")


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(allocation, free_memory, copy_semaphores, copies, fills, compute_semaphores, inline_writes),
        *(
            across_channels,
            one_kernel,
            arguments,
            shared_memory,
            local_memory,
            variables,
            triton,
            mixed_batch,
        ),
        *(separate_compilation, pitched, two_kernels, chains_between_commands, prebuilt_batch, timestamps),
        *(timed_chain, foreign_context, clusters_in_a_chain, distributed_shared_memory),
        *(latches, dependents_overlap),
    )
}
_WITH_MACHINE_CODE = (
    *(arguments, shared_memory, local_memory, variables, triton, separate_compilation),
    *(distributed_shared_memory, dependents_overlap),
)
WITHOUT_MACHINE_CODE = [name for name, scenario in SCENARIOS.items() if scenario not in _WITH_MACHINE_CODE]

if __name__ == "__main__":
    with Device(timeout=TIME_LIMIT_S) as device:
        print(device, flush=True)
        for chosen in sys.argv[1:]:
            SCENARIOS[chosen](device)
            print(chosen, "ok", flush=True)
