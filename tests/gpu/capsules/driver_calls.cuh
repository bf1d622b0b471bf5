// Checked calls of the driver API, found through the runtime so that building needs no libcuda.
#pragma once

#include <cuda.h>

#include "../workloads/workload.cuh"

// The name is spelt before cuda.h's macros add a version to it.
#define DRIVER(name, ...) call_driver<decltype(&name)>(#name, __VA_ARGS__)

template <typename Function, typename... Arguments>
void call_driver(const char *name, Arguments... arguments) {
    void *function = nullptr;
    CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream));
    if (function && reinterpret_cast<Function>(function)(arguments...) == CUDA_SUCCESS) return;
    std::fprintf(stderr, "%s failed\n", name);
    std::_Exit(1);
}
