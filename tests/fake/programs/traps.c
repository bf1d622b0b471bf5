/* Threads and SIGTRAP, as they bear on a watchpoint. */
#include <pthread.h>
#include <signal.h>

#include "program.h"

enum { THREADS = 3 };

static CUcontext context;
static pthread_barrier_t opened;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static volatile sig_atomic_t traps;

static void work(void)
{
    pthread_mutex_lock(&turn);
    CU(cuCtxSetCurrent(context));

    struct job job = new_job(new_stream());
    launch(&job, 5);
    report(&job);
    pthread_mutex_unlock(&turn);
}

static void *work_in_thread(void *unused)
{
    work();
    return unused;
}

static void *work_with_a_child(void *unused)
{
    pthread_t child;

    pthread_barrier_wait(&opened);
    work();
    REQUIRE(pthread_create(&child, NULL, work_in_thread, NULL) == 0);
    pthread_join(child, NULL);
    return unused;
}

static void threads_before_and_after(void)
{
    pthread_t threads[2 * THREADS];

    pthread_barrier_init(&opened, NULL, 2 * THREADS + 1);
    for (int i = 0; i < 2 * THREADS; i++) {
        if (i == THREADS)
            context = open_gpu(0);
        REQUIRE(pthread_create(&threads[i], NULL, work_with_a_child, NULL) == 0);
    }
    pthread_barrier_wait(&opened);
    for (int i = 0; i < 2 * THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void *race(void *job)
{
    CU(cuCtxSetCurrent(context));
    pthread_barrier_wait(&opened);
    launch(job, 500);
    return NULL;
}

static void doorbell_goes_to_the_gpu(void)
{
    pthread_t threads[THREADS];
    struct job jobs[THREADS];

    context = open_gpu(0);
    pthread_barrier_init(&opened, NULL, THREADS + 1);

    struct job own = new_job(NULL);
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = new_job(new_stream());
        REQUIRE(pthread_create(&threads[i], NULL, race, &jobs[i]) == 0);
    }
    pthread_barrier_wait(&opened);
    private_table()->write_from_gpu(own.cell, 1);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        report(&jobs[i]);
    }
}

static void count_trap(int number)
{
    traps += number == SIGTRAP;
}

static void handled(void)
{
    signal(SIGTRAP, count_trap);
    context = open_gpu(0);
    work();
    raise(SIGTRAP);
    REQUIRE(signal(SIGTRAP, SIG_IGN) == count_trap && traps == 1);
    raise(SIGTRAP);
    work();
    signal(SIGTRAP, count_trap);
    __asm__ volatile("int3");
    work();
    REQUIRE(traps == 2);
}

static sigset_t block_trap(void)
{
    sigset_t trap;

    sigemptyset(&trap);
    sigaddset(&trap, SIGTRAP);
    REQUIRE(sigprocmask(SIG_BLOCK, &trap, NULL) == 0);
    return trap;
}

static void blocked(void)
{
    sigset_t trap = block_trap();

    signal(SIGTRAP, count_trap);
    context = open_gpu(0);
    raise(SIGTRAP);
    work();
    REQUIRE(traps == 0);
    REQUIRE(sigprocmask(SIG_UNBLOCK, &trap, NULL) == 0 && traps == 1);
    work();
}

static void breakpoint(void)
{
    context = open_gpu(0);
    work();
    __asm__ volatile("int3");
    puts("survived");
}

static void breakpoint_while_blocked(void)
{
    signal(SIGTRAP, count_trap);
    block_trap();
    breakpoint();
}

static void breakpoint_while_ignored(void)
{
    signal(SIGTRAP, SIG_IGN);
    breakpoint();
}

SCENARIOS(SCENARIO(threads_before_and_after), SCENARIO(handled), SCENARIO(blocked), SCENARIO(breakpoint),
          SCENARIO(breakpoint_while_blocked), SCENARIO(breakpoint_while_ignored),
          SCENARIO(doorbell_goes_to_the_gpu))
