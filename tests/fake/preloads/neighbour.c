/* Another preload library, which finds what it wraps by RTLD_NEXT. If that is resolved as though
 * someone else had asked, it gets its own function back or skips a library. */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "../programs/program.h"

static unsigned launches;
static _Atomic unsigned ioctls;

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    static _Thread_local bool inside;
    launch_function *next = dlsym(RTLD_NEXT, "cuLaunchKernel");

    REQUIRE(next && !inside);
    inside = true;
    launches++;

    CUresult result = next(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                           parameters, extra);
    inside = false;
    return result;
}

__attribute__((visibility("default"))) int ioctl(int fd, unsigned long request, ...)
{
    static _Thread_local bool inside;
    __typeof__(ioctl) *next = dlsym(RTLD_NEXT, "ioctl");
    va_list arguments;

    REQUIRE(next && !inside);
    inside = true;
    ioctls += _IOC_TYPE(request) == 'F';
    va_start(arguments, request);

    int result = next(fd, request, va_arg(arguments, void *));
    va_end(arguments);
    inside = false;
    return result;
}

__attribute__((destructor)) static void sum_up(void)
{
    if (launches)
        printf("the neighbour saw %u launches and %u RM ioctls\n", launches, ioctls);
}
