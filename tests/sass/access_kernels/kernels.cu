// For test_access.py, which compiles it. It includes nothing, so that this is quick.
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL add(float *to, const float *a, const float *b, int count)
{
    if (THREAD < count)
        to[THREAD] = a[THREAD] + b[THREAD];
}

KERNEL increment_from(int *values, int first)
{
    values[first + THREAD]++;
}

KERNEL grid_stride(int *values, int count)
{
    for (int index = THREAD; index < count; index += gridDim.x * blockDim.x)
        values[index] = index;
}

KERNEL after_loop(int *values, int *other, int count)
{
    int index = threadIdx.x;
    for (; index < count; index += index % 3 + 32)
        values[index] = 1;
    if (other)
        other[index] = 2;
    else
        values[index - 1] = 3;
}

KERNEL columns(short *matrix, int width, int pitch, int count)
{
    if (int index = THREAD; index < count)
        matrix[index / width * pitch + index % width] = 1;
}

KERNEL rows_twice(int *to, const int *from, int pitch)
{
    to[THREAD] = from[blockIdx.x / 2 * pitch + threadIdx.x];
}

struct Scaling {
    float *unused;
    const float *old;
    float beta;
    float *to;
};

KERNEL scale(Scaling given)
{
    given.to[THREAD] = given.beta != 0 ? given.beta * given.old[THREAD] : 0;
}

struct Table {
    int *tensors[32];
    int counts[32];
    unsigned char tensor_of_block[64];
};

KERNEL for_each(Table table)
{
    int tensor = table.tensor_of_block[blockIdx.x];
    if (threadIdx.x < table.counts[tensor])
        table.tensors[tensor][threadIdx.x] = 0;
}

KERNEL between(int *begin, int *end)
{
    for (int *each = begin + threadIdx.x; each < end; each += blockDim.x)
        *each = 0;
}

KERNEL scatter(float *to, const int *indexes)
{
    to[indexes[THREAD]] = 1;
}

KERNEL through_memory(float **pointers)
{
    pointers[blockIdx.x][threadIdx.x] = 1;
}

// Its arrays are in local memory, since their indexes are not constants.
KERNEL through_stack(int *first, int *second, int which, int changed, const int *loaded)
{
    int *volatile pointers[2] = {first, second};
    volatile int starts[2] = {8, 16};
    starts[loaded ? *loaded : changed] = 100;
    pointers[which][starts[which] + threadIdx.x] = 1;
}

__device__ float table[64];

KERNEL read_table(float *to)
{
    to[threadIdx.x] = table[threadIdx.x];
}

KERNEL write_table()
{
    table[threadIdx.x] = 1;
}

KERNEL up_to_loaded_count(int *to, const int *count, int *after)
{
    for (int index = threadIdx.x; index < *count; index += blockDim.x)
        to[index] = index;
    after[threadIdx.x] = 1;
}

extern "C" __device__ void __assertfail(const char *, const char *, unsigned, const char *, size_t);

KERNEL checked(int *to, const int *from)
{
    if (from[THREAD] < 0)
        __assertfail("", "", 0, "", 1);
    to[THREAD] = 1;
}

KERNEL await_flag(volatile int *flag, int *count, float4 *to, const float4 *from)
{
    while (!*flag) {}
    atomicAdd(count, 1);
    to[THREAD] = __ldcg(from + THREAD);
}

KERNEL endless(int *values)
{
    for (unsigned index = 0;; index++)
        values[index % 4] = index;
}

#if __CUDA_ARCH__ >= 800
KERNEL asynchronous(const int4 *from, int count)
{
    __shared__ int4 tile[64];
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((int)__cvta_generic_to_shared(tile + threadIdx.x)),
                 "l"(from + threadIdx.x), "r"(threadIdx.x < count ? 16 : 0));
}
#endif

#if __CUDA_ARCH__ == 900
struct alignas(64) TensorMap {
    char bytes[128];
};

KERNEL tiles(const __grid_constant__ TensorMap from, const __grid_constant__ TensorMap unused,
             const __grid_constant__ TensorMap to)
{
    __shared__ alignas(128) char tile[4096 + 8];
    int at = __cvta_generic_to_shared(tile), row = blockIdx.x * 8;
    if (threadIdx.x)
        return;
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2}], [%3];"
                 ::"r"(at), "l"(&from), "r"(row), "r"(at + 4096));
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];" ::"l"(&to), "r"(row), "r"(at));
}

KERNEL bulk(char *to, const char *from, int bytes)
{
    __shared__ alignas(128) char tile[4096 + 8];
    int at = __cvta_generic_to_shared(tile);
    if (threadIdx.x)
        return;
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(at), "l"(from + blockIdx.x * bytes), "r"(bytes), "r"(at + 4096));
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to + blockIdx.x * bytes), "r"(at), "r"(bytes));
}
#endif
