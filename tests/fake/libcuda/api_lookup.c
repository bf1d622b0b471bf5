/* cuGetProcAddress. Linking with -Bsymbolic makes these addresses our own, whatever is preloaded. */
#include <string.h>

#include "driver.h"

enum { FIRST_WITH_V2_LOOKUP = 12000, SYMBOL_NOT_FOUND = 1 };

typedef void any_function(void);

#define PLAIN(name) {#name, (any_function *)name, NULL}
#define V2(name) {#name, (any_function *)name##_v2, NULL}
#define PTSZ(name) {#name, (any_function *)name, (any_function *)name##_ptsz}
#define V2_PTDS(name) {#name, (any_function *)name##_v2, (any_function *)name##_v2_ptds}

static const struct entry_point {
    const char *name;
    any_function *legacy, *per_thread;
} entry_points[] = {
    PLAIN(cuInit),
    PLAIN(cuDriverGetVersion),
    PLAIN(cuDeviceGetCount),
    PLAIN(cuDeviceGet),
    PLAIN(cuDevicePrimaryCtxRetain),
    V2(cuDevicePrimaryCtxRelease),
    V2(cuCtxCreate),
    V2(cuCtxDestroy),
    PLAIN(cuCtxSetCurrent),
    PLAIN(cuCtxGetCurrent),
    PLAIN(cuCtxSynchronize),
    PLAIN(cuStreamCreate),
    V2(cuStreamDestroy),
    PTSZ(cuStreamSynchronize),
    PLAIN(cuStreamWaitEvent),
    V2(cuStreamWaitValue32),
    V2(cuStreamWriteValue32),
    PLAIN(cuEventCreate),
    PLAIN(cuEventRecord),
    PLAIN(cuEventQuery),
    PLAIN(cuEventSynchronize),
    V2(cuEventDestroy),
    V2(cuMemAlloc),
    V2(cuMemFree),
    V2_PTDS(cuMemcpyHtoD),
    V2(cuMemcpyHtoDAsync),
    V2_PTDS(cuMemcpyDtoH),
    V2(cuMemcpyDtoHAsync),
    V2(cuMemsetD8),
    PLAIN(cuMemsetD32Async),
    PLAIN(cuModuleLoadData),
    PLAIN(cuModuleUnload),
    PLAIN(cuModuleGetFunction),
    PLAIN(cuLibraryLoadData),
    PLAIN(cuLibraryGetKernel),
    PLAIN(cuKernelGetFunction),
    PLAIN(cuFuncGetName),
    PLAIN(cuKernelGetName),
    PTSZ(cuLaunchKernel),
    PLAIN(cuLaunchKernelEx),
    V2(cuStreamBeginCapture),
    PLAIN(cuStreamEndCapture),
    PLAIN(cuGraphInstantiateWithFlags),
    PLAIN(cuGraphLaunch),
    V2(cuGetProcAddress),
    PLAIN(cuGetExportTable),
    PLAIN(cuTexRefSetMipmapLevelClamp),
    PLAIN(cuTensorMapEncodeIm2col),
    PLAIN(cuFakeFutureLaunch),
    PLAIN(cuFakeFutureEcho),
};

static void *look_up(const char *name, int version, uint64_t flags)
{
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;

    if (strcmp(name, "cuGetProcAddress") == 0 && version < FIRST_WITH_V2_LOOKUP)
        return (void *)cuGetProcAddress;
    for (const struct entry_point *entry = entry_points; entry < entry_points + COUNT(entry_points); entry++)
        if (strcmp(entry->name, name) == 0)
            return (void *)(per_thread && entry->per_thread ? entry->per_thread : entry->legacy);
    return NULL;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    *function = look_up(name, version, flags);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status)
{
    *function = look_up(name, version, flags);
    if (status)
        *status = *function ? 0 : SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
