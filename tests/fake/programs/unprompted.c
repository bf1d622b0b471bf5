/* Work that comes with no warning: after a long quiet, outside any call, or from the GPU itself. */
#include <time.h>

#include "program.h"

/* Too short a sleep could only make the test weaker, never make it fail. */
static void go_quiet(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
}

static void blocking_copy_after_quiet(void)
{
    open_gpu(0);

    struct job job = new_job(NULL);
    job.expected = 1234;
    go_quiet();
    CU(cuMemcpyHtoD_v2(job.cell, &job.expected, sizeof job.expected));
    go_quiet();
    report(&job);
}

static void private_launch_after_quiet(void)
{
    open_gpu(0);

    const struct private_table *private = private_table();
    struct job job = new_job(NULL);
    go_quiet();
    private->launch(job.kernel, job.stream, next_parameters(&job, 1));
    private->synchronize(job.stream);
    report(&job);
}

static void private_between_calls(void)
{
    open_gpu(0);

    const struct private_table *private = private_table();
    struct job job = new_job(NULL);
    for (int i = 0; i < 100; i++) {
        launch(&job, 1);
        private->launch(job.kernel, job.stream, next_parameters(&job, 1));
    }
    report(&job);
}

static void ring_from_gpu(void)
{
    struct job job = new_job(NULL);

    launch(&job, 3);
    check(&job);
    private_table()->write_from_gpu(job.cell, job.expected = 77);
    launch(&job, 3);
    report(&job);
}

static void gpu_rings_then_exit(void)
{
    open_gpu(0);
    ring_from_gpu();
}

static void gpu_rings_then_destroy(void)
{
    CUcontext context = open_gpu(0);

    ring_from_gpu();
    CU(cuCtxDestroy_v2(context));
}

SCENARIOS(SCENARIO(blocking_copy_after_quiet), SCENARIO(private_launch_after_quiet),
          SCENARIO(private_between_calls), SCENARIO(gpu_rings_then_exit), SCENARIO(gpu_rings_then_destroy))
