/* truncated FILE SIZE SITUATION: cuts the recording or the control file short, and goes on with its work. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "program.h"

enum { LAUNCHES = 3000, THREADS = 3 };

static CUcontext context;
static struct job job;
static const char *path;
static long size;

static void cut(void)
{
    REQUIRE(truncate(path, size) == 0);
}

static void cut_and_work(void)
{
    cut();
    CU(cuCtxSetCurrent(context));
    launch(&job, LAUNCHES);
}

static void in_thread(void *(*body)(void *))
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, body, NULL) == 0);
    pthread_join(thread, NULL);
}

static void *block_and_work(void *raw)
{
    sigset_t mask;

    sigfillset(&mask);
    if (raw)
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(uint64_t));
    else
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
    cut_and_work();
    REQUIRE(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && sigismember(&mask, SIGBUS));
    return NULL;
}

static void *block_raw_and_work(void *unused)
{
    (void)unused;
    return block_and_work("raw");
}

static void blocked(void)
{
    in_thread(block_and_work);
}

static void blocked_raw(void)
{
    in_thread(block_raw_and_work);
}

static void cut_and_exit(int number)
{
    (void)number;
    report(&job);
    cut();
    _exit(0);
}

static void exit_in_handler(void)
{
    struct sigaction action = {.sa_handler = cut_and_exit};

    sigfillset(&action.sa_mask);
    sigaction(SIGTERM, &action, NULL);
    raise(SIGTERM);
}

/* The recorder's own thread is the first to touch the file. */
static void idle(void)
{
    cut();
    usleep(250 * 1000);
    launch(&job, LAUNCHES);
}

/* A submission outside any call first touches the file under the recorder's locks, or in its signal handler. */
static void outside_calls(void)
{
    cut();
    private_table()->launch(job.kernel, job.stream, next_parameters(&job, 1));
    launch(&job, LAUNCHES);
}

static void *work_alone(void *unused)
{
    CU(cuCtxSetCurrent(context));

    struct job own = new_job(new_stream());
    launch(&own, LAUNCHES);
    check(&own);
    return unused;
}

static void among_threads(void)
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, work_alone, NULL) == 0);
    launch(&job, LAUNCHES / 10);
    cut_and_work();
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static atomic_bool has_ended;

static void *zero_newest_records(void *unused)
{
    enum { END_OFFSET = 64 };
    static const char zeros[1024];
    int file = open(path, O_RDWR);

    for (uint64_t end; !has_ended;) {
        REQUIRE(pread(file, &end, sizeof end, END_OFFSET) == sizeof end);
        /* The recorder would stop if it found zeros in a record that begins one of its steps. */
        if (end % (64 << 10) > 8 << 10)
            REQUIRE(pwrite(file, zeros, sizeof zeros, (off_t)(end - sizeof zeros)) == sizeof zeros);
    }
    return unused;
}

/* A truncation zeroes a record once, at any moment while it is written. This does so all the time. */
static void zeroed(void)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, zero_newest_records, NULL) == 0);
    launch(&job, LAUNCHES);
    check(&job);
    has_ended = true;
    pthread_join(thread, NULL);
}

/* This is what a cut leaves if it comes just before the recorder grows the file. */
static void refill(void)
{
    static const char zeros[4096];
    int file = open(path, O_RDWR);

    launch(&job, LAUNCHES);
    check(&job);
    for (off_t at = size, end = lseek(file, 0, SEEK_END); at + (off_t)sizeof zeros <= end; at += sizeof zeros)
        REQUIRE(pwrite(file, zeros, sizeof zeros, at) == sizeof zeros);
}

static void refill_and_work(void)
{
    refill();
    launch(&job, LAUNCHES);
}

static void after_a_lap(void)
{
    launch(&job, 6 * LAUNCHES);
    cut_and_work();
}

static volatile char *own_page;
static sigjmp_buf recovery;

static void fault(void)
{
    own_page = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0);
    *own_page = 1;
}

static void recover(int number, siginfo_t *info, void *unused)
{
    (void)unused;
    REQUIRE(number == SIGBUS && own_page && info->si_addr == own_page);
    siglongjmp(recovery, 1);
}

static void own_handler(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO}, NULL);
    cut_and_work();
    if (!sigsetjmp(recovery, true)) {
        fault();
        REQUIRE(!"a fault");
    }
}

static void own_crash(void)
{
    cut_and_work();
    report(&job);
    fault();
}

static const struct scenario situations[] = {
    {"plain", cut_and_work}, SCENARIO(blocked), SCENARIO(blocked_raw), SCENARIO(exit_in_handler), SCENARIO(idle),
    SCENARIO(outside_calls), SCENARIO(among_threads), SCENARIO(after_a_lap), SCENARIO(own_handler),
    SCENARIO(own_crash), SCENARIO(zeroed), SCENARIO(refill), SCENARIO(refill_and_work),
};

int main(int argc, char **argv)
{
    const struct scenario *situation = situations;
    glob_t files;

    REQUIRE(argc == 4);
    context = open_gpu(0);
    job = new_job(new_stream());
    launch(&job, 100);
    check(&job);
    REQUIRE(glob("trace/*.pushtrace", 0, NULL, &files) == 0);
    path = strcmp(argv[1], "control") == 0 ? getenv("PUSHTRACE_CONTROL") : files.gl_pathv[0];
    size = atol(argv[2]);
    while (strcmp(situation->name, argv[3]) != 0)
        REQUIRE(++situation < situations + sizeof situations / sizeof *situations);
    situation->run();
    report(&job);
}
