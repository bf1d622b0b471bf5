"""Launches the compiled kernels through libcuda. This runs in a child process."""

import ctypes
from collections.abc import Iterable, Iterator
from ctypes import c_int, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from pushtrace.cuda.libcuda import Context, pointers_to
from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.studies.core.compiled.cases import CUBIN, EVERY_SM, ROW_BYTES, WARPGROUP, Case
from pushtrace.studies.core.compiled.rows import CompiledCase, Succession, Timing
from pushtrace.studies.results import Remark, Row

SHARED_BYTES = 129 << 10
"""It holds every kernel's tiles and barriers, and leaves no room on the SM for a second block."""
PITCH = 32 << 10
_BYTES_A_BLOCK = 8 << 20
"""No case reaches further into the buffer for each of its blocks."""
_SM_COUNT, _MOST_DYNAMIC_SHARED = 16, 8  # CUdevice_attribute, CUfunction_attribute
_FLOAT16, _SWIZZLE_128, _PROMOTION_128 = 6, 3, 2
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_FIRST, _LAST, _NS, _SM = range(4)
"""The words that each warp stores."""
_WAVES = 8


class Launcher:
    def __init__(self, launches: int) -> None:
        self._gpu = gpu = Context()
        self._launches, self.sms = launches, gpu.query("cuDeviceGetAttribute", _SM_COUNT, 0)
        self._module = gpu.create("cuModuleLoadData", CUBIN.read_bytes())
        self._times, self._buffer = gpu.allocate(1 << 20), gpu.allocate(self.sms * _BYTES_A_BLOCK)
        self._noise = gpu.allocate(_BYTES_A_BLOCK)
        gpu.write(self._noise, np.random.default_rng(0).bytes(_BYTES_A_BLOCK))

    def _fill(self, blocks: int) -> None:
        """Give the blocks random bytes, as real data may move more slowly than zeros."""
        for block in range(blocks):
            own = c_void_p((self._buffer.value or 0) + block * _BYTES_A_BLOCK)
            self._gpu.call("cuMemcpyDtoD_v2", own, self._noise, c_size_t(_BYTES_A_BLOCK))

    def _tensor_map(self, rows: int) -> "ctypes.Array[ctypes.c_char]":
        """Describe the buffer as a matrix of 16-bit floats, with tiles of so many rows."""
        room = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
        encoded = (ctypes.c_char * _MAP_BYTES).from_buffer(room, -ctypes.addressof(room) % _MAP_ALIGNMENT)
        sizes = (c_uint64 * 2)(PITCH // 2, self.sms * _BYTES_A_BLOCK // PITCH)
        tile, steps = (c_uint32 * 2)(ROW_BYTES // 2, rows), (c_uint32 * 2)(1, 1)
        layout = sizes, (c_uint64 * 1)(PITCH), tile, steps, 0, _SWIZZLE_128, _PROMOTION_128, 0
        self._gpu.call("cuTensorMapEncodeTiled", encoded, _FLOAT16, 2, self._buffer, *layout)
        return encoded

    def _run(self, case: Case, blocks: int, rounds: int) -> NDArray[np.uint32]:
        """Return the words that were stored, by launch, block, warp and word."""
        gpu, size = self._gpu, blocks * case.warps * 16
        function = gpu.create("cuModuleGetFunction", self._module, case.kernel.encode())
        gpu.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, SHARED_BYTES)
        numbers = [c_int(each) for each in (rounds, case.size, case.count)]
        tensor_map = self._tensor_map(max(case.size // ROW_BYTES, 1))
        arguments = pointers_to(self._times, self._buffer, *numbers, tensor_map)
        shape = blocks, 1, 1, case.warps * WARP_SIZE, 1, 1, SHARED_BYTES
        stored = []
        for _ in range(self._launches):
            gpu.call("cuMemsetD8_v2", self._times, 0, c_size_t(size))
            gpu.call("cuLaunchKernel", function, *shape, None, arguments, None)
            stored.append(gpu.read(self._times, size))
        return np.frombuffer(b"".join(stored), np.uint32).reshape(self._launches, blocks, case.warps, -1)

    def _timing(self, case: Case, blocks: int, rounds: int) -> Timing | None:
        words = self._run(case, blocks, rounds)
        if not (cycles := words[..., _LAST] - words[..., _FIRST]).all():
            return None
        slowest = np.maximum.reduceat(cycles, range(0, case.warps, WARPGROUP), axis=2)
        by_warpgroup = np.median(slowest, axis=(0, 1)).astype(int).tolist()
        return Timing(rounds, by_warpgroup, int(np.median(words[..., _NS].max(axis=2))))

    def measure(self, case: Case) -> Row:
        blocks = self.sms if case.blocks == EVERY_SM else case.blocks
        self._fill(blocks)
        few, many = (self._timing(case, blocks, rounds) for rounds in case.rounds)
        if few is None or many is None:
            return Remark(case.kernel, "a wait ran out of tries", is_failure=True)
        return CompiledCase(case.kernel, case.warps, case.size, case.count, blocks, few, many)

    def succession(self, warps: int) -> Succession:
        words = self._run(Case("succession", warps), _WAVES * self.sms, rounds=256)[-1]
        gaps = []
        for sm in np.unique(words[:, 0, _SM]):
            own = words[words[:, 0, _SM] == sm]
            # Signed differences survive the clock's wrapping around.
            clocks = (own[..., :_NS] - own[0, 0, _FIRST]).astype(np.int32)
            begins, ends = np.sort(clocks[..., _FIRST].min(axis=1)), np.sort(clocks[..., _LAST].max(axis=1))
            gaps += (begins[1:] - ends[:-1]).tolist()
        if not gaps or min(gaps) < 0:
            raise PushtraceError("the blocks of `succession` did not follow one another")
        return Succession(warps, int(np.median(gaps)))


def run_all(cases: Iterable[Case], launches: int) -> Iterator[Row]:
    launcher = Launcher(launches)
    yield from map(launcher.measure, cases)
    yield from map(launcher.succession, (4, 12))
