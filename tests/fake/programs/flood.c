/* flood THREADS COUNT [aloud]: each thread sends COUNT small fills, whose values follow from their places in
 * its sequence. The peak of resident memory goes to standard error.
 * If aloud, a thread prints its id after each fill, and the program waits at the end to be killed. */
#include <pthread.h>

#include "program.h"

enum { MAX_THREADS = 8 };

#define VALUE_MULTIPLIER 0x9e3779b1u

static CUcontext context;
static pthread_barrier_t ready;
static uint32_t count;
static bool aloud;

static void *flood(void *argument)
{
    struct job *job = argument;

    CU(cuCtxSetCurrent(context));
    pthread_barrier_wait(&ready);
    for (uint32_t i = 0; i < count; i++) {
        CU(cuMemsetD32Async(job->cell, job->expected = i * VALUE_MULTIPLIER, 1, job->stream));
        if (aloud)
            dprintf(STDOUT_FILENO, "%d\n", gettid());
    }
    CU(cuStreamSynchronize(job->stream));
    return NULL;
}

int main(int argc, char **argv)
{
    struct job jobs[MAX_THREADS];
    pthread_t threads[MAX_THREADS];

    REQUIRE(argc >= 3 && atoi(argv[1]) <= MAX_THREADS);

    int thread_count = atoi(argv[1]);
    count = (uint32_t)atol(argv[2]);
    aloud = argc > 3;
    context = open_gpu(0);
    pthread_barrier_init(&ready, NULL, (unsigned)thread_count);
    for (int i = 0; i < thread_count; i++) {
        jobs[i] = new_job(new_stream());
        REQUIRE(pthread_create(&threads[i], NULL, flood, &jobs[i]) == 0);
    }
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < thread_count; i++)
        check(&jobs[i]);
    if (aloud)
        pause();
    fprintf(stderr, "%ld bytes\n", status_bytes("VmHWM:") + status_bytes("VmPTE:"));
}
