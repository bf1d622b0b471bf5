// A stream waits on a word of host memory, which a thread of this program sets some seconds later.
#include <cuda.h>
#include <poll.h>
#include <unistd.h>

#include <thread>

#include "workload.cuh"

constexpr uint32_t WORDS = 256;
constexpr uint32_t AWAITED = 42;
constexpr int STUCK_S = 3;
constexpr int LONGEST_EXTENSION_MS = 7000;

static void release_later(volatile uint32_t *flag) {
    sleep(STUCK_S);
    // Whoever inspects us closes our input when done, which on a busy machine may be a little later.
    pollfd input = {STDIN_FILENO, POLLIN, 0};
    poll(&input, 1, LONGEST_EXTENSION_MS);
    std::printf("releasing\n");
    std::fflush(stdout);
    *flag = AWAITED;
}

int main() {
    cudaStream_t stream = new_stream();
    uint32_t *words = zeroed_device_words(WORDS), *flag, *device_flag;
    CHECK(cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped));
    CHECK(cudaHostGetDevicePointer(&device_flag, flag, 0));
    *flag = 0;
    CUresult (*wait_value)(CUstream, CUdeviceptr, cuuint32_t, unsigned);
    CHECK(cudaGetDriverEntryPointByVersion("cuStreamWaitValue32", (void **)&wait_value, 12000, cudaEnableDefault));
    // A kernel's first launch loads it, which might wait for the stream.
    stir<<<1, 32, 0, stream>>>(words, WORDS, 1);
    CHECK(cudaStreamSynchronize(stream));

    std::thread releaser(release_later, flag);
    if (wait_value(stream, (CUdeviceptr)device_flag, AWAITED, CU_STREAM_WAIT_VALUE_GEQ) != CUDA_SUCCESS) std::abort();
    stir<<<2, 32, 0, stream>>>(words, WORDS, 2);
    std::printf("stuck on %p\n", (void *)device_flag);
    std::fflush(stdout);
    CHECK(cudaStreamSynchronize(stream));
    releaser.join();

    Digest digest;
    digest.add_from_device(words, WORDS);
    digest.print("stuck-stream");
}
