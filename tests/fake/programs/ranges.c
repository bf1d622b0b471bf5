/* ranges THREADS: three runs of an NVTX range, each with a range of the same name inside it. Meanwhile that
 * many other threads launch kernels and read their results. */
#include <pthread.h>
#include <stdatomic.h>

#include "nvtx_client.h"

enum { MAX_THREADS = 8 };

static CUcontext context;
static atomic_bool is_done;
static pthread_barrier_t started;

static void *work(void *job)
{
    CU(cuCtxSetCurrent(context));
    launch(job, 1);
    pthread_barrier_wait(&started);
    while (!is_done) {
        launch(job, 2);
        check(job);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int count = argc == 2 ? atoi(argv[1]) : -1;
    pthread_t threads[MAX_THREADS];
    struct job others[MAX_THREADS];

    REQUIRE(count >= 0 && count <= MAX_THREADS);
    context = open_gpu(0);
    pthread_barrier_init(&started, NULL, (unsigned)count + 1);

    struct job job = new_job(NULL);
    for (int i = 0; i < count; i++) {
        others[i] = new_job(new_stream());
        REQUIRE(pthread_create(&threads[i], NULL, work, &others[i]) == 0);
    }
    pthread_barrier_wait(&started);
    for (int run = 1; run <= 3; run++) {
        nvtx(NVTX_CORE, PUSH_A, (uintptr_t) "forward", 0);
        launch(&job, run);
        nvtx(NVTX_CORE, PUSH_A, (uintptr_t) "forward", 0);
        launch(&job, 1);
        nvtx(NVTX_CORE, RANGE_POP, 0, 0);
        launch(&job, 1);
        nvtx(NVTX_CORE, RANGE_POP, 0, 0);
    }
    is_done = true;
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    report(&job);
}
