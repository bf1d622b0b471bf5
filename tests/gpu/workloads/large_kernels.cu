// Kernels that libcuda uploads in each of its ways: inline, by one copy, and by several.
#include "workload.cuh"

#define TEN(text) text text text text text text text text text text

// 1,600 bytes of code a round. The way out keeps the compiler's blocks short and quick.
template <int ROUNDS>
__device__ __forceinline__ uint32_t churn(uint32_t word, uint32_t salt) {
    if constexpr (ROUNDS > 1) return churn<ROUNDS - ROUNDS / 2>(churn<ROUNDS / 2>(word, salt), salt);
    asm volatile(TEN(TEN("mad.lo.u32 %0, %0, %0, %1;")) : "+r"(word) : "r"(salt));
    if (word == salt * 0x9e3779b9) asm volatile("exit;");
    return word;
}

#define KERNEL(name, rounds) \
    extern "C" __global__ void name(uint32_t *words, uint32_t salt) { \
        words[threadIdx.x] = churn<rounds>(words[threadIdx.x], salt); \
    }

KERNEL(churn_small, 1)
KERNEL(churn_large, 60)
KERNEL(churn_huge, 660)
KERNEL(churn_in_graph, 50)

int main() {
    const unsigned threads = 32;
    uint32_t *words = zeroed_device_words(threads);
    churn_small<<<1, threads>>>(words, 1);
    churn_large<<<1, threads>>>(words, 2);
    churn_huge<<<1, threads>>>(words, 3);
    CHECK(cudaDeviceSynchronize());

    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = capture_graph(stream, 0, [&] { churn_in_graph<<<1, threads, 0, stream>>>(words, 4); });
    CHECK(cudaGraphLaunch(graph, stream));

    Digest digest;
    digest.add_from_device(words, threads);
    digest.print("churned");
}
