// Asynchronous copies between global and shared memory. Each block has its own part of the buffer.
#pragma once
#include "frame.cuh"

constexpr int STAGE_BYTES = 32 << 10, STAGES = 4, ROW_BYTES = 128;
// The buffer is a tensor with rows of this many bytes. A block's part of it is one tile high.
constexpr int PITCH = 32 << 10;

__device__ inline void load_bulk(unsigned to, const char *from, int bytes, unsigned barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

__device__ inline void load_tile(unsigned to, const TensorMap &map, int x, int y, unsigned barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(x), "r"(y), "r"(barrier)
        : "memory");
}

// One thread loads `size` bytes a round, with `stages` loads in flight. It goes round `count` places, a power of 2.
// `rounds` must be an even multiple of `stages`.
template <int stages, typename Load>
__device__ void pipeline(unsigned *times, int rounds, int size, int count, Load load) {
    const unsigned first = shared_address(tiles), barriers = first + STAGES * STAGE_BYTES;
    UNROLLED(stages) initialise(barriers + each * 8, 1);
    const auto begin = [&](int stage, int place) {
        if (elect()) {
            expect(barriers + stage * 8, size);
            load(first + stage * STAGE_BYTES, place & count - 1, barriers + stage * 8);
        }
    };
    PASSES {
        Timer timer;
        UNROLLED(stages) begin(each, each);
        REPEAT(rounds / stages - 1) UNROLLED(stages) {
            wait(barriers + each * 8, round % 2);
            begin(each, (round + 1) * stages + each);
        }
        UNROLLED(stages) wait(barriers + each * 8, 1);
        timer.stop();
        timer.store(times);
    }
}

#define LOADS(stages) \
    KERNEL bulk_load_##stages(ARGUMENTS) { \
        const char *own = buffer + (size_t)blockIdx.x * count * size; \
        pipeline<stages>(times, rounds, size, count, [&](unsigned to, int place, unsigned barrier) { \
            load_bulk(to, own + place * size, size, barrier); \
        }); \
    } \
    KERNEL tile_load_##stages(ARGUMENTS) { \
        const int y = blockIdx.x * (size / ROW_BYTES); \
        pipeline<stages>(times, rounds, size, count, [&](unsigned to, int place, unsigned barrier) { \
            load_tile(to, map, place * ROW_BYTES / 2, y, barrier); \
        }); \
    }

LOADS(1) LOADS(4)

// The blocks form a square, as those of a matrix product do. They load their row's tile and their column's in turn.
KERNEL tile_load_common(ARGUMENTS) {
    constexpr int SIDE = 12;
    const int height = size / ROW_BYTES, row = blockIdx.x / SIDE * height, column = (SIDE + blockIdx.x % SIDE) * height;
    pipeline<STAGES>(times, rounds, size, count, [&](unsigned to, int place, unsigned barrier) {
        load_tile(to, map, place / 2 * ROW_BYTES / 2, place % 2 ? column : row, barrier);
    });
}

// One thread stores a tile of `size` bytes a round, and waits until it has been read, or written.
#define TILE_STORE(name, until) \
    KERNEL name(ARGUMENTS) { \
        const int y = blockIdx.x * (size / ROW_BYTES); \
        TIMED(if (elect()) REPEAT(rounds) { \
            asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" \
                         "cp.async.bulk.commit_group; cp.async.bulk.wait_group" until " 0;" ::"l"(&map), \
                         "r"((round & count - 1) * ROW_BYTES / 2), "r"(y), "r"(shared_address(tiles)) \
                         : "memory"); \
        } __syncwarp()); \
        asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); \
    }

TILE_STORE(tile_store_read, ".read")
TILE_STORE(tile_store_written, "")

// Each thread copies 16 bytes so many times a round, and waits until at most `pending` rounds are unfinished.
// Copies in flight have places of their own, or they would seem faster than memory is.
#define COPY(name, cache, copies, pending) \
    KERNEL name(ARGUMENTS) { \
        const int stride = blockDim.x * 16; \
        const char *own = buffer + (size_t)blockIdx.x * count * copies * stride + threadIdx.x * 16; \
        const unsigned to = shared_address(tiles) + threadIdx.x * 16; \
        TIMED(REPEAT(rounds) { \
            const char *from = own + (round & count - 1) * copies * stride; \
            const unsigned stage = to + (round & pending) * STAGE_BYTES; \
            UNROLLED(copies) \
            asm volatile("cp.async." cache ".shared.global [%0], [%1], 16;" ::"r"(stage + each * stride), \
                         "l"(from + each * stride) \
                         : "memory"); \
            asm volatile("cp.async.commit_group; cp.async.wait_group " #pending ";" ::: "memory"); \
        } asm volatile("cp.async.wait_group 0;" ::: "memory")); \
    }

COPY(copy_l1_1, "ca", 1, 0)
COPY(copy_l1_8, "ca", 8, 3)
COPY(copy_l2_1, "cg", 1, 0)
COPY(copy_l2_8, "cg", 8, 3)

// Each thread stores 16 bytes, 8 times a round.
KERNEL store_8(ARGUMENTS) {
    uint4 *own = reinterpret_cast<uint4 *>(buffer) + (size_t)blockIdx.x * count * 8 * blockDim.x + threadIdx.x;
    const unsigned word = threadIdx.x * 0x9e3779b9;
    TIMED(REPEAT(rounds) UNROLLED(8) __stcg(own + ((round & count - 1) * 8 + each) * blockDim.x, make_uint4(word, ~word, word * 3, word * 5)));
}
