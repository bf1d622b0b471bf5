// Every kind of submission from one thread, through static cudart; then a new context, and again.
#include <cooperative_groups.h>

#include <numeric>

#include "workload.cuh"

constexpr uint32_t WORDS = 4096;
constexpr size_t MEMSET_WORDS = 8 << 20;  // 32 MiB, which libcuda fills with a kernel
constexpr int RING_WRAP_LAUNCHES = 1500;  // a ring has 1,024 entries

// Each thread reads what another block wrote, so this is right only if the whole grid synchronises.
__global__ void mirror(uint32_t *words) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    uint32_t opposite = words[grid.size() - 1 - grid.thread_rank()];
    grid.sync();
    words[grid.thread_rank()] = opposite;
}

static bool device_supports(cudaDeviceAttr feature) {
    int supported;
    CHECK(cudaDeviceGetAttribute(&supported, feature, 0));
    return supported;
}

static void launches(Digest &digest, cudaStream_t stream) {
    uint32_t *words = zeroed_device_words(WORDS);
    stir<<<dim3(7, 3, 2), 96, 0, stream>>>(words, WORDS, 1);
    stir<<<5, 64, 1024, stream>>>(words, WORDS, 2);
    CHECK(cudaGetLastError());

    if (device_supports(cudaDevAttrClusterLaunch)) {
        cudaLaunchAttribute cluster = {};
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim.x = 2;
        cluster.val.clusterDim.y = 1;
        cluster.val.clusterDim.z = 1;
        cudaLaunchConfig_t config = {};
        config.gridDim = dim3(8, 3, 1);
        config.blockDim = dim3(128);
        config.stream = stream;
        config.attrs = &cluster;
        config.numAttrs = 1;
        CHECK(cudaLaunchKernelEx(&config, stir, words, WORDS, 3u));
    }
    if (device_supports(cudaDevAttrCooperativeLaunch)) {
        void *arguments[] = {&words};
        CHECK(cudaLaunchCooperativeKernel((void *)mirror, dim3(4), dim3(64), arguments, 0, stream));
    }
    digest.add_from_device(words, WORDS);
}

// The sizes lie on both sides of where libcuda turns from inline data to the copy engine.
static void copies(Digest &digest, cudaStream_t stream) {
    constexpr size_t LARGEST = 1 << 20;
    uint32_t *source = zeroed_device_words(LARGEST), *target = zeroed_device_words(LARGEST);
    std::vector<uint32_t> pageable(LARGEST);
    uint32_t seed = 1;

    for (uint32_t *host : {pageable.data(), pinned_words(LARGEST)}) {
        for (size_t bytes : {4, 1024, 24 << 10, 32 << 10, 64 << 10, (64 << 10) + 4, 1 << 20, 4 << 20}) {
            uint32_t count = bytes / sizeof(uint32_t);
            std::iota(host, host + count, seed++);
            CHECK(cudaMemcpy(source, host, bytes, cudaMemcpyHostToDevice));
            stir<<<16, 256>>>(source, count, seed);
            CHECK(cudaGetLastError());
            CHECK(cudaMemcpy(target, source, bytes, cudaMemcpyDeviceToDevice));
            CHECK(cudaMemcpy(host, target, bytes, cudaMemcpyDeviceToHost));

            CHECK(cudaMemcpyAsync(source, host, bytes, cudaMemcpyHostToDevice, stream));
            stir<<<16, 256, 0, stream>>>(source, count, seed);
            CHECK(cudaGetLastError());
            CHECK(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, stream));
            CHECK(cudaStreamSynchronize(stream));
            digest.add(host, count);
        }
    }
    CHECK(cudaMemcpy2DAsync(target, 1024, pageable.data(), 512, 256, 16, cudaMemcpyHostToDevice, stream));
    digest.add_from_device(target, WORDS);
}

static void memsets(Digest &digest, cudaStream_t stream) {
    uint32_t *words = zeroed_device_words(MEMSET_WORDS);
    CHECK(cudaMemsetAsync(words, 0x5a, MEMSET_WORDS * sizeof(uint32_t), stream));
    CHECK(cudaMemsetAsync(words, 0xc3, 4096, stream));
    digest.add_from_device(words, WORDS);
    digest.add_from_device(words + MEMSET_WORDS - WORDS, WORDS);
}

// Two streams take turns on one array, ordered by events alone.
static void events(Digest &digest, cudaStream_t stream) {
    uint32_t *words = zeroed_device_words(WORDS);
    cudaStream_t streams[] = {stream, new_stream()};
    cudaEvent_t turn_over;
    CHECK(cudaEventCreate(&turn_over));
    for (int turn = 0; turn < 8; turn++) {
        stir<<<3, 32, 0, streams[turn % 2]>>>(words, WORDS, turn);
        CHECK(cudaGetLastError());
        CHECK(cudaEventRecord(turn_over, streams[turn % 2]));
        CHECK(cudaStreamWaitEvent(streams[(turn + 1) % 2], turn_over));
    }
    CHECK(cudaEventSynchronize(turn_over));
    digest.add_from_device(words, WORDS);
}

static void graph(Digest &digest, cudaStream_t stream) {
    uint32_t *words = zeroed_device_words(WORDS);
    cudaGraphExec_t chain = capture_graph(stream, 0, [&] {
        for (int node = 0; node < 10; node++) stir<<<2, 32, 0, stream>>>(words, WORDS, node);
    });
    CHECK(cudaGraphUpload(chain, stream));
    for (int replay = 0; replay < 3; replay++) CHECK(cudaGraphLaunch(chain, stream));
    digest.add_from_device(words, WORDS);
}

static void ring_wrap(Digest &digest, cudaStream_t stream) {
    uint32_t *words = zeroed_device_words(WORDS);
    for (int i = 0; i < RING_WRAP_LAUNCHES; i++) stir<<<1 + i % 31, 128, 0, stream>>>(words, WORDS, i);
    CHECK(cudaGetLastError());
    digest.add_from_device(words, WORDS);
}

int main() {
    for (const char *context : {"first-context", "second-context"}) {
        Digest digest;
        cudaStream_t stream = new_stream();
        for (auto part : {launches, copies, memsets, events, graph, ring_wrap}) part(digest, stream);
        digest.print(context);
        CHECK(cudaDeviceReset());  // this also frees all that the parts allocated
    }
}
