// What the C++ workloads share: checked calls, one kernel and a digest.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(...) check_result((__VA_ARGS__), #__VA_ARGS__, __LINE__)

inline void check_result(cudaError_t result, const char *call, int line) {
    if (result == cudaSuccess) return;
    std::fprintf(stderr, "line %d: %s: %s\n", line, call, cudaGetErrorString(result));
    std::_Exit(1);
}

// One step of a random number generator on every word. Steps do not commute, so a launch that
// is dropped, doubled, reordered or given another grid changes the digest.
__global__ void stir(uint32_t *words, uint32_t count, uint32_t salt) {
    uint32_t blocks = gridDim.x * gridDim.y * gridDim.z;
    uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    for (uint32_t i = block * blockDim.x + threadIdx.x; i < count; i += blocks * blockDim.x)
        words[i] = words[i] * 1664525u + salt + blocks + i;
}

// FNV-1a, a word at a time.
class Digest {
  public:
    void add(const uint32_t *words, size_t count) {
        for (size_t i = 0; i < count; i++) state = (state ^ words[i]) * 0x100000001b3ull;
    }

    // Waits for the whole device first.
    void add_from_device(const uint32_t *words, size_t count) {
        std::vector<uint32_t> copy(count);
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaMemcpy(copy.data(), words, count * sizeof(uint32_t), cudaMemcpyDeviceToHost));
        add(copy.data(), count);
    }

    void print(const char *label) const { std::printf("digest %s %016llx\n", label, state); }

  private:
    unsigned long long state = 0xcbf29ce484222325ull;
};

// Waits for the whole device, so that any stream may use the words at once.
inline uint32_t *zeroed_device_words(size_t count) {
    uint32_t *words;
    CHECK(cudaMalloc(&words, count * sizeof(uint32_t)));
    CHECK(cudaMemset(words, 0, count * sizeof(uint32_t)));
    CHECK(cudaDeviceSynchronize());
    return words;
}

inline uint32_t *pinned_words(size_t count) {
    uint32_t *words;
    CHECK(cudaMallocHost(&words, count * sizeof(uint32_t)));
    return words;
}

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

// The launches that `enqueue` makes on `stream`, as an executable graph.
template <typename Enqueue>
cudaGraphExec_t capture_graph(cudaStream_t stream, unsigned long long flags, Enqueue enqueue) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    enqueue();
    CHECK(cudaGetLastError());
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&executable, graph, flags));
    return executable;
}
