// A graph with an "if" node, launched four times. The GPU takes the branch every other time.
#include "workload.cuh"

constexpr uint32_t WORDS = 256;
constexpr int LAUNCHES = 4;

__global__ void decide(cudaGraphConditionalHandle condition, uint32_t *launches) {
    cudaGraphSetConditional(condition, ++*launches % 2);
}

__global__ void count_taken(uint32_t *taken) { ++*taken; }

static cudaGraphNode_t add_node(cudaGraph_t graph, const cudaGraphNode_t *after, cudaGraphNodeParams &parameters) {
    cudaGraphNode_t node;
#if CUDART_VERSION >= 13000
    CHECK(cudaGraphAddNode(&node, graph, after, nullptr, after != nullptr, &parameters));
#else
    CHECK(cudaGraphAddNode(&node, graph, after, after != nullptr, &parameters));
#endif
    return node;
}

static cudaGraphNode_t add_kernel(cudaGraph_t graph, const cudaGraphNode_t *after, void *kernel,
                                  std::vector<void *> arguments) {
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeKernel};
    parameters.kernel.func = kernel;
    parameters.kernel.gridDim = parameters.kernel.blockDim = dim3(1);
    parameters.kernel.kernelParams = arguments.data();
    return add_node(graph, after, parameters);
}

int main() {
    cudaStream_t stream = new_stream();
    uint32_t *launches = zeroed_device_words(2), *taken = launches + 1, *words = zeroed_device_words(WORDS);
    uint32_t count = WORDS, salt = 1;

    cudaGraph_t graph;
    cudaGraphConditionalHandle condition;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphConditionalHandleCreate(&condition, graph, 0, cudaGraphCondAssignDefault));
    cudaGraphNode_t decision = add_kernel(graph, nullptr, (void *)decide, {&condition, &launches});

    cudaGraphNodeParams branch = {cudaGraphNodeTypeConditional};
    branch.conditional.handle = condition;
    branch.conditional.type = cudaGraphCondTypeIf;
    branch.conditional.size = 1;
    cudaGraphNode_t branch_node = add_node(graph, &decision, branch);
    add_kernel(branch.conditional.phGraph_out[0], nullptr, (void *)count_taken, {&taken});
    add_kernel(graph, &branch_node, (void *)stir, {&words, &count, &salt});

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    for (int i = 0; i < LAUNCHES; i++) CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));

    uint32_t counts[2];
    CHECK(cudaMemcpy(counts, launches, sizeof counts, cudaMemcpyDeviceToHost));
    std::printf("digest launched %u taken %u\n", counts[0], counts[1]);
}
