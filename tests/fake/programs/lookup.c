/* lookup WAY: finds every function at run time, as a static cudart does. Not linked to libcuda. */
#include <dlfcn.h>

#include "program.h"

enum { OLD_VERSION = 11030, NEW_VERSION = 13000 };

static void *libcuda;
static const char *way;

static void *find(const char *name, const char *suffix)
{
    __typeof__(cuGetProcAddress) *first = dlsym(libcuda, "cuGetProcAddress");
    __typeof__(cuGetProcAddress_v2) *second = dlsym(libcuda, "cuGetProcAddress_v2");
    uint64_t flags = strcmp(way, "per_thread") == 0 ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    char symbol[64];
    void *function;

    snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
    if (strcmp(way, "dlsym") == 0)
        return dlsym(libcuda, symbol);
    if (strcmp(way, "dlsym_default") == 0)
        return dlsym(RTLD_DEFAULT, symbol);
    if (strcmp(way, "proc_address_v1") == 0)
        return first(name, &function, OLD_VERSION, 0) == CUDA_SUCCESS ? function : NULL;
    /* cudart asks the lookup function for itself, and uses the answer from then on. */
    CU(second("cuGetProcAddress", (void **)&second, NEW_VERSION, 0, NULL));
    CU(second(name, &function, NEW_VERSION, flags, NULL));
    return function;
}

#define FIND(name, suffix) ((__typeof__(name##suffix) *)find(#name, #suffix))

static void pass_awkward_arguments(void)
{
    struct texture texture;
    CUtensorMap map;
    double echo[16];

    CU(FIND(cuTexRefSetMipmapLevelClamp, )(&texture, 1.5f, -2.25f));
    REQUIRE(texture.lowest == 1.5f && texture.highest == -2.25f);
    CU(FIND(cuTensorMapEncodeIm2col, )(&map, 1, 2, (void *)3, &(uint64_t){4}, &(uint64_t){5}, &(int){6},
                                       &(int){7}, 8, 9, &(uint32_t){10}, 11, 12, 13, 14));
    for (unsigned i = 0; i < 14; i++)
        REQUIRE(map.opaque[i] == i + 1);
    CU(FIND(cuFakeFutureEcho, )(echo, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16));
    for (int i = 0; i < 16; i++)
        REQUIRE(echo[i] == i + 1);
}

int main(int argc, char **argv)
{
    struct job job = {.expected = 5};
    CUcontext context;
    CUmodule module;
    uint32_t result;

    REQUIRE(argc == 2);
    way = argv[1];
    libcuda =
        dlopen("libcuda.so.1", RTLD_NOW | (strcmp(way, "dlsym_default") == 0 ? RTLD_GLOBAL : RTLD_LOCAL));
    REQUIRE(libcuda && !find("cuNoSuchFunction", ""));

    CU(FIND(cuInit, )(0));
    CU(FIND(cuCtxCreate, _v2)(&context, 0, 0));
    CU(FIND(cuModuleLoadData, )(&module, "image"));
    CU(FIND(cuModuleGetFunction, )(&job.kernel, module, KERNEL_NAME));
    CU(FIND(cuMemAlloc, _v2)(&job.cell, sizeof result));
    CU(FIND(cuMemcpyHtoD, _v2)(job.cell, &job.expected, sizeof result));
    CU(FIND(cuLaunchKernel, )(job.kernel, 2, 1, 1, 3, 1, 1, 0, NULL, next_parameters(&job, 6), NULL));
    CU(FIND(cuFakeFutureLaunch, )(job.kernel, NULL, next_parameters(&job, 1)));
    CU(FIND(cuCtxSynchronize, )());
    CU(FIND(cuMemcpyDtoH, _v2)(&result, job.cell, sizeof result));
    REQUIRE(result == job.expected);
    pass_awkward_arguments();
    printf("result %08x\n", result);
}
