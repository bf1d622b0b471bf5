// Steps with each kind of launch and kernel. Most need Hopper.
#pragma once

#include <cooperative_groups.h>

#include <cassert>

#include "driver_calls.cuh"
#include "words.cuh"

static Step three_launches() {
    return [] {
        mix(first, input, input);
        mix(second, first, first);
        mix(output, second, first);
    };
}

// Each block takes its words from the shared memory of the next block in its cluster.
__global__ void exchange(uint32_t *to, const uint32_t *from) {
    __shared__ uint32_t words[THREADS];
    auto cluster = cooperative_groups::this_cluster();
    auto grid = cooperative_groups::this_grid();
    uint32_t i = blockIdx.y * gridDim.x * THREADS + thread_index();
    words[threadIdx.x] = from[i];
    cluster.sync();
    uint32_t *neighbour = cluster.map_shared_rank(words, (cluster.block_rank() + 1) % cluster.num_blocks());
    to[i] = neighbour[threadIdx.x] * 5 + grid.cluster_rank() + grid.num_clusters();
    cluster.sync();
}

template <typename... Parameters, typename... Arguments>
void launch_with(cudaLaunchAttribute attribute, dim3 grid, void (*kernel)(Parameters...),
                 Arguments... arguments) {
    cudaLaunchConfig_t config = {grid, dim3(THREADS), 0, stream, &attribute, 1};
    CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

static Step clusters() {
    return [] {
        cudaLaunchAttribute shape = {cudaLaunchAttributeClusterDimension};
        shape.val.clusterDim = {8, 1, 1};
        launch_with(shape, dim3(BLOCKS), exchange, first, input);
        shape.val.clusterDim = {2, 2, 1};
        launch_with(shape, dim3(BLOCKS / 8, 8), exchange, output, first);
    };
}

__global__ void rounds_with_barriers(uint32_t *to, uint32_t *scratch, const uint32_t *from) {
    auto grid = cooperative_groups::this_grid();
    uint32_t i = thread_index(), word = from[i];
    for (uint32_t round = 0; round < 3; round++) {
        if (blockIdx.x == round) delay();
        scratch[i] = word;
        grid.sync();
        word = word * 3 + scratch[far_from(i)] * 2;
        grid.sync();
    }
    to[i] = word;
}

static Step cooperative() {
    return [] {
        cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
        together.val.cooperative = 1;
        launch_with(together, dim3(BLOCKS), rounds_with_barriers, second, first, input);
        launch_with(together, dim3(BLOCKS), rounds_with_barriers, output, first, second);
    };
}

// The next kernel may start long before this one writes.
__global__ void overlapping(uint32_t *to, const uint32_t *from) {
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
    uint32_t word = from[far_from(thread_index())];
    delay();
    to[thread_index()] = word * 1664525u + 1;
}

static void launch_overlapping() {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    overlapping<<<BLOCKS, THREADS, 0, stream>>>(first, input);
    launch_with(early, dim3(BLOCKS), overlapping, second, first);
    launch_with(early, dim3(BLOCKS), overlapping, first, second);
    launch_with(early, dim3(BLOCKS), overlapping, output, first);
}

static Step dependents_in_stream() { return launch_overlapping; }

static Step dependents_in_graph() {
    cudaGraphExec_t graph = capture_graph(stream, 0, launch_overlapping);
    return [=] { CHECK(cudaGraphLaunch(graph, stream)); };
}

// The words as a square, of which each block loads a tile through a tensor map and stores it transposed.
constexpr uint32_t SIDE = 256, TILE = 16;

__device__ void transpose_tile(uint32_t *to, const CUtensorMap *map) {
    __shared__ alignas(128) uint32_t tile[TILE][TILE];
    __shared__ alignas(8) uint64_t barrier;
    uint32_t tile_address = __cvta_generic_to_shared(tile);
    uint32_t barrier_address = __cvta_generic_to_shared(&barrier);
    uint32_t x = blockIdx.x % (SIDE / TILE) * TILE, y = blockIdx.x / (SIDE / TILE) * TILE;
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier_address) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier_address),
                     "n"(sizeof tile)
                     : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile_address),
                     "l"(map), "r"(x), "r"(y), "r"(barrier_address)
                     : "memory");
    }
    __syncthreads();
    for (uint32_t done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier_address)
                     : "memory");
    uint32_t row = threadIdx.x / TILE, column = threadIdx.x % TILE;
    to[(x + row) * SIDE + y + column] = tile[column][row] * 3 + row;
}

__global__ void map_as_argument(uint32_t *to, const __grid_constant__ CUtensorMap map) {
    transpose_tile(to, &map);
}

__global__ void map_in_memory(uint32_t *to, const CUtensorMap *map) {
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
    transpose_tile(to, map);
}

static CUtensorMap tiles_of(uint32_t *words) {
    CUtensorMap map;
    cuuint64_t sizes[] = {SIDE, SIDE}, row_bytes[] = {SIDE * sizeof(uint32_t)};
    cuuint32_t box[] = {TILE, TILE}, strides[] = {1, 1};
    DRIVER(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, words, sizes, row_bytes, box,
           strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

static Step tensor_maps() {
    CUtensorMap map = tiles_of(second);
    CHECK(cudaMemcpy(third, &map, sizeof map, cudaMemcpyHostToDevice));
    return [] {
        map_as_argument<<<BLOCKS, THREADS, 0, stream>>>(first, tiles_of(input));
        map_as_argument<<<BLOCKS, THREADS, 0, stream>>>(second, tiles_of(first));
        map_in_memory<<<BLOCKS, THREADS, 0, stream>>>(output, reinterpret_cast<CUtensorMap *>(third));
    };
}

constexpr uint32_t SHARED_WORDS = 50 * 1024;

__global__ void look_up_in_shared(uint32_t *to, const uint32_t *from) {
    extern __shared__ uint32_t table[];
    for (uint32_t i = threadIdx.x; i < SHARED_WORDS; i += THREADS) table[i] = from[i];
    __syncthreads();
    to[thread_index()] = table[from[thread_index()] % SHARED_WORDS];
}

static Step shared_memory() {
    constexpr int bytes = SHARED_WORDS * sizeof(uint32_t);
    CHECK(cudaFuncSetAttribute(look_up_in_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    return [] {
        mix(first, input, input);
        look_up_in_shared<<<BLOCKS, THREADS, bytes, stream>>>(second, first);
        mix(output, second, first);
    };
}

// Its frame is twice the stack that libcuda reserves at first, so its first launch moves local memory.
__global__ void look_up_in_local(uint32_t *to, const uint32_t *from) {
    constexpr uint32_t count = 512;
    uint32_t table[count], word = from[thread_index()];
#pragma unroll 1
    for (uint32_t i = 0; i < count; i++) table[i] = word = word * 1664525u + i;
    for (uint32_t i = 0; i < 16; i++) word = word * 5 + table[(word >> 16) % count];
    to[thread_index()] = word;
}

static Step local_memory() {
    return [] {
        mix(first, input, input);
        look_up_in_local<<<BLOCKS, THREADS, 0, stream>>>(output, first);
    };
}

// About 300 KiB of code, which libcuda uploads with the copy engine.
__global__ void long_code(uint32_t *to, const uint32_t *from) {
    uint32_t word = from[thread_index()], salt = thread_index();
#pragma unroll
    for (uint32_t i = 0; i < 6400; i++) word = (word ^ word >> 15) * 1664525u + salt;
    to[thread_index()] = word;
}

static Step large_kernel() {
    return [] {
        mix(first, input, input);
        long_code<<<BLOCKS, THREADS, 0, stream>>>(output, first);
    };
}

struct Table {
    static constexpr uint32_t COUNT = 4000;
    uint32_t words[COUNT];
};

__global__ void look_up_in_argument(uint32_t *to, const uint32_t *from, const __grid_constant__ Table table) {
    to[thread_index()] = table.words[from[thread_index()] % Table::COUNT];
}

static Step large_arguments() {
    return [] {
        Table table;
        fill_on_host(table.words, Table::COUNT);
        look_up_in_argument<<<BLOCKS, THREADS, 0, stream>>>(output, input, table);
    };
}

__global__ void print_a_word(uint32_t *to, const uint32_t *from) {
    if (thread_index() == 0) printf("the first word is %u\n", from[0]);
    to[thread_index()] = from[thread_index()] * 3;
}

static Step device_printf() {
    return [] { print_a_word<<<BLOCKS, THREADS, 0, stream>>>(output, input); };
}

__global__ void assert_in_bounds(uint32_t *to, const uint32_t *from, uint32_t count) {
    uint32_t i = from[thread_index()] % WORDS;
    assert(i < count);
    to[thread_index()] = from[i];
}

static Step passing_assert() {
    return [] { assert_in_bounds<<<BLOCKS, THREADS, 0, stream>>>(output, input, WORDS); };
}
