// A program that knows nothing of pushtrace: `unchanged NAME` runs a step three times, each in an NVTX range.
#include <nvtx3/nvToolsExt.h>

#include <map>
#include <string>

#include "words.cuh"

__global__ void chosen_kernel(uint32_t *to, const uint32_t *from) {
    to[thread_index()] = from[far_from(thread_index())] * 69069u + 1;
}

// Five kernels. The others use 256 MiB that the chosen one never touches.
static Step launches() {
    constexpr uint32_t count = 8 * LARGE_WORDS;
    uint32_t *large = zeroed_device_words(count);
    return [=] {
        spread(large, count);
        fold(first, large, count);
        chosen_kernel<<<BLOCKS, THREADS, 0, stream>>>(second, first);
        mix(output, second, first);
        mix(input, output, second);
    };
}

static Step graph() {
    cudaGraphExec_t executable = capture_graph(stream, 0, launches());
    return [=] { CHECK(cudaGraphLaunch(executable, stream)); };
}

static Step host_function() {
    return [] {
        mix(first, input, input);
        CHECK(cudaLaunchHostFunc(stream, [](void *) {}, nullptr));  // refused: host_function
        mix(output, first, first);
    };
}

// The kernel reads host memory, which the CPU changes inside the step.
static Step cpu_write() {
    uint32_t *host = pinned_words(WORDS);
    fill_on_host(host, WORDS);
    return [=] {
        for (uint32_t i = 0; i < WORDS; i++) host[i] += i + 1;
        chosen_kernel<<<BLOCKS, THREADS, 0, stream>>>(output, host);  // refused: cpu_write
        CHECK(cudaGetLastError());
    };
}

int main(int, char **arguments) {
    const std::map<std::string, Step (*)()> steps = {
        {"launches", launches}, {"graph", graph}, {"host_function", host_function}, {"cpu_write", cpu_write}};
    allocate_words();
    Step step = steps.at(arguments[1])();
    for (int run = 0; run < 3; run++) {
        nvtxRangePushA("step");
        step();
        CHECK(cudaGetLastError());
        CHECK(cudaStreamSynchronize(stream));
        nvtxRangePop();
    }
    Digest digest;
    digest.add_from_device(output, WORDS);
    digest.print("output");
}
