/* Launches from two lines, and prints their numbers. */
#include "program.h"

#define LAUNCH_HERE(job) \
    (CU(cuLaunchKernel(job.kernel, 1, 1, 1, 1, 1, 1, 0, NULL, next_parameters(&job, 1), NULL)), \
     printf("%d\n", __LINE__))

int main(void)
{
    open_gpu(0);

    struct job job = new_job(NULL);
    for (int i = 0; i < 2; i++) {
        LAUNCH_HERE(job);
        LAUNCH_HERE(job);
    }
    check(&job);
}
