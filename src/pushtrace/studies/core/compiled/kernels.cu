// The experiments that the compiler schedules, since a mistake in a barrier or a copy could hang the GPU.
//     nvcc -cubin -gencode arch=compute_90a,code=sm_90a kernels.cu -o kernels.cubin
#include "copies.cuh"
#include "ordering.cuh"
#include "products.cuh"
