// Has each thing that names an offset in the code: jump tables, calls, and a warp's shuffle. See build.py.
__constant__ float steps[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__device__ float bias = 0.25f;

__device__ __noinline__ float squared(float x) { return x * x + bias; }

extern "C" __global__ void branchy(float *values)
{
    float x = __shfl_xor_sync(~0u, values[threadIdx.x], 1);
    int which = threadIdx.x % 8;
    asm("" : "+r"(which));  // With its range known, the compiler makes no table.
    switch (which) {
    case 0: x = squared(x); break;
    case 1: x = 7 / x; break;
    case 2: x += steps[threadIdx.x / 8]; break;
    case 3: x = squared(x + 1) - 3; break;
    case 4: x *= bias; break;
    case 5: x = sqrtf(x); break;
    case 6: x = fminf(x, 9); break;
    case 7: x = -x; break;
    }
    values[threadIdx.x] = x;
}
