/* threads THREADS ROUNDS [contexts]: each thread mixes launches, uploads and fills in a stream of its
 * own. If asked, the main thread makes and destroys other contexts meanwhile. */
#include <pthread.h>

#include "program.h"

enum { MAX_THREADS = 64, SCRATCH = 64, OTHER_CONTEXTS = 3 };

static CUcontext context;
static pthread_barrier_t ready;
static long rounds;

static void *work(void *argument)
{
    struct job *job = argument;

    CU(cuCtxSetCurrent(context));
    pthread_barrier_wait(&ready);
    for (long i = 0; i < rounds; i++) {
        launch(job, 2);
        CU(cuMemcpyHtoDAsync_v2(job->cell + SCRATCH, &i, sizeof i, job->stream));
        CU(cuMemsetD32Async(job->cell + SCRATCH, (unsigned)i, 4, job->stream));
        if (i % 16 == 0)
            check(job);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static struct job jobs[MAX_THREADS];
    pthread_t threads[MAX_THREADS];

    REQUIRE(argc >= 3 && atoi(argv[1]) <= MAX_THREADS);

    int count = atoi(argv[1]);
    rounds = atol(argv[2]);
    context = open_gpu(0);
    pthread_barrier_init(&ready, NULL, (unsigned)count + 1);
    for (int i = 0; i < count; i++) {
        jobs[i] = new_job(new_stream());
        REQUIRE(pthread_create(&threads[i], NULL, work, &jobs[i]) == 0);
    }
    pthread_barrier_wait(&ready);
    for (int i = 0; argc > 3 && i < OTHER_CONTEXTS; i++)
        CU(cuCtxDestroy_v2(open_gpu(0)));
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        report(&jobs[i]);
    }
    CU(cuCtxDestroy_v2(context));
}
