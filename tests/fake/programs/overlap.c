/* Calls that overlap for certain: a hook inside one call runs another thread to its end. */
#include <pthread.h>

#include "program.h"

enum { FLAG = 64 };

static CUcontext context;
static struct job outer, inner;
static void (*inner_work)(void);

static void *run_inner(void *unused)
{
    CU(cuCtxSetCurrent(context));
    inner_work();
    return unused;
}

static void run_other_thread(void)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, run_inner, NULL) == 0);
    pthread_join(thread, NULL);
}

static void prepare(void (*hook)(void), void (*work)(void))
{
    context = open_gpu(0);
    outer = new_job(new_stream());
    inner = new_job(new_stream());
    launch(&outer, 2);
    launch(&inner, 2);
    inner_work = work;
    private_table()->on_next_wait(hook);
}

static void finish(void)
{
    report(&outer);
    report(&inner);
}

static void launch_inner(void)
{
    launch(&inner, 5);
}

static void raise_flag(void)
{
    launch_inner();
    CU(cuStreamWriteValue32_v2(inner.stream, outer.cell + FLAG, 1, 0));
}

static void launch_privately(void)
{
    private_table()->launch(inner.kernel, inner.stream, next_parameters(&inner, 1));
}

/* The GPU cannot finish the first thread's copy until the second thread's calls have got through. */
static void copy_waits_for_other_thread(void)
{
    prepare(run_other_thread, raise_flag);
    CU(cuStreamWaitValue32_v2(outer.stream, outer.cell + FLAG, 1, 0));
    finish();
}

/* With one compute channel, both threads' entries land in the same ring during the upload. */
static void launches_during_upload(void)
{
    prepare(run_other_thread, launch_inner);
    CU(cuMemcpyHtoD_v2(outer.cell + FLAG, "data", 4));
    finish();
}

static void private_launch_during_synchronize(void)
{
    prepare(run_other_thread, launch_privately);
    CU(cuStreamSynchronize(outer.stream));
    finish();
}

/* As a profiler's callback does: calls made inside a call, on the same thread. */
static void nested(void)
{
    prepare(launch_inner, NULL);
    CU(cuMemcpyHtoD_v2(outer.cell + FLAG, "data", 4));
    finish();
}

SCENARIOS(SCENARIO(copy_waits_for_other_thread), SCENARIO(launches_during_upload),
          SCENARIO(private_launch_during_synchronize), SCENARIO(nested))
