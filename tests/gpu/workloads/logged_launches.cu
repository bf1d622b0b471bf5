// Launches until it is killed, and prints how many launches it has seen complete. Each has a grid of its own.
#include <unistd.h>

#include "workload.cuh"

constexpr uint32_t WORDS = 32;
constexpr unsigned GRID_WIDTH = 32;
constexpr unsigned LAUNCHES_A_WAIT = 8;
constexpr unsigned MOST_LAUNCHES = 4000;
constexpr unsigned LIFE_S = 20;

int main() {
    alarm(LIFE_S);
    cudaStream_t stream = new_stream();
    uint32_t *words = zeroed_device_words(WORDS);
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::printf("%d\n", getpid());
    for (unsigned i = 0; i < MOST_LAUNCHES; i++) {
        stir<<<dim3(1 + i % GRID_WIDTH, 1 + i / GRID_WIDTH), 32, 0, stream>>>(words, WORDS, i);
        if ((i + 1) % LAUNCHES_A_WAIT != 0) continue;
        CHECK(cudaGetLastError());
        CHECK(cudaStreamSynchronize(stream));
        std::printf("%u\n", i + 1);
    }
    pause();
}
