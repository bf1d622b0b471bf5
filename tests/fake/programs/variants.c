/* Links directly to the per-thread variants, and to functions with awkward signatures. */
#include "program.h"

int main(void)
{
    struct texture texture;
    CUtensorMap map;
    uint32_t result;

    open_gpu(0);

    struct job job = new_job(NULL);
    job.expected = 9;
    CU(cuMemcpyHtoD_v2_ptds(job.cell, &job.expected, sizeof result));
    CU(cuLaunchKernel_ptsz(job.kernel, 2, 1, 1, 3, 1, 1, 0, NULL, next_parameters(&job, 6), NULL));
    CU(cuStreamSynchronize_ptsz(NULL));
    CU(cuMemcpyDtoH_v2_ptds(&result, job.cell, sizeof result));
    REQUIRE(result == job.expected);

    CU(cuTexRefSetMipmapLevelClamp(&texture, 1.5f, -2.25f));
    CU(cuTensorMapEncodeIm2col(&map, 1, 2, (void *)3, &(uint64_t){4}, &(uint64_t){5}, &(int){6}, &(int){7}, 8,
                               9, &(uint32_t){10}, 11, 12, 13, 14));
    for (unsigned i = 0; i < 14; i++)
        REQUIRE(map.opaque[i] == i + 1);
    printf("result %08x, clamp %g to %g\n", result, texture.lowest, texture.highest);
}
