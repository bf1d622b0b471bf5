// Variables and calls: what needs relocations and constant banks. See build.sh.

__constant__ int weights[4] = {2, 3, 5, 7};
__device__ int offsets[4] = {100, 200, 300, 400};
__device__ int *last_offset = &offsets[3];
__device__ int visits;

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int negated(int x) { return -x; }
__device__ int (*functions[2])(int) = {twice, negated};

extern "C" __global__ void weigh(int *values)
{
    int i = threadIdx.x;
    values[i] = values[i] * weights[i % 4] + offsets[i % 4] + twice(*last_offset);
    atomicAdd(&visits, 1);
}

extern "C" __global__ void dispatch(int *values) { values[threadIdx.x] = functions[threadIdx.x % 2](values[threadIdx.x]); }
