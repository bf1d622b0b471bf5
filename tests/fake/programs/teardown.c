/* Takes things away from under work in flight. The module reports whatever was stranded. */
#include <sched.h>

#include "program.h"

/* Threads made later share our one CPU, so a relay is almost sure to be behind when we strike. */
static void hog_the_cpu(void)
{
    cpu_set_t here;

    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    REQUIRE(sched_setaffinity(0, sizeof here, &here) == 0);
}

/* FAKE_TEARDOWN says how each context goes. Every other one goes with no call to give warning. */
static void contexts(void)
{
    const struct private_table *private = private_table();

    hog_the_cpu();
    for (int round = 0; round < 4; round++) {
        CUcontext context = open_gpu(0);
        struct job job = new_job(NULL);

        launch(&job, 3 + round);
        report(&job);
        launch(&job, 20);
        private->launch(job.kernel, job.stream, next_parameters(&job, 1));
        if (round % 2)
            private->destroy_context(context);
        else
            CU(cuCtxDestroy_v2(context));
    }
}

/* Each new channel stops short of where the old one got to, so a stale cursor or GPPut shows. */
static void channels(void)
{
    CUcontext context = open_gpu(0);
    struct job job = new_job(new_stream());

    for (int count = 12; count >= 0; count -= 3) {
        launch(&job, count);
        private_table()->replace_channel(job.stream);
        report(&job);
    }
    CU(cuCtxDestroy_v2(context));
}

static void ioctls(void)
{
    CUcontext context = open_gpu(0);
    const struct private_table *private = private_table();
    struct job job = new_job(NULL);
    CUdeviceptr unused;

    for (int i = 0; i < 100; i++) {
        launch(&job, 2);
        CU(cuMemAlloc_v2(&unused, 1));
        private->launch(job.kernel, job.stream, next_parameters(&job, 1));
        private->ask_module();
    }
    report(&job);
    CU(cuCtxDestroy_v2(context));
}

SCENARIOS(SCENARIO(contexts), SCENARIO(channels), SCENARIO(ioctls))
