/* Forking, being stopped, and ending, with work in flight. */
#include <signal.h>
#include <sys/wait.h>

#include "program.h"

enum { IN_FLIGHT = 50, STATUS = 7 };

static void reap(pid_t child)
{
    int status;

    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

/* The child acts only once the parent has moved on, when any GPPut that it inherited is stale. */
static void fork_children(bool make_ioctl)
{
    open_gpu(0);

    const struct private_table *private = private_table();
    struct job job = new_job(NULL);

    for (int i = 0; i < 10; i++) {
        int gate[2];
        char byte;

        REQUIRE(pipe(gate) == 0);
        launch(&job, 10);

        pid_t child = fork();
        if (child == 0) {
            REQUIRE(read(gate[0], &byte, 1) == 1);
            if (make_ioctl)
                private->ask_module();
            exit(0);
        }
        launch(&job, 10);
        check(&job);
        REQUIRE(write(gate[1], "", 1) == 1);
        reap(child);
        private->ask_module();
    }
    report(&job);
}

static void child_exits(void)
{
    fork_children(false);
}

static void child_makes_ioctl(void)
{
    fork_children(true);
}

static void both_use_the_gpu(void)
{
    pid_t child = fork();

    if (child)
        reap(child);
    open_gpu(0);

    struct job job = new_job(NULL);
    launch(&job, child ? 5 : 9);
    report(&job);
}

static bool is_stopped(pid_t process)
{
    char path[32], state = 0;

    snprintf(path, sizeof path, "/proc/%d/stat", process);

    FILE *file = fopen(path, "r");
    REQUIRE(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static _Noreturn void wake_on_request(pid_t parent, int requests)
{
    for (char byte; read(requests, &byte, 1) == 1;) {
        while (!is_stopped(parent))
            usleep(1000);
        kill(parent, SIGCONT);
    }
    exit(0);
}

static void stop_and_continue(void)
{
    pid_t parent = getpid(), child;
    int requests[2];

    REQUIRE(pipe(requests) == 0);
    if ((child = fork()) == 0) {
        close(requests[1]);
        wake_on_request(parent, requests[0]);
    }
    open_gpu(0);

    const struct private_table *private = private_table();
    struct job job = new_job(NULL);
    for (int i = 0; i < 5; i++) {
        REQUIRE(write(requests[1], "", 1) == 1);
        launch(&job, IN_FLIGHT);
        raise(SIGSTOP);
        private->synchronize(job.stream);
    }
    report(&job);
    close(requests[1]);
    reap(child);
}

static void leave_work_in_flight(void)
{
    open_gpu(0);

    struct job job = new_job(NULL);
    launch(&job, IN_FLIGHT);
    report(&job);
    launch(&job, IN_FLIGHT);
}

static void call_exit(void)
{
    leave_work_in_flight();
    exit(STATUS);
}

static void call_underscore_exit(void)
{
    leave_work_in_flight();
    _exit(STATUS);
}

static void be_killed(void)
{
    leave_work_in_flight();
    raise(SIGKILL);
}

/* As cudart does: the context is still in use while the process ends. */
static struct job last_job;

static void use_gpu_at_exit(void)
{
    launch(&last_job, 3);
    report(&last_job);
}

static void work_in_exit_handler(void)
{
    atexit(use_gpu_at_exit);
    open_gpu(0);
    last_job = new_job(NULL);
    launch(&last_job, 3);
}

SCENARIOS(SCENARIO(child_exits), SCENARIO(child_makes_ioctl), SCENARIO(both_use_the_gpu),
          SCENARIO(stop_and_continue), SCENARIO(call_exit), SCENARIO(call_underscore_exit),
          SCENARIO(be_killed), SCENARIO(work_in_exit_handler))
