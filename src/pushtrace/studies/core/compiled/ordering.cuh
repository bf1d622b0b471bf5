// Barriers, fences, atomics and the other instructions by which warps and blocks work together.
#pragma once
#include "frame.cuh"

// Each round runs this PTX, in which %0 is a word that is carried on, %1 the thread's word of the buffer, and %2
// its 16 bytes of shared memory.
#define ROUNDS_OF(text) \
    unsigned word = size; \
    const char *own = buffer + threadIdx.x * count; \
    const unsigned row = shared_address(tiles) + threadIdx.x * 16; \
    TIMED(REPEAT(rounds) asm volatile(text : "+r"(word) : "l"(own), "r"(row) : "memory")); \
    reinterpret_cast<unsigned *>(buffer)[(1 << 18) + threadIdx.x] = word
#define ROUND(name, text) \
    KERNEL name(ARGUMENTS) { ROUNDS_OF(text); }
#define IN_PAIRS __cluster_dims__(2)
#define EIGHT(text) text text text text text text text text
#define STORE "st.relaxed.cta.global.u32 [%1], %0;"

ROUND(empty_loop, "add.u32 %0, %0, %2; xor.b32 %0, %0, 5;")
ROUND(election, EIGHT("{.reg .pred p; elect.sync _|p, 0xffffffff; @p add.u32 %0, %0, %2;}"))
ROUND(atomic, "atom.global.add.u32 %0, [%1], %0;")
ROUND(load_l2, "{.reg .b64 a; and.b32 %0, %0, 4; cvt.u64.u32 a, %0; add.u64 a, a, %1; ld.relaxed.gpu.global.u32 %0, [a];}")
ROUND(reduction, EIGHT("red.global.add.f32 [%1], 0f00000000;"))
ROUND(fence_block, "fence.acq_rel.cta;")
ROUND(fence_gpu, "fence.acq_rel.gpu;")
ROUND(fence_system, "fence.acq_rel.sys;")
ROUND(fence_block_after_store, STORE "fence.acq_rel.cta;")
ROUND(fence_gpu_after_store, STORE "fence.acq_rel.gpu;")
ROUND(fence_sequential, "fence.sc.gpu;")
ROUND(fence_proxy, "fence.proxy.async.shared::cta;")
ROUND(fence_proxy_after_store, "st.shared.u32 [%2], %0; fence.proxy.async.shared::cta;")
ROUND(matrix_store, EIGHT("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%2], {%0, %0, %0, %0};"))
ROUND(block_barrier, "bar.sync 0;")
ROUND(named_barrier, "bar.sync 1, 128;")
ROUND(counting_barrier, "{.reg .pred p; setp.ne.u32 p, %0, 0; bar.red.popc.u32 %0, 0, p;}")

KERNEL IN_PAIRS cluster_barrier(ARGUMENTS) {
    ROUNDS_OF("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
}

// A warpgroup takes back only registers that it has itself given up.
KERNEL __launch_bounds__(384, 1) register_count(ARGUMENTS) {
    ROUNDS_OF("setmaxnreg.dec.sync.aligned.u32 40; setmaxnreg.inc.sync.aligned.u32 64;");
}

// The phase before the first counts as complete.
KERNEL mbarrier_test(ARGUMENTS) {
    const unsigned barrier = shared_address(tiles);
    initialise(barrier, 1);
    TIMED(REPEAT(rounds) wait(barrier, 1));
}

KERNEL mbarrier_own(ARGUMENTS) {
    const unsigned barrier = shared_address(tiles);
    initialise(barrier, blockDim.x);
    TIMED(REPEAT(rounds) {
        arrive(barrier);
        wait(barrier, round % 2);
    });
}

// Two warps, or two blocks, take turns. `rounds` must be even.
template <typename Signal>
__device__ void take_turns(unsigned *times, int rounds, bool begins, unsigned own, Signal signal) {
    const bool signals = threadIdx.x % 32 == 0;
    TIMED(REPEAT(rounds) {
        if (begins && signals) signal();
        wait(own, round % 2);
        if (!begins && signals) signal();
    });
}

KERNEL mbarrier_turns(ARGUMENTS) {
    const unsigned barriers = shared_address(tiles), warp = warp_number();
    UNROLLED(2) initialise(barriers + each * 8, 1);
    take_turns(times, rounds, warp == 0, barriers + warp * 8, [&] { arrive(barriers + (warp ^ 1) * 8); });
}

KERNEL IN_PAIRS mbarrier_remote(ARGUMENTS) {
    unsigned own = shared_address(tiles), rank = blockIdx.x % 2, other;
    initialise(own, 1);
    asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : "r"(own), "r"(rank ^ 1));
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    take_turns(times, rounds, rank == 0, own, [&] {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(other) : "memory");
    });
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Blocks that fill an SM follow one another on it. Each stores its clocks once, at its end.
KERNEL succession(ARGUMENTS) {
    Timer timer;
    REPEAT(rounds) asm volatile("bar.sync 0;");
    timer.stop();
    timer.store(times);
}
