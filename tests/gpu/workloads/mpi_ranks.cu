// One rank of an MPI job. It needs only the launcher: its grids say which rank launched them.
#include <unistd.h>

#include "workload.cuh"

constexpr uint32_t WORDS = 256;
constexpr int LAUNCHES = 10;
constexpr unsigned LIFE_S = 30;

int main() {
    alarm(LIFE_S);  // launchers move their ranks out of the process group that a time limit ends
    const char *variable = std::getenv("OMPI_COMM_WORLD_RANK");
    if (!variable && !(variable = std::getenv("PMI_RANK"))) return 2;
    unsigned rank = std::atoi(variable);

    uint32_t *words = zeroed_device_words(WORDS);
    for (int i = 0; i < LAUNCHES; i++) stir<<<1 + rank, 32>>>(words, WORDS, i);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    std::printf("digest rank %u\n", rank);
}
