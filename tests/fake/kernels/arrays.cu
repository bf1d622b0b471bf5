// Real code for the fake GPU's kernels on arrays. Each adds its tag, by which module/kernels.c knows it.
// nvcc -cubin -arch=sm_90 arrays.cu -o arrays.cubin
#include "../include/hardware.h"

#define KERNEL(name, tag, term) \
    extern "C" __global__ void name(unsigned *target, unsigned factor, unsigned count, const unsigned *source) \
    { \
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
        if (i < count) \
            target[i] = target[i] * factor + term + tag; \
    }

KERNEL(array_mix, TAG_MIX, source[i])
KERNEL(array_gather, TAG_GATHER, source[target[i]])
KERNEL(array_follow, TAG_FOLLOW, (*(const unsigned *const *)source)[i])
KERNEL(array_clock, TAG_CLOCK, (unsigned)clock())
