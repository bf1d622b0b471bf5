// A warpgroup's matrix products (wgmma). The sums are PTX registers, so that one macro serves every width.
#pragma once
#include "copies.cuh"

#define TEN(t) ",d" #t "0,d" #t "1,d" #t "2,d" #t "3,d" #t "4,d" #t "5,d" #t "6,d" #t "7,d" #t "8,d" #t "9"
#define SUMS_8 "d0,d1,d2,d3"
#define SUMS_32 SUMS_8 ",d4,d5,d6,d7,d8,d9,d10,d11,d12,d13,d14,d15"
#define SUMS_64 SUMS_32 ",d16,d17,d18,d19" TEN(2) ",d30,d31"
#define SUMS_128 SUMS_64 ",d32,d33,d34,d35,d36,d37,d38,d39" TEN(4) TEN(5) ",d60,d61,d62,d63"
#define SUMS_256 \
    SUMS_128 ",d64,d65,d66,d67,d68,d69" TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) ",d120,d121,d122,d123,d124,d125,d126,d127"

#define PRODUCT(form, sums, a, adds, rest) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" form " {" sums "}, " a ", %1, " adds rest ";" ::"l"(a_tile), \
                 "l"(b_tile) \
                 : "memory")
#define SHARED "%0"
#define REGISTERS "{a0,a1,a2,a3}"
#define FENCE asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT(groups) asm volatile("wgmma.wait_group.sync.aligned " #groups ";" ::: "memory")

constexpr int TILE_WORDS = 16 << 10;

// Rows of 128 bytes, swizzled, in groups of 8 that are 1,024 bytes apart.
__device__ inline unsigned long long descriptor(const char *tile) {
    return (shared_address(tile) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

// Pairs of 16-bit floats near 1, with scattered signs and fractions. The power that a product draws depends on them.
__device__ inline unsigned scattered(unsigned index) {
    index *= 0x9e3779b9;
    return (index ^ index >> 15) * 0x85ebca6b & 0x87ff87ff | 0x38003800;
}

#define BEGIN_PRODUCTS(form, sums, a, rest) \
    asm volatile(".reg .b32 d<128>, a<4>;"); \
    _Pragma("unroll 1") for (int word = threadIdx.x; word < TILE_WORDS; word += blockDim.x) \
        reinterpret_cast<unsigned *>(tiles)[word] = scattered(word); \
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); \
    __syncthreads(); \
    asm volatile("ld.shared.v4.b32 {a0,a1,a2,a3}, [%0];" ::"r"(shared_address(tiles) + threadIdx.x * 16)); \
    const unsigned long long a_tile = descriptor(tiles), b_tile = descriptor(tiles + (16 << 10)); \
    FENCE; \
    PRODUCT(form, sums, a, "0", rest); \
    COMMIT; \
    WAIT(0)
#define END_PRODUCTS asm volatile("st.global.b32 [%0], d0;" ::"l"(buffer + threadIdx.x * 4) : "memory")
#define GROUP(products, form, sums, a, rest) \
    FENCE; \
    UNROLLED(products) PRODUCT(form, sums, a, "1", rest); \
    COMMIT

// Each round is a group of so many products, and a wait until at most `pending` groups are unfinished.
#define GROUPS(name, products, pending, ...) \
    KERNEL name(ARGUMENTS) { \
        BEGIN_PRODUCTS(__VA_ARGS__); \
        TIMED(REPEAT(rounds) { \
            GROUP(products, __VA_ARGS__); \
            WAIT(pending); \
        } WAIT(0)); \
        END_PRODUCTS; \
    }
#define ONE_AND_EIGHT(name, ...) GROUPS(name##_1, 1, 0, __VA_ARGS__) GROUPS(name##_8, 8, 0, __VA_ARGS__)
#define HALVES(n) #n "k16.f32.f16.f16", SUMS_##n
#define FROM_SHARED SHARED, ", 1, 1, 0, 0"
#define FROM_REGISTERS REGISTERS, ", 1, 1, 0"
#define WIDTH(n) \
    ONE_AND_EIGHT(product_##n##_shared, HALVES(n), FROM_SHARED) \
    ONE_AND_EIGHT(product_##n##_registers, HALVES(n), FROM_REGISTERS)

WIDTH(8) WIDTH(32) WIDTH(64) WIDTH(128) WIDTH(256)
ONE_AND_EIGHT(product_128_transposed, HALVES(128), SHARED, ", 1, 1, 1, 1")
ONE_AND_EIGHT(product_128_bf16, "128k16.f32.bf16.bf16", SUMS_128, FROM_SHARED)
ONE_AND_EIGHT(product_128_f16_sums, "128k16.f16.f16.f16", SUMS_64, FROM_SHARED)
ONE_AND_EIGHT(product_128_tf32, "128k8.f32.tf32.tf32", SUMS_128, SHARED, ", 1, 1")
ONE_AND_EIGHT(product_128_e4m3, "128k32.f32.e4m3.e4m3", SUMS_128, SHARED, ", 1, 1")
ONE_AND_EIGHT(product_128_s8, "128k32.s32.s8.s8", SUMS_128, SHARED, "")
GROUPS(overlapped_128_shared, 4, 1, HALVES(128), FROM_SHARED)
GROUPS(overlapped_256_shared, 4, 1, HALVES(256), FROM_SHARED)

// How long does a warp take to issue a group, without the wait?
#define ISSUE(name, products, ...) \
    KERNEL name(ARGUMENTS) { \
        BEGIN_PRODUCTS(__VA_ARGS__); \
        PASSES { \
            Timer timer; \
            GROUP(products, __VA_ARGS__); \
            timer.stop(); \
            WAIT(0); \
            timer.store(times); \
        } \
        END_PRODUCTS; \
    }
#define ISSUES(products) \
    ISSUE(issue_256_shared_##products, products, HALVES(256), FROM_SHARED) \
    ISSUE(issue_64_shared_##products, products, HALVES(64), FROM_SHARED) \
    ISSUE(issue_128_registers_##products, products, HALVES(128), FROM_REGISTERS)

ISSUES(8) ISSUES(16)

// The first warpgroup runs `size` groups of products. The others run `count` rounds of 64 other instructions.
#define BESIDE(name, instruction, ...) \
    KERNEL name(ARGUMENTS) { \
        BEGIN_PRODUCTS(__VA_ARGS__); \
        const bool multiplies = warp_number() < 4; \
        const unsigned row = shared_address(tiles) + threadIdx.x % 32 * 16; \
        float x[8], y = __uint_as_float(size + threadIdx.x), z = __uint_as_float(count + threadIdx.x); \
        UNROLLED(8) x[each] = threadIdx.x + each; \
        TIMED(if (multiplies) { \
            REPEAT(size * rounds) { \
                GROUP(8, __VA_ARGS__); \
                WAIT(1); \
            } \
            WAIT(0); \
        } else REPEAT(count * rounds) UNROLLED(64) \
            asm volatile(instruction : "+f"(x[each % 8]) : "f"(y), "f"(z), "r"(row))); \
        END_PRODUCTS; \
        UNROLLED(8) reinterpret_cast<volatile float *>(buffer)[threadIdx.x] = x[each]; \
    }
#define BESIDE_SHARED(name, instruction) BESIDE(beside_shared_##name, instruction, HALVES(128), FROM_SHARED)

BESIDE_SHARED(fma, "fma.rn.f32 %0, %0, %1, %2;")
BESIDE_SHARED(add, "add.rn.f32 %0, %0, 0f3fc00000;")
BESIDE_SHARED(exponential, "ex2.approx.ftz.f32 %0, %0;")
BESIDE_SHARED(conversion, "{.reg .b32 t; cvt.rn.f16x2.f32 t, %0, %1; mov.b32 %0, t;}")
// A softmax's work on one score.
BESIDE_SHARED(softmax, "{.reg .f32 t; max.f32 t, %0, %1; fma.rn.f32 t, t, %1, %2; ex2.approx.ftz.f32 t, t; add.rn.f32 %0, %0, t; mul.rn.f32 %0, %0, %2;}")
BESIDE_SHARED(store, "st.volatile.shared.v4.f32 [%3+0xf000], {%1, %1, %1, %1};")
BESIDE(beside_narrow_store, "st.volatile.shared.v4.f32 [%3+0xf000], {%1, %1, %1, %1};", HALVES(64), FROM_SHARED)

// The same, while the others run `count` rounds of copies that bring 64 KiB to shared memory.
#define BESIDE_COPIES(name, copies, ...) \
    KERNEL name(ARGUMENTS) { \
        const unsigned to = shared_address(tiles) + 2 * STAGE_BYTES, barrier = to + 2 * STAGE_BYTES; \
        initialise(barrier, 1); \
        BEGIN_PRODUCTS(__VA_ARGS__); \
        const int warp = warp_number(); \
        TIMED(if (warp < 4) { \
            REPEAT(size * rounds) { \
                GROUP(8, __VA_ARGS__); \
                WAIT(1); \
            } \
            WAIT(0); \
        } else copies(to, buffer, barrier, count * rounds, warp)); \
        END_PRODUCTS; \
    }

// `rounds` must be even.
__device__ inline void by_tma(unsigned to, const char *from, unsigned barrier, int rounds, int warp) {
    if (warp == 4 && elect()) REPEAT(rounds) {
        expect(barrier, 2 * STAGE_BYTES);
        UNROLLED(2) load_bulk(to + each * STAGE_BYTES, from + each * STAGE_BYTES, STAGE_BYTES, barrier);
        wait(barrier, round % 2);
    }
    __syncwarp();
}

__device__ inline void by_threads(unsigned to, const char *from, unsigned, int rounds, int) {
    const int own = threadIdx.x % 128 * 16;
    REPEAT(rounds) UNROLLED(32) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + own + each * 2048),
                     "l"(from + own + each * 2048)
                     : "memory");
        if (each % 8 == 7) asm volatile("cp.async.commit_group; cp.async.wait_group 3;" ::: "memory");
    }
    asm volatile("cp.async.wait_group 0;" ::: "memory");
}

BESIDE_COPIES(beside_shared_tma, by_tma, HALVES(128), FROM_SHARED)
BESIDE_COPIES(beside_narrow_tma, by_tma, HALVES(64), FROM_SHARED)
BESIDE_COPIES(beside_shared_copy, by_threads, HALVES(128), FROM_SHARED)
BESIDE_COPIES(beside_narrow_copy, by_threads, HALVES(64), FROM_SHARED)
