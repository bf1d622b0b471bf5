/* Launches kernels by every kind of handle. Each one's name says how it was obtained. */
#include "program.h"

enum { LONG_NAME_LENGTH = 900 };

static struct job job;

static CUmodule launch_from_new_module(const char *name)
{
    CUmodule module;

    CU(cuModuleLoadData(&module, "image"));
    CU(cuModuleGetFunction(&job.kernel, module, name));
    launch(&job, 1);
    return module;
}

int main(void)
{
    char long_name[LONG_NAME_LENGTH + 1] = "";
    CUlibrary library;
    CUkernel kernel;

    open_gpu(0);
    job = new_job(NULL);

    CU(cuLibraryLoadData(&library, "code", NULL, NULL, 0, NULL, NULL, 0));
    CU(cuLibraryGetKernel(&job.kernel, library, "kernel_handle"));
    launch(&job, 1);
    CU(cuLibraryGetKernel(&kernel, library, "function_of_kernel"));
    CU(cuKernelGetFunction(&job.kernel, kernel));
    launch(&job, 1);

    CU(cuModuleUnload(launch_from_new_module("unloaded")));
    CUfunction stale = job.kernel;
    launch_from_new_module("same_handle_again");
    REQUIRE(job.kernel == stale);

    launch_from_new_module(memset(long_name, 'k', LONG_NAME_LENGTH));
    REQUIRE(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, job.parameters, NULL) ==
            CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(cuLaunchKernelEx(NULL, job.kernel, job.parameters, NULL) == CUDA_ERROR_INVALID_VALUE);
    report(&job);
}
