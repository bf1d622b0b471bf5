/* Submitting with signals blocked. A fault would kill such a thread, whatever the handler. */
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "program.h"

static CUcontext context;
static struct job job;

static void start(void)
{
    context = open_gpu(0);
    job = new_job(new_stream());
    launch(&job, 1);
}

static sigset_t everything(void)
{
    sigset_t set;

    sigfillset(&set);
    return set;
}

static bool is_blocked(int number)
{
    sigset_t mask;

    REQUIRE(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0);
    return sigismember(&mask, number);
}

static void block_everything(void)
{
    sigset_t all = everything();

    REQUIRE(pthread_sigmask(SIG_SETMASK, &all, NULL) == 0);
}

static void *work_blocked(void *unused)
{
    REQUIRE(is_blocked(SIGSEGV) && is_blocked(SIGUSR1));
    CU(cuCtxSetCurrent(context));
    launch(&job, 3);
    private_table()->launch(job.kernel, job.stream, next_parameters(&job, 1));
    report(&job);
    REQUIRE(is_blocked(SIGSEGV) && is_blocked(SIGUSR1));
    return unused;
}

static void in_thread(void *(*body)(void *), const pthread_attr_t *attributes)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, attributes, body, NULL) == 0);
    pthread_join(thread, NULL);
}

static void *block_and_work(void *unused)
{
    block_everything();
    return work_blocked(unused);
}

static void by_pthread_sigmask(void)
{
    start();
    in_thread(block_and_work, NULL);
    REQUIRE(!is_blocked(SIGSEGV));
}

static void by_sigprocmask(void)
{
    sigset_t all = everything(), before;

    start();
    REQUIRE(sigprocmask(SIG_BLOCK, &all, &before) == 0 && !sigismember(&before, SIGSEGV));
    work_blocked(NULL);
    REQUIRE(sigprocmask(SIG_SETMASK, &before, NULL) == 0 && !is_blocked(SIGSEGV));
}

static void before_context(void)
{
    block_everything();
    start();
    work_blocked(NULL);
}

static void inherited(void)
{
    start();
    block_everything();
    in_thread(work_blocked, NULL);
}

static void by_thread_attribute(void)
{
    sigset_t all = everything();
    pthread_attr_t attributes;

    start();
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    in_thread(work_blocked, &attributes);
}

/* Not even through libc's syscall(), as a runtime with its own threads would do it. */
static void *block_raw_and_work(void *unused)
{
    uint64_t all = UINT64_MAX;
    register long size __asm__("r10") = sizeof all;
    long result = SYS_rt_sigprocmask;

    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(SIG_SETMASK), "S"(&all), "d"(0L), "r"(size)
                     : "rcx", "r11", "memory");
    REQUIRE(result == 0);
    return work_blocked(unused);
}

static void by_raw_syscall(void)
{
    start();
    in_thread(block_raw_and_work, NULL);
}

static void work_in_handler(int number)
{
    REQUIRE(number == SIGUSR1);
    launch(&job, 3);
}

static void by_handler_mask(void)
{
    start();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = work_in_handler, .sa_mask = everything()}, NULL);
    raise(SIGUSR1);
    REQUIRE(!is_blocked(SIGSEGV));
    report(&job);
}

/* With every thread of ours blocking it, only a recorder's thread could take the signal, and die. */
static void signal_waits_for_us(void)
{
    sigset_t wanted;
    int number;

    start();
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGUSR1);
    report(&job);
    REQUIRE(sigwait(&wanted, &number) == 0 && number == SIGUSR1);
}

static void must_not_run(int number)
{
    _exit(number);
}

static void crash_while_blocked(void)
{
    static int *volatile nowhere;

    start();
    signal(SIGSEGV, must_not_run);
    block_and_work(NULL);
    puts("crashing");
    *nowhere = 1;
}

SCENARIOS(SCENARIO(by_pthread_sigmask), SCENARIO(by_sigprocmask), SCENARIO(before_context),
          SCENARIO(inherited), SCENARIO(by_thread_attribute), SCENARIO(by_raw_syscall),
          SCENARIO(by_handler_mask), SCENARIO(signal_waits_for_us), SCENARIO(crash_while_blocked))
