// Host time of the calls that a recorder makes dearer. Prints one result line for overhead.py.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) check_result((call), #call)

constexpr int WARM_UP_LAUNCHES = 2000;
constexpr int LOOP_LAUNCHES = 20000;
constexpr int SYNCED_LAUNCHES = 3000;
constexpr int GRAPH_NODES = 200;
constexpr int WARM_UP_GRAPH_LAUNCHES = 10;
constexpr int GRAPH_LAUNCHES = 200;

static void check_result(cudaError_t result, const char *call) {
    if (result == cudaSuccess) return;
    std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(result));
    std::exit(1);
}

static double now_us() {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

// Next to nothing, but it proves that every launch ran.
__global__ void count_run(int *runs) { ++*runs; }

static cudaStream_t stream;
static int *runs;

static void launch(int times) {
    for (int i = 0; i < times; i++) count_run<<<1, 1, 0, stream>>>(runs);
}

static void synchronize() { CHECK(cudaStreamSynchronize(stream)); }

static cudaGraphExec_t uploaded_chain() {
    cudaGraph_t graph;
    cudaGraphExec_t chain;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(GRAPH_NODES);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&chain, graph, 0));
    CHECK(cudaGraphUpload(chain, stream));
    synchronize();
    return chain;
}

int main() {
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&runs, sizeof *runs));
    CHECK(cudaMemsetAsync(runs, 0, sizeof *runs, stream));
    launch(WARM_UP_LAUNCHES);
    synchronize();

    // The loop's figure includes the wait, or a recorder could hide its cost by falling behind.
    double start = now_us();
    launch(LOOP_LAUNCHES);
    double calls_us = (now_us() - start) / LOOP_LAUNCHES;
    synchronize();
    double loop_us = (now_us() - start) / LOOP_LAUNCHES;

    start = now_us();
    for (int i = 0; i < SYNCED_LAUNCHES; i++) {
        launch(1);
        synchronize();
    }
    double synced_us = (now_us() - start) / SYNCED_LAUNCHES;

    cudaGraphExec_t chain = uploaded_chain();
    std::vector<double> graph_call_us, graph_synced_us;
    for (int i = -WARM_UP_GRAPH_LAUNCHES; i < GRAPH_LAUNCHES; i++) {
        start = now_us();
        CHECK(cudaGraphLaunch(chain, stream));
        double returned = now_us();
        synchronize();
        if (i < 0) continue;
        graph_synced_us.push_back(now_us() - start);
        graph_call_us.push_back(returned - start);
    }

    constexpr int launches = WARM_UP_LAUNCHES + LOOP_LAUNCHES + SYNCED_LAUNCHES;
    constexpr int graph_launches = WARM_UP_GRAPH_LAUNCHES + GRAPH_LAUNCHES;
    constexpr int expected_runs = launches + graph_launches * GRAPH_NODES;
    int counted_runs;
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(&counted_runs, runs, sizeof counted_runs, cudaMemcpyDeviceToHost));
    if (counted_runs != expected_runs) {
        std::fprintf(stderr, "%d kernels ran, not %d\n", counted_runs, expected_runs);
        return 1;
    }

    std::printf("result {\"microseconds\": {\"launch loop\": %.4f, \"launch loop, calls alone\": %.4f, "
                "\"launch + sync\": %.4f, \"%d-node graph launch\": %.4f, \"%d-node graph launch + sync\": %.4f}, "
                "\"calls\": {\"cuLaunchKernel\": %d, \"cuGraphLaunch\": %d}}\n",
                loop_us, calls_us, synced_us, GRAPH_NODES, median(graph_call_us), GRAPH_NODES,
                median(graph_synced_us), launches, graph_launches);
}
