// Programmatic dependent launch, in a stream and captured in a graph: each kernel may start before the last ends.
#include "workload.cuh"

constexpr uint32_t WORDS = 4096;
constexpr unsigned CHAIN = 6;

__global__ void overlap(uint32_t *words, uint32_t salt) {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < WORDS; i += gridDim.x * blockDim.x)
        words[i] = words[i] * 1664525u + salt + gridDim.x;
}

static void launch_chain(cudaStream_t stream, uint32_t *words, unsigned first_blocks) {
    int major;
    CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    cudaLaunchAttribute early_start = {};
    early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early_start.val.programmaticStreamSerializationAllowed = 1;
    for (unsigned link = 0; link < CHAIN; link++) {
        cudaLaunchConfig_t config = {};
        config.gridDim = dim3(first_blocks + link);
        config.blockDim = dim3(128);
        config.stream = stream;
        config.attrs = &early_start;
        config.numAttrs = link > 0 && major >= 9;
        CHECK(cudaLaunchKernelEx(&config, overlap, words, link));
    }
}

int main() {
    cudaStream_t stream = new_stream();
    uint32_t *words = zeroed_device_words(WORDS);
    Digest digest;
    launch_chain(stream, words, 1);
    digest.add_from_device(words, WORDS);

    cudaGraphExec_t chain = capture_graph(stream, 0, [&] { launch_chain(stream, words, 11); });
    for (int replay = 0; replay < 2; replay++) CHECK(cudaGraphLaunch(chain, stream));
    digest.add_from_device(words, WORDS);
    digest.print("dependent-launch");
}
