// Kernels that time themselves with %globaltimer, sent in every way that the recorder must give times for.
// Each prints a line: its case, its id (the second argument), which of that id's runs it was, and its own
// beginning and end on the GPU's clock.
#include <string>

#include "workload.cuh"

constexpr int MOST_IDS = 2048, MOST_RUNS = 32, GRAPH_LAUNCHES = 20, THREADS = 128;

struct Log {
    unsigned long long begin[MOST_IDS][MOST_RUNS], end[MOST_IDS][MOST_RUNS];
    unsigned blocks[MOST_IDS];
};

__device__ unsigned long long gpu_ns() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__global__ void spin(Log *log, int id, unsigned ns, bool is_programmatic) {
    unsigned long long begin = gpu_ns();
    if (is_programmatic) asm volatile("griddepcontrol.launch_dependents;");
    if (threadIdx.x) return;
    unsigned run = atomicAdd(&log->blocks[id], 1) / gridDim.x;
    atomicMax(&log->begin[id][run], ~begin);
    if (is_programmatic) asm volatile("griddepcontrol.wait;");
    while (gpu_ns() - begin < ns) continue;
    atomicMax(&log->end[id][run], gpu_ns());
}

struct Bench {
    Log *log = reinterpret_cast<Log *>(zeroed_device_words(sizeof(Log) / sizeof(uint32_t)));
    std::vector<std::string> cases;
    std::vector<cudaStream_t> streams = std::vector<cudaStream_t>(12);
    int sms;

    Bench() {
        for (cudaStream_t &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
        launch("warm-up", 50'000'000, 1, streams[0]);
        CHECK(cudaDeviceSynchronize());
    }

    void launch(const std::string &name, unsigned ns, int blocks, cudaStream_t stream, cudaLaunchAttribute how = {}) {
        cudaLaunchConfig_t config = {dim3(blocks), dim3(THREADS), 0, stream, &how, how.id != cudaLaunchAttributeIgnore};
        bool is_programmatic = how.id == cudaLaunchAttributeProgrammaticStreamSerialization;
        CHECK(cudaLaunchKernelEx(&config, spin, log, int(cases.size()), ns, is_programmatic));
        cases.push_back(name);
    }

    // Gives one node of an instantiated graph a new id.
    void rename(const std::string &name, cudaGraphExec_t executable, cudaGraphNode_t node) {
        cudaKernelNodeParams parameters;
        CHECK(cudaGraphKernelNodeGetParams(node, &parameters));
        int id = int(cases.size());
        void *arguments[] = {&log, &id, parameters.kernelParams[2], parameters.kernelParams[3]};
        parameters.kernelParams = arguments;
        CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
        cases.push_back(name);
    }

    template <typename Body> cudaGraph_t capture(Body body) {
        cudaGraph_t graph;
        CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
        body();
        CHECK(cudaStreamEndCapture(streams[0], &graph));
        return graph;
    }

    void wait_for(cudaStream_t waiter, cudaStream_t other) {
        cudaEvent_t event;
        CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        CHECK(cudaEventRecord(event, other));
        CHECK(cudaStreamWaitEvent(waiter, event));
    }

    void print() {
        CHECK(cudaDeviceSynchronize());
        std::vector<Log> copy(1);
        CHECK(cudaMemcpy(copy.data(), log, sizeof(Log), cudaMemcpyDeviceToHost));
        for (size_t id = 0; id < cases.size(); id++)
            for (int run = 0; run < MOST_RUNS && copy[0].end[id][run]; run++)
                std::printf("kernel %s %zu %d %llu %llu\n", cases[id].c_str(), id, run, ~copy[0].begin[id][run],
                            copy[0].end[id][run]);
    }
};

cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    return executable;
}

std::vector<cudaGraphNode_t> kernel_nodes(cudaGraph_t graph) {
    size_t count;
    CHECK(cudaGraphGetNodes(graph, nullptr, &count));
    std::vector<cudaGraphNode_t> nodes(count), kernels;
    CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
    for (cudaGraphNode_t node : nodes) {
        cudaGraphNodeType type;
        CHECK(cudaGraphNodeGetType(node, &type));
        if (type == cudaGraphNodeTypeKernel) kernels.push_back(node);
    }
    return kernels;
}

void relaunch(cudaGraphExec_t executable, cudaStream_t stream, int count, bool waits = false) {
    for (int i = 0; i < count; i++) {
        CHECK(cudaGraphLaunch(executable, stream));
        if (waits) CHECK(cudaStreamSynchronize(stream));
    }
}

const unsigned DURATIONS_NS[] = {2'000, 3'000, 5'000, 10'000, 20'000, 50'000, 200'000, 1'000'000, 2'000, 5'000};

void plain_launches(Bench &bench, const std::string &size, int blocks) {
    cudaStream_t stream = bench.streams[0];
    for (int round = 0; round < 6; round++)
        for (unsigned ns : DURATIONS_NS) {
            bench.launch("idle" + size, ns, blocks, stream);
            CHECK(cudaStreamSynchronize(stream));
        }
    bench.launch("idle" + size, 20'000'000, blocks, stream);
    for (int round = 0; round < 6; round++)
        for (unsigned ns : DURATIONS_NS) bench.launch("queued" + size, ns, blocks, stream);
    bench.launch("queued" + size, 20'000'000, blocks, stream);
    CHECK(cudaDeviceSynchronize());
    for (int round = 0; round < 3; round++)
        for (unsigned ns : DURATIONS_NS)
            for (int i = 0; i < 4; i++) bench.launch("streams" + size, ns, blocks, bench.streams[i]);
    CHECK(cudaDeviceSynchronize());
}

void special_launches(Bench &bench) {
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension}, cooperative = {cudaLaunchAttributeCooperative},
                        programmatic = {cudaLaunchAttributeProgrammaticStreamSerialization};
    cluster.val.clusterDim = {2, 1, 1};
    cooperative.val.cooperative = programmatic.val.programmaticStreamSerializationAllowed = 1;
    for (auto [name, how] : {std::pair{"cluster", cluster}, {"cooperative", cooperative}, {"programmatic", programmatic}})
        for (unsigned ns : DURATIONS_NS) bench.launch(name, ns + 20'000, 8, bench.streams[0], how);
    for (int i = 0; i < 20; i++) {
        bench.launch("events", 30'000, 1, bench.streams[i % 2]);
        bench.wait_for(bench.streams[1 - i % 2], bench.streams[i % 2]);
    }
    CHECK(cudaDeviceSynchronize());
}

void graphs(Bench &bench, const std::string &size, int blocks) {
    cudaStream_t stream = bench.streams[0];
    auto chain = [&](const std::string &name, int rounds) {
        return bench.capture([&] {
            for (int round = 0; round < rounds; round++)
                for (unsigned ns : DURATIONS_NS) bench.launch(name + size, ns, blocks, stream);
        });
    };
    relaunch(instantiate(chain("graph", 4)), stream, GRAPH_LAUNCHES);
    cudaGraphExec_t uploaded = instantiate(chain("graph-idle", 1));
    CHECK(cudaGraphUpload(uploaded, stream));
    relaunch(uploaded, stream, 5, true);
    relaunch(uploaded, stream, 3);
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphExecUpdate(uploaded, chain("graph-updated", 1), &outcome));
    relaunch(uploaded, stream, 5);
    relaunch(instantiate(bench.capture([&] { bench.launch("graph-single" + size, 10'000, blocks, stream); })), stream, 5);
    CHECK(cudaDeviceSynchronize());
}

// The driver starts some nodes of such a graph from a node table.
void branched_graphs(Bench &bench, const std::string &size, int blocks) {
    cudaStream_t stream = bench.streams[0], side = bench.streams[1];
    uint32_t *words = zeroed_device_words(1024);
    auto branches = [&](const std::string &name) {
        return bench.capture([&] {
            for (unsigned ns : {5'000, 40'000, 10'000}) {
                bench.launch(name + size, ns, blocks, stream);
                bench.wait_for(side, stream);
                bench.launch(name + size, 2 * ns, blocks, side);
                bench.launch(name + size, 30'000, blocks, stream);
                bench.wait_for(stream, side);
                CHECK(cudaMemsetAsync(words, 1, 4096, stream));
            }
        });
    };
    cudaGraph_t graph = branches("graph-branched");
    cudaGraphExec_t executable = instantiate(graph);
    relaunch(executable, stream, GRAPH_LAUNCHES);
    for (cudaGraphNode_t node : kernel_nodes(graph)) {
        bench.rename("graph-branched-set" + size, executable, node);
        relaunch(executable, stream, 1, true);
    }
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphExecUpdate(executable, branches("graph-branched-updated"), &outcome));
    relaunch(executable, stream, 5, true);
    relaunch(executable, stream, 5);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaGraphExecDestroy(executable));
    relaunch(instantiate(branches("graph-branched-again")), stream, 5, true);
}

// Saving a graph's times must not make its stream wait for another's long kernel.
void graph_beside_long_kernels(Bench &bench) {
    cudaGraphExec_t executable = instantiate(bench.capture([&] {
        for (int i = 0; i < 3; i++) bench.launch("beside", 50'000, 1, bench.streams[0]);
    }));
    relaunch(executable, bench.streams[0], 1, true);
    for (size_t other : {1, 8}) {
        relaunch(executable, bench.streams[0], 1);
        bench.launch("long", 30'000'000, 1, bench.streams[other]);
        relaunch(executable, bench.streams[0], 4);
        CHECK(cudaDeviceSynchronize());
    }
}

void copies(cudaStream_t stream) {
    const size_t count = 16 << 20;
    uint32_t *device = zeroed_device_words(2 * count), *pinned = pinned_words(count);
    std::vector<uint32_t> pageable(count, 7);
    for (size_t i = 0; i < count; i++) pinned[i] = uint32_t(i);
    for (size_t bytes : {size_t(64), size_t(4096), size_t(48) << 10, size_t(1028) << 10, size_t(60) << 20})
        for (int i = 0; i < 3; i++) {
            CHECK(cudaMemcpyAsync(device, pageable.data(), bytes / 2, cudaMemcpyHostToDevice, stream));
            CHECK(cudaMemcpyAsync(device + count, pinned, bytes, cudaMemcpyHostToDevice, stream));
            CHECK(cudaMemsetAsync(device, i, bytes / 2, stream));
            CHECK(cudaMemcpyAsync(pinned, device, bytes / 4, cudaMemcpyDeviceToHost, stream));
            CHECK(cudaMemcpyAsync(pinned, device + count, bytes, cudaMemcpyDeviceToHost, stream));
        }
    Digest digest;
    digest.add_from_device(device, 2 * count);
    digest.print("copies");
}

int main() {
    {
        Bench bench;
        for (auto [size, blocks] : {std::pair{"", 1}, {"-full", 8 * bench.sms}}) {
            plain_launches(bench, size, blocks);
            graphs(bench, size, blocks);
            branched_graphs(bench, size, blocks);
        }
        special_launches(bench);
        graph_beside_long_kernels(bench);
        copies(bench.streams[0]);
        bench.print();
    }
    CHECK(cudaDeviceReset());
    Bench bench;
    bench.cases.resize(MOST_IDS / 2, "warm-up");
    for (unsigned ns : DURATIONS_NS) bench.launch("after-reset", ns, 1, bench.streams[0]);
    bench.print();
}
