// A library of small steps. cuda_steps.py calls it, and so gives each step a named input and output.
#include <map>
#include <string>

#include "launches.cuh"
#include "memory.cuh"
#include "ordering.cuh"

#define NAMED(function) {#function, function}

static const std::map<std::string, Step (*)()> STEPS = {
    NAMED(three_launches),   NAMED(clusters),           NAMED(cooperative),      NAMED(dependents_in_stream),
    NAMED(tensor_maps),      NAMED(shared_memory),      NAMED(local_memory),     NAMED(dependents_in_graph),
    NAMED(large_kernel),     NAMED(large_arguments),    NAMED(device_printf),    NAMED(passing_assert),
    NAMED(several_streams),  NAMED(branching_graph),    NAMED(device_copies),    NAMED(pageable_uploads),
    NAMED(pinned_uploads),   NAMED(constant_downloads), NAMED(changed_readback), NAMED(fills),
    NAMED(module_variables), NAMED(malloc_and_free),    NAMED(memory_pool),
};

static Step step;

extern "C" void prepare_step(const char *name) {
    allocate_words();
    step = STEPS.at(name)();
    CHECK(cudaDeviceSynchronize());
}

extern "C" void run_step() {
    step();
    CHECK(cudaGetLastError());
    CHECK(cudaStreamSynchronize(stream));
}

extern "C" void copy_words(void *to, const void *from) {
    CHECK(cudaMemcpy(to, from, BYTES, cudaMemcpyDefault));
    CHECK(cudaDeviceSynchronize());
}
