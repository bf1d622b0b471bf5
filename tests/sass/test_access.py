"""What launches of compiled kernels are found to access, against what their source implies."""

import copy
import functools
import random
import struct
from pathlib import Path

import pytest

from benchmarks import toolkit
from pushtrace.sass.access import Access, AccessKind, KernelAccesses, Overlap, overlap, pointers_in
from pushtrace.sass.access.footprints import Unseen
from pushtrace.sass.cubin.control import word_bytes, words_of
from pushtrace.sass.cubin.files import read_kernels

READ, WRITE, ATOMIC, SIGNAL, UNKNOWN = AccessKind
SOURCE = Path(__file__).with_name("access_kernels") / "kernels.cu"
MIB = 1 << 20
HEAP, POOL = range(0x7F00 << 32, 0x7F02 << 32), range(3 << 32, 30 << 32)
A, B, C, D = (HEAP.start + number * 256 * MIB for number in range(4))
on_each_family = pytest.mark.parametrize("gpu", ["sm_75", "sm_90a", "sm_120a"], indirect=True)


def allocation_at(address):
    return next((each for each in (HEAP, POOL) if address in each), None)


class Gpu:
    def __init__(self, arch, cubin):
        self.codes = {kernel.name: kernel.code for kernel in read_kernels(cubin)}
        self.kernels = KernelAccesses()
        self.kernels.prepare(self.codes.values(), arch)

    def launch(self, name, blocks, threads, form, *values):
        arguments = struct.pack(form, *values)
        return self.kernels.of_launch(
            self.codes[name], arguments, (blocks, 1, 1), (threads, 1, 1), allocation_at
        )


@pytest.fixture(scope="module")
def gpu_of(nvdisasm, tmp_path_factory):
    if not (nvcc := toolkit.find_nvcc()):
        pytest.skip("nvcc is not installed")

    @functools.cache
    def compiled(arch):
        cubin = tmp_path_factory.mktemp("access") / "kernels.cubin"
        toolkit.compile_cuda(nvcc, SOURCE, cubin, "-cubin", arch=arch)
        return Gpu(arch, cubin)

    return compiled


@pytest.fixture
def gpu(gpu_of, request):
    return gpu_of(getattr(request, "param", "sm_90a"))


def reaches(found):
    return {(each.pointer, each.kind): span(each) for each in found.accesses}


def span(access):
    return access.reach.start - access.pointer, access.reach.stop - access.pointer


def only(found, kind=WRITE):
    (access,) = (each for each in found.accesses if each.kind is kind)
    return access


def fill(address, size):
    return Access.of_transfer(address, size, 1, 0, WRITE)


@on_each_family
def test_a_reach_ends_where_the_bound_does(gpu):
    found = gpu.launch("add", 3907, 256, "PPPi", A, B, C, 1_000_003)
    whole = (0, 4_000_012)
    assert (reaches(found), found.unseen) == ({(A, WRITE): whole, (B, READ): whole, (C, READ): whole}, None)
    assert [each.argument_offset for each in found.accesses] == [0, 8, 16]
    assert overlap(only(found), fill(A + 4_000_012, 512)) is None
    assert overlap(only(found), fill(A - 8, 16)) == Overlap(range(A, A + 8), True)
    assert overlap(only(found), fill(A + 2_000_000, 4)) == Overlap(range(A + 2_000_000, A + 2_000_004), False)
    assert gpu.launch("add", 1, 256, "PPPi", A, B, C, 0).accesses == []


@on_each_family
def test_an_index_argument_parts_one_buffer(gpu):
    first, second, across = (
        only(gpu.launch("increment_from", 256, 256, "Pi", A, start)) for start in (0, 65536, 65535)
    )
    assert (span(first), span(second)) == ((0, 262144), (262144, 524288))
    assert overlap(first, second) is None
    assert overlap(first, across) == Overlap(range(A + 262140, A + 262144), True)


@on_each_family
def test_interleaved_columns_do_not_meet(gpu):
    left, right, shifted = (
        only(gpu.launch("columns", 2000, 256, "Piii", A + 2 * start, 500, 1000, 500 * 1024))
        for start in (0, 500, 200)
    )
    assert span(left) == (0, 2 * (1023 * 1000 + 500))
    assert overlap(left, right) is None
    assert overlap(left, Access.of_transfer(A + 1000, 1000, 1024, 2000, READ)) is None
    assert overlap(left, shifted).is_certain


def test_no_byte_is_claimed_that_the_kernel_does_not_touch(gpu):
    chance = random.Random(1)
    for _ in range(20):
        width, rows = chance.randint(1, 700), chance.randint(1, 90)
        pitch, blocks = width + chance.choice([0, 1, 7, width]), -(-width * rows // 128)
        access = only(gpu.launch("columns", blocks, 128, "Piii", A, width, pitch, width * rows))
        truth = Access.of_transfer(A, 2 * width, rows, 2 * pitch, WRITE)
        assert access.reach == truth.reach
        gaps = Access.of_transfer(A + 2 * width, 2 * (pitch - width), rows, 2 * pitch, WRITE)
        assert overlap(access, gaps) is None


def test_a_loop_is_followed_until_it_is_too_long(gpu):
    assert span(only(gpu.launch("grid_stride", 64, 256, "Pi", A, 64 * 256 * 20))) == (0, 64 * 256 * 80)
    long = gpu.launch("grid_stride", 2, 32, "Pi", A, 1 << 25)
    start, end = span(only(long))
    assert (start, 0 < end <= 4 << 25, long.unseen) == (0, True, None)
    after = gpu.launch("after_loop", 1, 32, "PPi", A, B, 1 << 20)
    assert (reaches(after)[B, WRITE], after.unseen) == ((0, 0), Unseen.LONG_LOOP)
    assert gpu.launch("after_loop", 1, 32, "PPi", A, 0, 1 << 20).unseen is None
    assert span(only(gpu.launch("endless", 1, 1, "P", A))) == (0, 16)


@on_each_family
def test_a_pointer_counts_only_if_these_arguments_use_it(gpu):
    assert reaches(gpu.launch("scale", 1, 32, "PPfP", D, B, 0.0, A)) == {(A, WRITE): (0, 128)}
    assert reaches(gpu.launch("scale", 1, 32, "PPfP", D, B, 0.5, A)).keys() == {(A, WRITE), (B, READ)}


@pytest.mark.parametrize("step", [4096, 4])
def test_a_table_gives_the_pointers_that_its_blocks_look_up(gpu, step):
    """The second launch is answered from the first, in which the tensors may have overlapped."""
    for base, distance in ((A, step), (B, 8192)):
        tensors, counts = [base + distance * number for number in range(32)], range(1, 33)
        found = gpu.launch("for_each", 20, 512, "32P32i64B", *tensors, *counts, *range(32), *range(32))
        assert reaches(found) == {(tensors[each], WRITE): (0, 4 * counts[each]) for each in range(20)}


@pytest.mark.parametrize("memory", [HEAP, POOL], ids=["high", "low"])
def test_an_answer_is_shared_only_where_it_holds(gpu, memory):
    a, b = memory.start, memory.start + MIB
    gpu = copy.copy(gpu)
    gpu.kernels = KernelAccesses()
    gpu.kernels.prepare(gpu.codes.values(), "sm_90a")
    first, moved = (only(gpu.launch("grid_stride", 4, 32, "Pi", base, 90)) for base in (a, b + 512))
    assert moved.likely is first.likely
    assert moved.reach == range(b + 512, b + 872)
    assert [only(gpu.launch("between", 1, 32, "PP", a, a + size)).reach for size in (1024, 2048)] == [
        range(a, a + 1024),
        range(a, a + 2048),
    ]
    outside = gpu.launch("grid_stride", 4, 32, "Pi", HEAP.stop, 100)
    assert (outside.accesses, outside.unseen) == ([], Unseen.LOADED_POINTERS)


def test_two_numbers_that_look_like_a_pointer_stay_numbers(gpu):
    found = gpu.launch("columns", 1, 32, "Piii", POOL.start + MIB, 2, 5, 6)
    assert 8 in pointers_in(struct.pack("Piii", A, 2, 5, 6))
    assert only(found).likely.tolist() == [[0, 4], [10, 14], [20, 24]]


@pytest.mark.parametrize("gpu", ["sm_75", "sm_90a"], indirect=True)
def test_pointers_and_indexes_are_followed_through_local_memory(gpu):
    for which, changed, pointer, start in ((0, 1, A, 32), (1, 0, B, 64), (1, 1, B, 400)):
        found = gpu.launch("through_stack", 1, 32, "PPiiP", A, B, which, changed, 0)
        assert (reaches(found), found.unseen) == ({(pointer, WRITE): (start, start + 128)}, None)
    overwritten = gpu.launch("through_stack", 1, 32, "PPiiP", A, B, 0, 0, C)
    assert reaches(overwritten) == {(C, READ): (0, 4)}
    assert overwritten.unseen


@on_each_family
def test_what_depends_on_memory_is_unseen(gpu):
    found = gpu.launch("scatter", 1, 32, "PP", A, B)
    assert (reaches(found), found.unseen) == (
        {(A, WRITE): (0, 0), (B, READ): (0, 128)},
        Unseen.LOADED_INDEXES,
    )
    assert overlap(only(found), fill(A, MIB)) is None
    found = gpu.launch("through_memory", 2, 32, "P", A)
    assert (reaches(found), found.unseen) == ({(A, READ): (0, 16)}, Unseen.LOADED_POINTERS)


@on_each_family
def test_a_modules_own_data_is_unseen_only_if_it_is_written(gpu):
    found = gpu.launch("read_table", 1, 32, "P", A)
    assert (reaches(found), found.unseen) == ({(A, WRITE): (0, 128)}, None)
    assert gpu.launch("write_table", 1, 32, "").unseen == Unseen.LOADED_POINTERS


@on_each_family
def test_an_unknown_bound_leaves_a_guess_at_the_first_element(gpu):
    before, _, after = gpu.launch("up_to_loaded_count", 1, 32, "PPP", A, B, C).accesses
    assert overlap(before, fill(A, MIB)) == Overlap(range(A, A + 4), False)
    assert overlap(after, fill(C, MIB)) == Overlap(range(C, C + 128), True)


def test_an_assertion_leaves_no_doubt(gpu):
    found = gpu.launch("checked", 1, 32, "PP", A, B)
    assert (only(found).certain.tolist(), found.unseen) == ([[0, 128]], None)


@on_each_family
def test_flags_and_atomics_are_told_from_data(gpu):
    assert reaches(gpu.launch("await_flag", 2, 32, "PPPP", A, B, C, D)) == {
        (A, SIGNAL): (0, 4),
        (B, ATOMIC): (0, 4),
        (C, WRITE): (0, 1024),
        (D, READ): (0, 1024),
    }


def test_an_asynchronous_copy_of_zeros_reads_nothing(gpu):
    assert reaches(gpu.launch("asynchronous", 1, 64, "Pi", A, 10)) == {(A, READ): (0, 160)}


def tensor_map(address, columns, rows, pitch):
    """Of two dimensions, with elements of four bytes, and tiles of 8 whole rows."""
    sizes = columns - 1, rows - 1, 0, 0, 0
    return struct.pack("<QI4II5I3x2B", address, 0x392, pitch // 16, 0, 0, 0, 0, *sizes, columns - 1, 7)


def test_a_tensor_map_reaches_as_far_as_its_tiles(gpu):
    maps = tensor_map(A, 64, 100, 256), tensor_map(B, 64, 100, 256), tensor_map(C, 64, 100, 1024)
    found = gpu.launch("tiles", 13, 32, "48x128s128s128s", *maps)
    assert (reaches(found), found.unseen) == ({(A, READ): (0, 25600), (C, WRITE): (0, 99 * 1024 + 256)}, None)
    assert overlap(only(found), fill(C + 256, 768)) is None
    assert overlap(only(found), fill(C + 8 * 1024, 4)).is_certain
    assert span(only(gpu.launch("tiles", 2, 32, "48x128s128s128s", *maps), READ)) == (0, 16 * 256)


def test_blocks_that_share_their_reads_do_not_hide_the_gaps(gpu):
    """Two blocks read each row, which is half of its pitch."""
    read = only(gpu.launch("rows_twice", 4096, 64, "PPi", A, B, 128), READ)
    assert span(read) == (0, 2047 * 512 + 256)
    assert overlap(read, Access.of_transfer(B + 256, 256, 2048, 512, WRITE)) is None


def test_a_bulk_copy_has_its_size(gpu):
    found = gpu.launch("bulk", 3, 32, "PPi", A, B, 2048)
    assert reaches(found) == {(A, WRITE): (0, 6144), (B, READ): (0, 6144)}


def test_without_code_or_nvdisasm_pointers_have_unknown_uses(monkeypatch):
    monkeypatch.setenv("PUSHTRACE_NVDISASM", "/nowhere")
    kernels, code = KernelAccesses(), bytes(range(16))
    kernels.prepare([code], "sm_90a")
    arguments = struct.pack("PPP", HEAP.stop, A, 7)
    for given, reason in ((None, Unseen.NO_CODE), (code, Unseen.NO_NVDISASM)):
        found = kernels.of_launch(given, arguments, (1, 1, 1), (1, 1, 1), allocation_at)
        assert (reaches(found), found.unseen) == ({(A, UNKNOWN): (0, 0)}, reason)


def test_any_code_and_arguments_get_an_answer(gpu):
    chance, codes = random.Random(2), []
    every = [word for code in gpu.codes.values() for word in words_of(code)]
    for code in gpu.codes.values():
        words = [chance.choice(every) if chance.random() < 0.2 else word for word in words_of(code)]
        codes.append(b"".join(map(word_bytes, words)))
    kernels = KernelAccesses()
    kernels.prepare(codes, "sm_90a")
    pointers = set()
    for code in codes:
        arguments = struct.pack("64Q", *chance.choices([A, POOL.start, 3, 2**64 - 1], k=64))
        found = kernels.of_launch(code, arguments, (2**31 - 1, 65535, 65535), (33, 1, 2), allocation_at)
        pointers |= {each.pointer for each in found.accesses}
    assert pointers == {A, POOL.start}


def test_overlap_agrees_with_sets_of_bytes():
    chance = random.Random(3)
    for _ in range(300):
        shapes = [[chance.randint(0, limit) for limit in (40, 6, 5, 12)] for _ in range(2)]
        first, second = (
            {at + line * pitch + byte for line in range(max(lines, 1)) for byte in range(width)}
            for at, width, lines, pitch in shapes
        )
        common = first & second
        expected = Overlap(range(min(common), max(common) + 1), True) if common else None
        assert overlap(*(Access.of_transfer(*shape, WRITE) for shape in shapes)) == expected
