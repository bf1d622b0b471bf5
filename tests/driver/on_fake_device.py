"""Tests of a device's limits and failures. test_programs.py runs them with the fake driver preloaded.

Some fault the GPU on purpose, so they must never meet a real one.
"""

import ctypes
import gc
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from pushtrace import PushtraceError
from pushtrace.driver import Device
from pushtrace.driver.address_space import MemoryKind, Span
from pushtrace.driver.context import Foreign
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.pages import round_up
from pushtrace.driver.raw_channel import SLOTS
from pushtrace.driver.rules import Validator
from pushtrace.hw.qmd import Qmd
from tests.driver.scenarios import KERNELS, SCALE, folded
from tests.fake.log import read_log
from tests.model.built import only, operations

assert hasattr(ctypes.CDLL(None), "fake_config"), "the fake driver is not preloaded"

LOG = Path(os.environ["FAKE_LOG"])


@pytest.fixture(autouse=True)
def log():
    """Reads what reached the GPU during the test. Violations that the test has not read fail it."""
    LOG.write_text("")
    seen = []

    def read():
        seen.append(read_log(LOG))
        return seen[-1]

    yield read
    assert read_log(LOG).violations == (seen[-1].violations if seen else [])


@pytest.fixture
def gpu():
    with Device() as device:
        yield device


@pytest.fixture
def fold(gpu):
    return gpu.load(KERNELS / "plain.cubin").kernel("fold")


def raises(words):
    return pytest.raises(PushtraceError, match=words)


def holdings():
    maps = Path("/proc/self/maps").read_text().splitlines()
    return sorted(Path("/proc/self/fd").iterdir()), [
        line for line in maps if "fake-gpu" in line or int(line.split("-")[0], 16) >> 36 in range(1, 16)
    ]


def use_everything(gpu):
    module, cell = gpu.load(KERNELS / "linked.cubin"), gpu.allocate(np.uint32([0, 0, 0, 0]))
    batch = gpu.compute.batch().launch(module.kernel("weigh"), 1, 1, cell).release(gpu.semaphore())
    batch.submit()
    return cell.read(), batch, cell, module


def test_close_frees_everything_that_the_program_still_holds():
    with Device() as gpu:
        use_everything(gpu)  # Opens what Python and the fake open once.
    gc.collect()
    before = holdings()
    with Device() as gpu:
        held = use_everything(gpu)
        assert holdings() != before
    assert held
    assert holdings() == before


def test_a_failed_open_leaves_nothing():
    before = holdings()
    with raises("no GPU 2 that this process may open"):
        Device(2)
    assert holdings() == before


def test_nothing_works_after_close():
    with Device() as gpu:
        _, batch, cell, module = use_everything(gpu)
        semaphore = gpu.semaphore()
    gpu.close()
    uses = [batch.submit, cell.read, gpu.wait, gpu.semaphore, gpu.compute.batch, lambda: semaphore.value]
    for use in [*uses, lambda: gpu.allocate(1), gpu.upload.batch, lambda: module.kernel("weigh")]:
        with raises("has been closed"):
            use()


def test_a_forked_child_cannot_use_or_free_the_device(gpu, fold):
    cell = gpu.allocate(np.uint32([0]))
    batch = gpu.compute.batch().launch(fold, 1, 1, cell, 1, 0)
    batch.submit()
    if not (child := os.fork()):
        try:
            gpu.close()
            batch.submit()
        except PushtraceError as error:
            os._exit("forked from" not in str(error))
        os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    batch.submit()
    assert cell.read(np.uint32)[0] == folded([(1, 1)] * 2)


@pytest.mark.parametrize(
    ("visible", "index", "name"),
    [
        (None, 1, "#1"),
        ("1", 0, "#1"),
        ("1,0", 1, "#0"),
        ("GPU-02020202", 0, "#1"),
        ("1", 1, None),
        ("", 0, None),
    ],
)
def test_cuda_visible_devices_chooses(monkeypatch, visible, index, name):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if name is None:
        with raises(f"no GPU {index} .* CUDA_VISIBLE_DEVICES is '{visible}'"):
            Device(index)
    else:
        with Device(index) as gpu:
            assert gpu.name.endswith(name)


def test_a_wait_has_a_time_limit_and_can_be_tried_again(gpu):
    gate = gpu.semaphore()
    number = gpu.upload.batch().acquire(gate).submit()
    with raises(f"upload channel did not end submission {number} in 0.01 s, and its error notifier is clear"):
        gpu.upload.wait(number, timeout=0.01)
    with raises("in nan s"):
        gpu.upload.wait(number, timeout=float("nan"))
    gpu.upload.wait(number - 1, timeout=0)
    gate.value = 1
    gpu.upload.wait(number)
    with raises("has had no submission"):
        gpu.upload.wait(number + 1)


def test_a_full_ring_holds_up_the_cpu_and_loses_nothing(gpu, fold):
    gate, cell = gpu.semaphore(), gpu.allocate(np.uint32([0]))
    batch = gpu.compute.batch().launch(fold, 1, 1, cell, 1, 0)
    gpu.compute.wait(batch.submit())
    gpu.compute.batch().acquire(gate).submit()
    for _ in range(SLOTS - 2):
        batch.submit()
    gpu.timeout = 0.01
    with raises("did not end submission"):
        batch.submit()
    gpu.timeout = 10
    threading.Timer(0.02, setattr, (gate, "value", 1)).start()
    batch.submit()
    assert gate.value == 1
    assert cell.read(np.uint32)[0] == folded([(1, 1)] * SLOTS)


def test_the_count_of_submissions_may_pass_32_bits(gpu):
    gate, ring = gpu.semaphore(), gpu._state.upload
    gpu.wait()
    ring.submitted = ring._completed = ring._counter[0] = ring.submitted + 2**32 - SLOTS
    empty = gpu.upload.batch()
    for _ in range(SLOTS - 4):
        last = empty.submit()
    held = gpu.upload.batch().acquire(gate).submit()
    beyond = [empty.submit() for _ in range(8)][-1]
    gpu.upload.wait(last)
    assert held < 2**32 < beyond
    with raises(f"submission {held} "):
        gpu.upload.wait(beyond, timeout=0.01)
    gate.value = 1
    gpu.upload.wait(beyond)


def test_a_fault_is_reported_and_close_still_frees(log):
    before, gpu = holdings(), Device()
    gpu.compute.batch().launch(gpu.load(KERNELS / "plain.cubin").kernel("fold"), 1, 1, 0x1000, 0, 0).submit()
    for step in (gpu.compute.wait, gpu.close):
        with raises(r"compute channel was stopped by FIFO_ERROR_MMU_ERR_FLT \(Xid 31\)"):
            step()
    assert holdings() == before
    assert log().violations == ["GPU 0 faulted on 4 bytes at 0x1000"]


def test_an_exception_does_not_wait_for_a_stuck_channel(log):
    with pytest.raises(KeyError), Device(timeout=1000) as gpu:  # noqa: PT012
        gpu.upload.batch().acquire(gpu.semaphore()).submit()
        raise KeyError
    assert ["torn down with work pending" in each for each in log().violations] == [True]


def test_a_batch_that_breaks_a_rule_is_never_sent(gpu, fold, log):
    buffer = gpu.allocate(np.uint32([0]))
    gpu.wait()
    sent = len(log().entries)
    batch = gpu.compute.batch().launch(fold, 1, 1, buffer, 0, 0)
    batch._commands.append(gpu._state.encode.inline_write(buffer.address + (2 << 20) - 4, bytes(8)))
    with raises(r"not sent, because an inline write .* runs off the end of its mapping.*\(rule `address`\)"):
        batch.submit()
    gpu.wait()
    assert len(log().entries) == sent


def test_a_batch_is_refused_once_its_buffer_is_freed(gpu):
    kept, freed = gpu.allocate(8), gpu.allocate(8)
    batches = [gpu.upload.batch().fill(buffer[:4], 1) for buffer in (kept, freed)]
    for batch in batches:
        batch.submit()
    freed.free()
    batches[0].submit()
    with raises("uses a buffer that has been freed"):
        batches[1].submit()
    with raises("has been freed"):
        freed[:4].read()


def test_dropped_batches_give_their_memory_back_but_not_while_they_wait(gpu, fold, log):
    gate, cell = gpu.semaphore(), gpu.allocate(np.uint32([0]))
    gpu.compute.batch().acquire(gate).submit()
    for value in range(50):
        gpu.compute.batch().launch(fold, 1, 1, cell, value, 0).submit()
    gc.collect()
    gate.value = 1
    assert cell.read(np.uint32)[0] == folded((value, 1) for value in range(50))
    for _ in range(2 * SLOTS):
        gpu.upload.batch().fill(cell, 0).submit()
    gpu.wait()
    assert len({entry.address for entry in log().entries[-4 * SLOTS :: 2]}) <= SLOTS + 1


def test_a_larger_stack_replaces_the_local_memory(gpu, log):
    module, values = gpu.load(KERNELS / "plain.cubin"), gpu.allocate(4)
    for name in ("small_stack", "large_stack", "small_stack"):
        gpu.compute.batch().launch(module.kernel(name), 1, 1, values).submit()
    gpu.wait()
    launches = only("launch", operations(*(entry.data for entry in log().entries)))
    assert [launch.qmd.number("SHADER_LOCAL_MEMORY_HIGH_SIZE") for launch in launches] == [
        0x640,
        0xA40,
        0x640,
    ]
    assert [each.size >> 20 for each in gpu._state.space.allocations if each.size > 100 << 20] == [678]


def test_variables_start_as_the_source_says(gpu):
    module = gpu.load((KERNELS / "linked.cubin").read_bytes())
    assert module.variable("weights").read(np.int32).tolist() == [2, 3, 5, 7]
    assert module.variable("visits").read(np.int32).tolist() == [0]
    assert module.variable("last_offset").read(np.uint64)[0] == module.variable("offsets")[12:].address


def test_arrays_go_in_by_their_values_whatever_their_strides(gpu):
    array = np.arange(24, dtype=np.float16).reshape(4, 6).T[::2]
    assert gpu.allocate(array).read(np.float16).tolist() == array.flatten().tolist()


def in_clusters(gpu, name, grid, cluster):
    kernel = gpu.load(KERNELS / "overlapping.cubin").kernel(name)
    return gpu.compute.batch().launch(kernel, grid, 32, gpu.allocate(4), cluster=cluster)


def test_a_kernel_runs_in_the_clusters_that_it_was_compiled_for(gpu, log):
    gpu.compute.wait(in_clusters(gpu, "in_pairs", (6, 2), None).submit())
    (launch,) = only("launch", operations(*(entry.data for entry in log().entries)))
    assert (launch.qmd.grid, launch.qmd.cluster) == ((6, 2, 1), (2, 1, 1))


def test_a_fault_inside_a_chain_is_reported(log):
    gpu = Device()
    fold, cell = gpu.load(KERNELS / "plain.cubin").kernel("fold"), gpu.allocate(4)
    gpu.compute.batch().launch(fold, 1, 1, 0x1000, 0, 0).launch(fold, 1, 1, cell, 0, 0).submit()
    with raises("Xid 31"):
        gpu.close()
    assert log().violations == ["GPU 0 faulted on 4 bytes at 0x1000"]


MISTAKES = {
    "at least one": lambda gpu, small: gpu.allocate(0),
    'ask for "video" or "host"': lambda gpu, small: gpu.allocate(1, "managed"),
    "addresses are free below": lambda gpu, small: gpu.allocate(1 << 50),
    "list has no fixed bytes": lambda gpu, small: gpu.allocate([1, 2]),
    "not all in": lambda gpu, small: small[:65],
    "65 bytes do not fit": lambda gpu, small: small.write(bytes(65)),
    "not a whole number of float64": lambda gpu, small: small[:7].read(np.float64),
    "video memory has no view": lambda gpu, small: small.view(),
    "a part of a buffer": lambda gpu, small: small[:].free(),
    "64 bytes do not fit": lambda gpu, small: gpu.upload.batch().copy(small[:8], gpu.allocate(64)),
    "overlap": lambda gpu, small: gpu.upload.batch().copy(small[4:], small[:8]),
    "cannot fill with 256": lambda gpu, small: gpu.upload.batch().fill(small, 256),
    "not aligned for int32": lambda gpu, small: gpu.upload.batch().fill(small[1:5], np.int32(1)),
    "upload channel cannot take an inline write": lambda gpu, small: gpu.upload.batch().write(small, b"1"),
    "takes 65,536 bytes": lambda gpu, small: gpu.compute.batch().write(small, bytes(65537)),
    "cannot hold -1": lambda gpu, small: gpu.upload.batch().release(gpu.semaphore(), -1),
    "takes no more commands": lambda gpu, small: (
        (batch := gpu.upload.batch()).submit() and batch.fill(small, 0)
    ),
    "cannot read 'missing.cubin'": lambda gpu, small: gpu.load("missing.cubin"),
    f"no kernel scale: it has {SCALE}, echo": lambda gpu, small: gpu.load(KERNELS / "plain.cubin").kernel(
        "scale"
    ),
    "no variable x: it has none": lambda gpu, small: gpu.load(KERNELS / "plain.cubin").variable("x"),
    "multiple of its cluster": lambda gpu, small: in_clusters(gpu, "any_cluster", 3, 2),
    "use at most 8 blocks": lambda gpu, small: in_clusters(gpu, "any_cluster", (4, 4), (4, 4)),
    "use at most 2 blocks": lambda gpu, small: in_clusters(gpu, "at_most_pairs", (2, 2), (2, 2)),
    "cannot have a cluster of 0": lambda gpu, small: in_clusters(gpu, "any_cluster", 2, 0),
    r"compiled for a cluster of \(2, 1, 1\)": lambda gpu, small: in_clusters(gpu, "in_pairs", 4, 4),
    "compiled to run in clusters": lambda gpu, small: in_clusters(gpu, "needs_cluster", 2, None),
    "NV_ERR_NO_MEMORY": lambda gpu, small: gpu.allocate(gpu._state.gpu.free_memory() + 1),
    "prints calls vprintf": lambda gpu, small: gpu.load(KERNELS / "refused.cubin").kernel("prints"),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_gets_one_line_with_its_cure(gpu, words):
    with raises(words) as caught:
        MISTAKES[words](gpu, gpu.allocate(64))
    assert "\n" not in str(caught.value)
    assert ": " in str(caught.value)


def test_nothing_is_a_valid_size_for_every_command(gpu):
    buffer = gpu.allocate(np.uint8([1, 2]))
    buffer.write(np.uint8([]))
    gpu.compute.batch().write(buffer, b"").fill(buffer[:0], 0).copy(buffer, buffer[2:]).submit()
    assert (buffer[1:1].read().tolist(), buffer.read().tolist()) == ([], [1, 2])


def test_another_devices_buffer_is_refused(gpu):
    with Device(1) as other, raises("another device's"):
        gpu.upload.batch().fill(other.allocate(4), 0)


def test_a_semaphore_is_not_taken_for_a_buffer(gpu):
    with raises("or no buffer"):
        gpu.compute.batch().write(gpu.semaphore(), b"1")


@pytest.fixture
def state():
    """A device below the public classes: an address space and raw channels."""
    opened = DeviceState(0, timeout=10)
    yield opened
    opened.close(wait=True)


LIBCUDAS_ADDRESS = 0x2_0020_0000


def test_memory_at_fixed_addresses_is_reached_by_raw_commands(state):
    in_use_by_the_cpu = np.full(4 << 20, 7, np.uint8)
    address = -(-in_use_by_the_cpu.ctypes.data // (2 << 20)) * (2 << 20)
    video = state.space.allocate(8, MemoryKind.VIDEO, address=address)
    host = state.space.allocate(8, MemoryKind.HOST, address=LIBCUDAS_ADDRESS)
    state.write_video_memory(Span(video, 0, 8), memoryview(b"replayed"))
    copy = state.encode.transfer(LIBCUDAS_ADDRESS, address, 8, pipelined=False, flush=False)
    segment = state.download.place(Validator([video, host]).check(copy))
    for _ in range(2):
        host.view()[:8] = bytes(8)
        state.download.wait(state.download.submit(segment, 10), 10)
        assert host.view()[:8] == b"replayed"
    assert (in_use_by_the_cpu == 7).all()


@pytest.mark.parametrize(
    ("address", "words"),
    [
        (0, "use an address from"),
        (LIBCUDAS_ADDRESS - 0x1000, "multiple of 0x200000"),
        (LIBCUDAS_ADDRESS - (2 << 20), "overlaps it"),
        ((1 << 36) - (2 << 20), "the driver's own addresses"),
    ],
)
def test_a_fixed_address_must_be_aligned_and_vacant(state, address, words):
    state.space.allocate(1, MemoryKind.HOST, address=LIBCUDAS_ADDRESS)
    with raises(words):
        state.space.allocate(4 << 20, MemoryKind.VIDEO, address=address)


def test_video_memory_at_a_fixed_address_takes_none_of_the_processs_addresses(state):
    def own_ranges():
        return [line for line in holdings()[1] if "fake-gpu" not in line]

    before, free = own_ranges(), state.gpu.free_memory()
    state.space.allocate(1 << 30, MemoryKind.VIDEO, address=LIBCUDAS_ADDRESS)
    assert (own_ranges(), state.gpu.free_memory()) == (before, free - (1 << 30))


def test_the_driver_keeps_clear_of_foreign_ranges_and_windows(state):
    start = round_up(state.space.reserve(1).address + (8 << 20), 2 << 20)
    halves = [range(start + (4 << 20), start + (8 << 20)), range(start, start + (4 << 20))]
    window = start + (10 << 20)
    other = DeviceState(0, 10, foreign=Foreign(window, window + (1 << 32), (), halves))
    own = [other.space.allocate(4 << 20, MemoryKind.VIDEO) for _ in range(3)]
    assert all(
        each.address + each.size <= start or each.address >= window + (1 << 32) + (16 << 20) for each in own
    )
    assert other.space.allocate(8 << 20, MemoryKind.VIDEO, address=start).address == start
    with raises("the driver's own addresses"):
        other.space.allocate(1, MemoryKind.VIDEO, address=start + (8 << 20))
    other.close(wait=True)


def test_a_launch_is_checked_against_a_qmd_from_an_earlier_segment(state):
    memory, encode = state.space.allocate(1, MemoryKind.VIDEO), state.encode
    sizes = ("GRID_WIDTH", "GRID_HEIGHT", "GRID_DEPTH", *(f"CTA_THREAD_DIMENSION{axis}" for axis in range(3)))
    upper, lower = divmod(memory.address + 0x1000, 1 << 32)
    code = {"PROGRAM_ADDRESS_UPPER": upper, "PROGRAM_ADDRESS_LOWER": lower}
    qmd = Qmd.from_fields("V04_00", {"QMD_TYPE": "GRID_CTA", **dict.fromkeys(sizes, 1), **code})
    launch = encode.run_grid(memory.address)
    with raises("was not written"):
        Validator([memory]).check(launch)

    validator = Validator([memory])
    validator.check(encode.inline_write(memory.address, qmd.encode()))
    assert validator.check(launch) == launch


def test_a_validator_forgets_freed_memory_and_stays_refusing(state):
    kept, freed = (state.space.allocate(1, MemoryKind.VIDEO) for _ in range(2))
    validator = Validator([kept, freed])
    validator.check(state.encode.inline_write(freed.address, b"1234"))
    freed.free()
    for allocation in (freed, kept):
        with raises("rule `address`"):
            validator.check(state.encode.inline_write(allocation.address, b"1234"))


def test_a_packet_that_is_cut_short_is_never_sent(state, log):
    sent = state.compute.submitted
    with raises("rule `packet`"):
        state.compute.send(state.encode.host.send("NOP", 0, 0)[:-4], [], 10)
    assert state.compute.submitted == sent
