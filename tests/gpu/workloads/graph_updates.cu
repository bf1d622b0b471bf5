// A branched graph, updated in place. Its kernels are never launched outside a graph.
#include "workload.cuh"

constexpr uint32_t WORDS = 1024;

__global__ void fold(uint32_t *into, const uint32_t *from) {
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < WORDS; i += gridDim.x * blockDim.x)
        into[i] = into[i] * 31u + from[i] + gridDim.x;
}

__global__ void rotate_bits(uint32_t *words, uint32_t count, uint32_t) {
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        words[i] = words[i] << 5 | words[i] >> 27;
}

using Step = void (*)(uint32_t *, uint32_t, uint32_t);

template <typename... Arguments>
static cudaGraphNode_t add_kernel(cudaGraph_t graph, std::vector<cudaGraphNode_t> after,
                                  void (*kernel)(Arguments...), unsigned blocks, Arguments... arguments) {
    void *pointers[] = {&arguments...};
    cudaKernelNodeParams parameters = {};
    parameters.func = (void *)kernel;
    parameters.gridDim = dim3(blocks);
    parameters.blockDim = dim3(64);
    parameters.kernelParams = pointers;
    cudaGraphNode_t node;
    CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &parameters));
    return node;
}

// A root, three branches of which the first has two nodes, and two joins. No two nodes have the same grid.
static cudaGraph_t branched(uint32_t *words, unsigned blocks, Step middle) {
    uint32_t *first = words, *second = words + WORDS, *third = words + 2 * WORDS;
    cudaGraph_t graph;
    CHECK(cudaGraphCreate(&graph, 0));
    cudaGraphNode_t root = add_kernel(graph, {}, stir, blocks, words, 3 * WORDS, 1u);
    cudaGraphNode_t left = add_kernel(graph, {root}, stir, blocks + 1, first, WORDS, 2u);
    left = add_kernel(graph, {left}, rotate_bits, blocks + 2, first, WORDS, 3u);
    cudaGraphNode_t centre = add_kernel(graph, {root}, middle, blocks + 3, second, WORDS, 4u);
    cudaGraphNode_t right = add_kernel(graph, {root}, stir, blocks + 4, third, WORDS, 5u);
    cudaGraphNode_t join = add_kernel(graph, {left, centre}, fold, blocks + 5, first, (const uint32_t *)second);
    add_kernel(graph, {join, right}, fold, blocks + 6, first, (const uint32_t *)third);
    return graph;
}

int main() {
    cudaStream_t stream = new_stream();
    uint32_t *words = zeroed_device_words(3 * WORDS);
    Digest digest;
    cudaGraphExec_t executable;
    auto replay = [&] {
        for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(executable, stream));
        digest.add_from_device(words, 3 * WORDS);
    };

    CHECK(cudaGraphInstantiateWithFlags(&executable, branched(words, 1, stir), 0));
    replay();
    // New grids, and then a new kernel too.
    for (cudaGraph_t changed : {branched(words, 11, stir), branched(words, 21, rotate_bits)}) {
        cudaGraphExecUpdateResultInfo outcome;
        CHECK(cudaGraphExecUpdate(executable, changed, &outcome));
        replay();
    }
    digest.print("graph-updates");
}
