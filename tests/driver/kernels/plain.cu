// Kernels for the driver's tests: one for each thing that a loader must get right. See build.sh.

// The kernel of the recorded programs, so that our launch of it can be compared with libcuda's.
__global__ void scale(float *values, float factor, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] *= factor;
}

// What the fake GPU computes for any kernel. It dawdles between its read and its write, so that a
// launch which is lost, repeated, reordered or overlapped changes the result.
extern "C" __global__ void fold(unsigned *cell, unsigned value, unsigned unused)
{
    if (threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z)
        return;
    unsigned before = *(volatile unsigned *)cell;
    __nanosleep(20000);
    *cell = before * 31 + value + gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
}

struct pair {
    float x, y;
};

extern "C" __global__ void echo(char a, double *out, short b, double c, int d, pair e, long long f, float g)
{
    double all[] = {(double)a, (double)b, c, (double)d, e.x, e.y, (double)f, g};
    for (int i = 0; i < 8; i++)
        out[i] = all[i];
}

// Reverses 256 words through static shared memory, and the next `count` through dynamic.
extern "C" __global__ void __launch_bounds__(256) reverse(int *values, int count)
{
    __shared__ int fixed[256];
    extern __shared__ int sized[];
    fixed[threadIdx.x] = values[threadIdx.x];
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        sized[i] = values[256 + i];
    __syncthreads();
    values[threadIdx.x] = fixed[255 - threadIdx.x];
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        values[256 + i] = sized[count - 1 - i];
}

// An array with an index that is known only at run time lives in local memory.
template <int WORDS> __device__ __forceinline__ void pick(int *values)
{
    volatile int own[WORDS];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
    for (int k = 0; k < WORDS; k++)
        own[k] = i + k;
    values[i] = own[(unsigned)values[i] % WORDS];
}

extern "C" __global__ void small_stack(int *values) { pick<64>(values); }
extern "C" __global__ void large_stack(int *values) { pick<512>(values); }
