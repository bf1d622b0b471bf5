/* children WAY PROGRAM [bare]: runs `PROGRAM 2 1` in a child that it starts in that way.
 * A bare child's environment holds only what the fake driver needs. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "program.h"

#define ARGUMENTS program, "2", "1", NULL

static const char *way;
static char *program;

static bool way_is(const char *name)
{
    return strcmp(way, name) == 0;
}

static void empty_environment(void)
{
    const char *log = getenv("FAKE_LOG"), *sanitizer = getenv("ASAN_OPTIONS"), *preloads = getenv("LD_PRELOAD");
    const char *module = strrchr(preloads, ':');

    REQUIRE(clearenv() == 0 && setenv("FAKE_LOG", log, 1) == 0);
    REQUIRE(!sanitizer || setenv("ASAN_OPTIONS", sanitizer, 1) == 0);
    REQUIRE(setenv("LD_PRELOAD", module ? module + 1 : preloads, 1) == 0);
}

static _Noreturn void exec_program(void)
{
    char *arguments[] = {ARGUMENTS};

    if (way_is("execve") || way_is("vfork") || way_is("in_place"))
        execve(program, arguments, environ);
    else if (way_is("execv"))
        execv(program, arguments);
    else if (way_is("execvp"))
        execvp(program, arguments);
    else if (way_is("execvpe"))
        execvpe(program, arguments, environ);
    else if (way_is("execl"))
        execl(program, ARGUMENTS);
    else if (way_is("execlp"))
        execlp(program, ARGUMENTS);
    else if (way_is("execle"))
        execle(program, ARGUMENTS, environ);
    else if (way_is("fexecve"))
        fexecve(open(program, O_RDONLY), arguments, environ);
    else if (way_is("execveat"))
        execveat(AT_FDCWD, program, arguments, environ, 0);
    _exit(127);
}

static int run_child(void)
{
    char *arguments[] = {ARGUMENTS}, *command;
    int status;
    pid_t child;

    REQUIRE(asprintf(&command, "'%s' 2 1", program) > 0);
    if (way_is("system"))
        return system(command);
    if (way_is("popen"))
        return pclose(popen(command, "w"));
    if (way_is("posix_spawn"))
        REQUIRE(posix_spawn(&child, program, NULL, NULL, arguments, environ) == 0);
    else if (way_is("posix_spawnp"))
        REQUIRE(posix_spawnp(&child, program, NULL, NULL, arguments, environ) == 0);
    else if (way_is("in_place") || (child = way_is("vfork") ? vfork() : fork()) == 0)
        exec_program();
    REQUIRE(waitpid(child, &status, 0) == child);
    return status;
}

int main(int argc, char **argv)
{
    static struct job job;

    REQUIRE(argc >= 3);
    way = argv[1];
    program = argv[2];
    open_gpu(0);
    if (argc > 3)
        empty_environment();
    job = new_job(NULL);
    launch(&job, 20);
    if (way_is("missing"))
        REQUIRE(execl("/missing", "missing", NULL) == -1 && errno == ENOENT);
    else
        REQUIRE(run_child() == 0);
    launch(&job, 20);
    report(&job);
    if (way_is("missing"))
        abort();
}
