// Steps whose work branches and joins, on streams and as a graph.
#pragma once

#include "words.cuh"

static void wait_for(cudaStream_t waiting, cudaStream_t awaited, cudaEvent_t event) {
    CHECK(cudaEventRecord(event, awaited));
    CHECK(cudaStreamWaitEvent(waiting, event));
}

// Three branches of unequal length, with kernels, fills and a copy. Each reads what came before the fork.
static Step several_streams() {
    cudaStream_t left = new_stream(), right = new_stream();
    uint32_t *fourth = zeroed_device_words(WORDS);
    cudaEvent_t event;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return [=] {
        mix(first, input, input);
        wait_for(left, stream, event);
        wait_for(right, stream, event);

        mix(second, first, first, left);
        CHECK(cudaMemsetAsync(second + 100, 0x11, 4096, left));
        mix(second, second, first, left);
        mix(second, second, input, left);

        CHECK(cudaMemcpyAsync(third, first, BYTES, cudaMemcpyDeviceToDevice, right));
        CHECK(cudaMemset2DAsync(third, 1024, 0x22, 100, 50, right));
        mix(third, third, first, right);

        mix(fourth, input, first);
        wait_for(stream, right, event);
        mix(fourth, fourth, third);
        wait_for(stream, left, event);
        CHECK(cudaMemsetAsync(fourth + 7, 0, 64, stream));
        mix(output, fourth, second);
    };
}

// The same work as a graph. Its second launch reads the result of its first.
static Step branching_graph() {
    cudaGraphExec_t graph = capture_graph(stream, 0, several_streams());
    return [=] {
        CHECK(cudaGraphLaunch(graph, stream));
        mix(input, input, output);
        CHECK(cudaGraphLaunch(graph, stream));
    };
}
