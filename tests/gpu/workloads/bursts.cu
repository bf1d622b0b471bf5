// Bursts of kernels of known length, with the host asleep between them, so that the GPU's idle time is known.
#include <unistd.h>

#include <ctime>

#include "workload.cuh"

constexpr unsigned KERNELS_A_BURST = 20;

__device__ uint64_t gpu_ns() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void stay_busy(uint64_t ns) {
    for (uint64_t start = gpu_ns(); gpu_ns() - start < ns;) {}
}

static long long host_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

int main() {
    cudaStream_t stream = new_stream();
    stay_busy<<<1, 1, 0, stream>>>(0);
    CHECK(cudaStreamSynchronize(stream));

    // A burst's number is its grid. Without the wait, the GPU runs dry while the host is already asleep.
    unsigned burst = 1;
    for (bool waits : {true, false}) {
        for (unsigned kernel_us : {20, 100, 500}) {
            for (unsigned sleep_us : {1000, 5000, 20000, 100000}) {
                long long begin_ns = host_ns();
                burst++;
                for (unsigned i = 0; i < KERNELS_A_BURST; i++)
                    stay_busy<<<burst, 1, 0, stream>>>(kernel_us * 1000ull);
                CHECK(cudaGetLastError());
                if (waits) CHECK(cudaStreamSynchronize(stream));
                std::printf("burst {\"grid\": %u, \"kernels\": %u, \"kernel_us\": %u, \"waits\": %d, "
                            "\"begin_ns\": %lld, \"asleep_ns\": %lld, \"sleep_us\": %u}\n",
                            burst, KERNELS_A_BURST, kernel_us, waits, begin_ns, host_ns(), sleep_us);
                usleep(sleep_us);
            }
        }
    }
    CHECK(cudaStreamSynchronize(stream));
    std::printf("digest bursts %u\n", burst - 1);
}
