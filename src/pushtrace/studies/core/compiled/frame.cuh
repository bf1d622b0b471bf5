// What the compiled experiments share: their arguments, their timer and a wait that cannot hang.
#pragma once

struct alignas(64) TensorMap {
    char bytes[128];
};

// `rounds` is how often the timed code repeats. Each kernel says what `size` and `count` mean.
#define ARGUMENTS \
    unsigned *times, char *buffer, int rounds, int size, int count, const __grid_constant__ TensorMap map
#define KERNEL extern "C" __global__ void
#define REPEAT(times) _Pragma("unroll 1") for (int round = 0; round < (times); round++)
#define UNROLLED(times) _Pragma("unroll") for (int each = 0; each < (times); each++)
// The first pass fills the caches, and the second overwrites its times.
#define PASSES _Pragma("unroll 1") for (int pass = 0; pass < 2; pass++)

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int MOST_TRIES = 1 << 10;

extern __shared__ __align__(1024) char tiles[];

__device__ inline unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// The compiler knows that this is the same in all lanes, and so keeps what follows from it in uniform registers.
__device__ inline int warp_number() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }

__device__ inline unsigned long long cycles() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%clock64;" : "=l"(now)::"memory");
    return now;
}

__device__ inline unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    return now;
}

// Each warp stores its first and last clock, the nanoseconds between them, and its SM.
struct Timer {
    unsigned long long first_ns, first, last;

    __device__ Timer() {
        __syncthreads();
        first_ns = nanoseconds();
        first = cycles();
    }
    __device__ void stop() { last = cycles(); }
    __device__ void store(unsigned *times) const {
        unsigned sm, ns = nanoseconds() - first_ns;
        asm("mov.u32 %0, %%smid;" : "=r"(sm));
        // A clock whose high word is unused may be read through the slower uniform path.
        if ((first & last) >> 63) sm = 0;
        if (threadIdx.x % 32 == 0)
            reinterpret_cast<uint4 *>(times)[(blockIdx.x * blockDim.x + threadIdx.x) / 32] =
                make_uint4(first, last, ns, sm);
    }
};

#define TIMED(...) \
    PASSES { \
        Timer timer; \
        __VA_ARGS__; \
        timer.stop(); \
        timer.store(times); \
    }

__device__ inline bool elect() {
    unsigned is_chosen;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(is_chosen));
    return is_chosen;
}

__device__ inline void initialise(unsigned barrier, int arrivals) {
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void expect(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline bool try_wait(unsigned barrier, int parity) {
    unsigned is_complete;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
                 : "=r"(is_complete)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return is_complete;
}

// A warp whose wait runs out ends, and leaves its times unwritten.
__device__ inline void wait(unsigned barrier, int parity) {
    if (__builtin_expect(try_wait(barrier, parity), 1)) return;
    REPEAT(MOST_TRIES) if (try_wait(barrier, parity)) return;
    asm volatile("exit;");
}
