// Stands for a server that cannot be edited. For each number on its input it launches grids of that size.
#include "workload.cuh"

constexpr uint32_t WORDS = 256;
constexpr int LAUNCHES_A_REQUEST = 10;

int main() {
    cudaStream_t stream = new_stream();
    uint32_t *words = zeroed_device_words(WORDS);
    for (unsigned request; std::scanf("%u", &request) == 1; std::fflush(stdout)) {
        for (int i = 0; i < LAUNCHES_A_REQUEST; i++) stir<<<request, 32, 0, stream>>>(words, WORDS, i);
        CHECK(cudaGetLastError());
        CHECK(cudaStreamSynchronize(stream));
        std::printf("digest served %u\n", request);
    }
}
