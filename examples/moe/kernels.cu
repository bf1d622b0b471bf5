// One decoding step of a mixture-of-experts transformer. The kernels are plain, not fast.
// Matrices are [inputs][outputs]. The position is in memory, so that one batch serves for every token.
//
//     nvcc -cubin -arch=sm_90 kernels.cu -o kernels.cubin

#ifndef KERNEL
#define KERNEL extern "C" __global__ void
#endif

enum { MOST_THREADS = 256, CHOSEN = 2 };

// The sum or the largest of one value from each thread. The block's size is a power of two.
static __device__ float reduce(float value, int is_sum)
{
    __shared__ float values[MOST_THREADS];

    values[threadIdx.x] = value;
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half; half /= 2) {
        if (threadIdx.x < half) {
            float own = values[threadIdx.x], other = values[threadIdx.x + half];
            values[threadIdx.x] = is_sum ? own + other : fmaxf(own, other);
        }
        __syncthreads();
    }
    value = values[0];
    __syncthreads();
    return value;
}

static __device__ float dot(const float *vector, const float *column, int length, int stride)
{
    float sum = 0;

    for (int i = 0; i < length; i++)
        sum += vector[i] * column[i * stride];
    return sum;
}

KERNEL embed(float *x, const float *words, const float *places, const int *tokens, const int *position)
{
    int i = threadIdx.x;

    x[i] = words[tokens[*position] * blockDim.x + i] + places[*position * blockDim.x + i];
}

KERNEL normalize(float *out, const float *x)
{
    float own = x[threadIdx.x];

    out[threadIdx.x] = own * rsqrtf(__fdividef(reduce(own * own, 1), blockDim.x) + 1e-6f);
}

KERNEL project(float *out, const float *x, const float *matrix, int inputs, int adds)
{
    int j = blockIdx.x * blockDim.x + threadIdx.x;

    out[j] = (adds ? out[j] : 0) + dot(x, matrix + j, inputs, gridDim.x * blockDim.x);
}

// A block for each head, and a thread for each position of the context, which is at least `size`.
KERNEL attend(float *out, const float *qkv, float *keys, float *values, const int *position, int size)
{
    __shared__ float weights[MOST_THREADS];
    int t = threadIdx.x, now = *position, width = gridDim.x * size, head = blockIdx.x * size;

    if (t < size) {
        keys[now * width + head + t] = qkv[width + head + t];
        values[now * width + head + t] = qkv[2 * width + head + t];
    }
    __syncthreads();
    float score = t <= now ? dot(qkv + head, keys + t * width + head, size, 1) * rsqrtf(size) : -1e30f;
    weights[t] = __expf(score - reduce(score, 0));
    float total = reduce(weights[t], 1);
    if (t < size)
        out[head + t] = __fdividef(dot(weights, values + head + t, now + 1, width), total);
}

// A thread for each expert, which finds its own rank. The best two share the token by a softmax.
KERNEL route(int *chosen, float *shares, const float *scores)
{
    int own = threadIdx.x, rank = 0;

    for (int other = 0; other < (int)blockDim.x; other++)
        rank += scores[other] > scores[own] || (scores[other] == scores[own] && other < own);
    float weight = __expf(scores[own] - reduce(scores[own], 0));
    float total = reduce(rank < CHOSEN ? weight : 0, 1);
    if (rank < CHOSEN) {
        chosen[rank] = own;
        shares[rank] = __fdividef(weight, total);
    }
}

// A block for each chosen expert.
KERNEL expand(float *hidden, const float *x, const float *experts, const int *chosen, int inputs)
{
    float sum = dot(x, experts + chosen[blockIdx.x] * inputs * blockDim.x + threadIdx.x, inputs, blockDim.x);

    hidden[blockIdx.x * blockDim.x + threadIdx.x] = __fdividef(sum, 1 + __expf(-sum));
}

KERNEL contract(float *x, const float *hidden, const float *experts, const int *chosen, const float *shares,
                int inputs)
{
    for (int rank = 0; rank < CHOSEN; rank++) {
        const float *column = experts + chosen[rank] * inputs * blockDim.x + threadIdx.x;

        x[threadIdx.x] += shares[rank] * dot(hidden + rank * inputs, column, inputs, blockDim.x);
    }
}

// A thread for each word. It appends the first of the best, unless the prompt goes on.
KERNEL choose(int *tokens, int *position, const float *logits, int prompt_length)
{
    float own = logits[threadIdx.x];
    float best = -reduce(own == reduce(own, 0) ? -(float)threadIdx.x : -1e30f, 0);

    if (threadIdx.x == 0 && ++*position >= prompt_length)
        tokens[*position] = (int)best;
}
