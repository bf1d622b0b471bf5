// Real code for the fake GPU's kernels on arrays. Each adds its tag, by which module/kernels.c knows it.
// nvcc -cubin -arch=sm_90 arrays.cu -o arrays.cubin
#include "../include/hardware.h"

#define KERNEL(name, tag, value) \
    extern "C" __global__ void name(unsigned *target, unsigned factor, unsigned count, const unsigned *source) \
    { \
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
        if (i < count) \
            target[i] = value + tag; \
    }

KERNEL(array_mix, TAG_MIX, target[i] * factor + source[i])
KERNEL(array_gather, TAG_GATHER, target[i] * factor + source[target[i]])
KERNEL(array_follow, TAG_FOLLOW, target[i] * factor + (*(const unsigned *const *)source)[i])
KERNEL(array_clock, TAG_CLOCK, target[i] * factor + (unsigned)clock())
KERNEL(array_set, TAG_SET, source[i])
