"""The state that the compute engine needs before it can run a kernel."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from pushtrace.driver import grids
from pushtrace.driver.address_space import AddressSpace, Allocation, MemoryKind
from pushtrace.driver.commands import Commands, halves
from pushtrace.driver.raw_channel import RawChannel
from pushtrace.errors import PushtraceError

_WINDOW_SIZES = (1 << 32, grids.WINDOW_BYTES)
"""The shared window has room for the shared memory of all blocks of a cluster."""
_SPAN_OVERFLOW_BYTES = 0x420000
_REFERENCE_COUNTERS = 64
_WARPS_IN_SM = 64
_QMD_V04_00, _QMD_V00_01 = 0x40, 0x01


class Foreign(NamedTuple):
    """The addresses of a context that libcuda set up, which its kernels and their data depend on."""

    shared_window: int
    local_window: int
    texture_pools: tuple[int, ...]
    """The words of SET_TEX_HEADER_POOL_A to C and SET_TEX_SAMPLER_POOL_A to C, or none."""
    ranges: Sequence[range]
    """The GPU addresses at which the caller will allocate."""

    def taken_addresses(self) -> list[range]:
        """The ranges and both windows."""
        windows = zip((self.shared_window, self.local_window), _WINDOW_SIZES, strict=True)
        return [*self.ranges, *(range(start, start + size) for start, size in windows)]


def setup_commands(encode: Commands, shared_window: int, span_overflow: int, sms: int, tpcs: int) -> bytes:
    """Encode what libcuda sends first on a compute channel, without its macros and texture pools."""
    compute = encode.compute
    return b"".join(
        (
            compute.bind(),
            compute.send("NO_OPERATION", 0),
            compute.send("SET_SHADER_SHARED_MEMORY_WINDOW_A", *halves(shared_window)),
            compute.set("SET_SPA_VERSION", MAJOR=grids.SM_VERSION // 10),
            compute.set("SET_TEXTURE_HEADER_VERSION", MAJOR=1),
            compute.set("SET_QMD_VERSION", CURRENT=_QMD_V04_00, OLDEST_SUPPORTED=_QMD_V00_01),
            *(
                compute.set("SET_CWD_REF_COUNTER", SELECT=counter, VALUE=sms * _WARPS_IN_SM)
                for counter in reversed(range(_REFERENCE_COUNTERS))
            ),
            compute.send("SET_RESERVED_SW_METHOD07", 1),
            compute.send("SET_VALID_SPAN_OVERFLOW_AREA_A", *halves(span_overflow), _SPAN_OVERFLOW_BYTES),
            compute.set("SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_C", MAX_SM_COUNT=tpcs),
            encode.copy.bind(),
        )
    )


def texture_pool_commands(encode: Commands, words: tuple[int, ...]) -> bytes:
    return encode.compute.send("SET_TEX_HEADER_POOL_A", *words[:3]) + encode.compute.send(
        "SET_TEX_SAMPLER_POOL_A", *words[3:]
    )


def local_memory_commands(encode: Commands, address: int, tpc_bytes: int, window: int) -> bytes:
    return (
        encode.compute.send("SET_SHADER_LOCAL_MEMORY_A", *halves(address))
        + encode.compute.send("SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_A", *halves(tpc_bytes))
        + encode.compute.send("SET_SHADER_LOCAL_MEMORY_WINDOW_A", *halves(window))
    )


class ComputeContext:
    """The shared and local memory windows, and the local memory, that every launch uses."""

    def __init__(
        self, space: AddressSpace, encode: Commands, cleanup: contextlib.ExitStack, foreign: Foreign | None
    ) -> None:
        self._gpu, self._space, self._encode = space.gpu, space, encode
        self._texture_pools = foreign.texture_pools if foreign else ()
        if len(self._texture_pools) not in (0, 6):
            raise PushtraceError(f"the texture pools are set by 6 words, not {len(self._texture_pools)}")
        if foreign:
            self.shared_window, self.local_window = foreign.shared_window, foreign.local_window
        else:
            # A generic pointer into either window means shared or local memory, so no buffer may lie there.
            self._windows = [space.reserve(size, size) for size in _WINDOW_SIZES]
            for window in self._windows:
                cleanup.callback(window.release)
            self.shared_window, self.local_window = (window.address for window in self._windows)
        self._local_memory: Allocation | None = None
        self._local_bytes = 0

    def set_up(self, channel: RawChannel, timeout: float) -> None:
        overflow = self._space.allocate(_SPAN_OVERFLOW_BYTES, MemoryKind.VIDEO)
        gpu = self._gpu
        commands = setup_commands(self._encode, self.shared_window, overflow.address, gpu.sms, gpu.tpcs)
        if self._texture_pools:
            commands += texture_pool_commands(self._encode, self._texture_pools)
        channel.send(commands, [], timeout)

    def provide_local_memory(self, channel: RawChannel, thread_bytes: int, timeout: float) -> None:
        """Grow the local memory to `thread_bytes` for every thread that the GPU can hold."""
        if thread_bytes <= self._local_bytes:
            return
        tpc_bytes = thread_bytes * grids.THREADS_IN_SM * self._gpu.sms // self._gpu.tpcs
        larger = self._space.allocate(tpc_bytes * self._gpu.tpcs, MemoryKind.VIDEO)
        commands = local_memory_commands(self._encode, larger.address, tpc_bytes, self.local_window)
        submission = channel.send(commands, [], timeout)
        smaller, self._local_memory, self._local_bytes = self._local_memory, larger, thread_bytes
        if smaller:
            channel.wait(submission, timeout)
            smaller.free()
