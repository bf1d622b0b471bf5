// Kernels to mutate. One warp turns eight rows of 32 words into eight others, as answers.py does.
//     nvcc -cubin -arch=sm_90 kernels.cu -o kernels.cubin
// They have no branch or barrier, and they store where they loaded, so each address is computed once, first.
#include <cuda_fp16.h>

constexpr int ROWS = 8, LANES = 32;
constexpr unsigned WARP = 0xffffffff;

#define KERNEL(name)                                                         \
  __device__ __forceinline__ void name##_rows(unsigned (&x)[ROWS]);          \
  extern "C" __global__ __launch_bounds__(LANES) void name(unsigned* rows) { \
    unsigned* column = rows + threadIdx.x;                                   \
    unsigned x[ROWS];                                                        \
    for (int row = 0; row < ROWS; row++) x[row] = column[row * LANES];       \
    name##_rows(x);                                                          \
    for (int row = 0; row < ROWS; row++) column[row * LANES] = x[row];       \
  }                                                                          \
  __device__ __forceinline__ void name##_rows(unsigned (&x)[ROWS])

KERNEL(integers) {
  x[0] = x[0] * x[1] + x[2];
  x[1] = __funnelshift_l(x[0], x[1], 7) ^ x[3];
  unsigned long long wide = 1ull * x[0] * x[1] + x[4];
  x[2] = wide >> 32;
  x[3] = x[2] < x[5] ? wide : x[6];
  x[4] = __popc(x[3]) + __umulhi(x[3], x[7]);
  x[5] = min(x[4], x[5]) * x[2];
  x[6] = __brev(x[5]) + x[6];
  x[7] = x[6] * x[6] + x[0];
}

// Each result replaces a source, which is where reuse can go stale.
KERNEL(recurrences) {
  for (int step = 0; step < ROWS; step++) x[0] = x[0] * x[1] + x[2];
  for (int step = 0; step < ROWS; step++) x[0] = __funnelshift_l(x[0], x[3], x[4]);
  for (int row = 1; row < ROWS; row++) x[row] += x[0];
}

// Every value is a small whole number, so no rounding has a say.
template <class Real>
__device__ __forceinline__ void polynomial(unsigned (&x)[ROWS]) {
  Real a = x[0] & 3, b = x[1] & 3, sum = x[2] & 15;
  for (int row = 0; row < ROWS; row++) {
    sum = sum * a + b;
    if (row % 3 == 2) sum = sum > Real(x[row] & 63) ? sum - b : sum + a;
    x[row] ^= unsigned(sum);
  }
}

KERNEL(floats) { polynomial<float>(x); }
KERNEL(doubles) { polynomial<double>(x); }

__device__ __forceinline__ __half2 small_pair(unsigned word) {
  return __floats2half2_rn(word & 1, word >> 1 & 3);
}

KERNEL(halves) {
  __half2 a = small_pair(x[0]), b = small_pair(x[1]), sum = small_pair(x[2]);
  for (int row = 0; row < ROWS / 2; row++) {
    sum = __hfma2(sum, a, b);
    sum = __hadd2(sum, a);
    x[row] ^= unsigned(__low2float(sum) + __high2float(sum));
  }
}

KERNEL(exchanges) {
  for (int row = 1; row < ROWS - 2; row++) x[row] += __shfl_xor_sync(WARP, x[row - 1], row) * x[row + 1];
  x[6] ^= __ballot_sync(WARP, x[5] < x[0]);
  unsigned total = __reduce_add_sync(WARP, x[6]);
  x[7] += (total >> 3 ^ total) * total;
}

extern "C" __global__ __launch_bounds__(LANES) void staging(unsigned* rows) {
  __shared__ unsigned scratch[ROWS * LANES];
  volatile unsigned *own = scratch + threadIdx.x, *column = rows + threadIdx.x;
  unsigned x = 0;
  for (int row = 0; row < ROWS; row++) own[row * LANES] = x = x * 3 + column[row * LANES];
  for (int row = 0; row < ROWS; row++) column[row * LANES] = x = x * 5 + own[row * LANES];
  own[0] = x;
}

KERNEL(products) {
  for (int twice = 0; twice < 2; twice++)
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3])
        : "r"(x[4] ^ x[7]), "r"(x[5] + twice), "r"(x[6]));
  x[7] += x[0] ^ x[3];
}
