// What the driver must refuse, and one kernel beside them that it must not. See build.sh.
#include <cstdio>

#ifdef MANAGED
__managed__ int shared_with_cpu;
#else

extern "C" __global__ void prints(int value) { printf("%d\n", value); }

// A grid-wide barrier finds its workspace in this register.
extern "C" __global__ void cooperative(unsigned *out) { asm("mov.u32 %0, %%envreg1;" : "=r"(*out)); }

extern "C" __global__ void textured(float *out, cudaTextureObject_t texture) { *out = tex1Dfetch<float>(texture, 0); }

extern "C" __global__ void harmless(int *out) { *out = 1; }
#endif
