// A kernel that launches two graphs itself. The GPU submits those, so no CPU-side tool sees them.
#include "workload.cuh"

constexpr uint32_t HOST_LAUNCHES = 3;

struct Counts {
    uint32_t fired, tailed, refused;
};

__global__ void increment(uint32_t *counter) {
    if (blockIdx.x == 0 && threadIdx.x == 0) ++*counter;
}

__global__ void launch_children(cudaGraphExec_t fired, cudaGraphExec_t tail, Counts *counts) {
    if (cudaGraphLaunch(fired, cudaStreamGraphFireAndForget) != cudaSuccess) counts->refused++;
    if (cudaGraphLaunch(tail, cudaStreamGraphTailLaunch) != cudaSuccess) counts->refused++;
}

static cudaGraphExec_t uploaded_child(cudaStream_t stream, unsigned blocks, uint32_t *counter) {
    cudaGraphExec_t child = capture_graph(stream, cudaGraphInstantiateFlagDeviceLaunch,
                                          [&] { increment<<<blocks, 32, 0, stream>>>(counter); });
    CHECK(cudaGraphUpload(child, stream));
    return child;
}

int main() {
    cudaStream_t stream = new_stream();
    Counts *counts = reinterpret_cast<Counts *>(zeroed_device_words(sizeof(Counts) / sizeof(uint32_t)));
    cudaGraphExec_t fired = uploaded_child(stream, 11, &counts->fired);
    cudaGraphExec_t tail = uploaded_child(stream, 13, &counts->tailed);
    CHECK(cudaStreamSynchronize(stream));

    // Only a kernel that is itself in a graph may launch one.
    cudaGraphExec_t parent =
        capture_graph(stream, 0, [&] { launch_children<<<1, 1, 0, stream>>>(fired, tail, counts); });
    for (uint32_t i = 0; i < HOST_LAUNCHES; i++) {
        CHECK(cudaGraphLaunch(parent, stream));
        CHECK(cudaStreamSynchronize(stream));  // a device graph must not be launched while it runs
    }

    Counts result;
    CHECK(cudaMemcpy(&result, counts, sizeof result, cudaMemcpyDeviceToHost));
    std::printf("digest fired %u tailed %u refused %u\n", result.fired, result.tailed, result.refused);
}
