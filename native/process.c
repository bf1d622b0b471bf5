#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "api/kernels.h"
#include "faults.h"
#include "gpu/driver.h"
#include "gpu/parameter_sizes.h"
#include "masks.h"
#include "next.h"
#include "sink.h"
#include "system.h"
#include "thread.h"

/* capture/launch.py sets the variables and looks for the marker. */
#define DIRECTORY_VARIABLE "PUSHTRACE_DIRECTORY"
#define MODE_VARIABLE "PUSHTRACE_MODE"
#define LOADED_MARKER ".loaded"

enum { COMMAND_LINE_LIMIT = 64 << 10 };

enum requested_mode requested_mode;
atomic_bool recording_started;
uint32_t fork_generation;

static char directory[PATH_MAX];
static pid_t owner;
static struct lock starting;
static atomic_bool start_failed;

static void forget_parent(void)
{
    owner = getpid();
    fork_generation++;
    this_thread = (struct thread){0};
    starting = (struct lock){0};
    faults_reset_lock();
    if (recording_started) {
        recording_started = false;
        driver_forget();
        kernels_forget();
    }
    sink_forget();
}

static void read_settings(void)
{
    const char *chosen = getenv(DIRECTORY_VARIABLE), *mode = getenv(MODE_VARIABLE);
    if (!chosen || strlen(chosen) >= sizeof directory)
        return;
    if (mode && strcmp(mode, "relay") == 0)
        requested_mode = REQUEST_RELAY;
    if (mode && strcmp(mode, "trap") == 0)
        requested_mode = REQUEST_TRAP;
    owner = getpid();
    strcpy(directory, chosen);
}

/* Another library's constructor may call us before our own has run. */
bool process_is_watched(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return directory[0] != '\0';
}

bool process_owns_memory(void)
{
    return getpid() == owner;
}

static void write_fact(const char *key, const char *value, size_t length)
{
    struct record *record = sink_reserve(sizeof *record + strlen(key) + strlen("=") + length);
    if (!record)
        return;
    memcpy(mempcpy(mempcpy(record + 1, key, strlen(key)), "=", 1), value, length);
    sink_commit(record, RECORD_FACT);
}

static void write_text_fact(const char *key, const char *value)
{
    write_fact(key, value, strlen(value));
}

static void describe_process(void)
{
    static const char *const rank_variables[] = {
        "RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID",
    };
    static char command[COMMAND_LINE_LIMIT];
    write_fact("command", command, read_small_file("/proc/self/cmdline", command, sizeof command));
    struct utsname system;
    if (uname(&system) == 0)
        write_text_fact("host", system.nodename);
    write_text_fact("driver", driver_version());
    for (size_t i = 0; i < COUNT(rank_variables); i++) {
        const char *rank = getenv(rank_variables[i]);
        if (rank) {
            write_text_fact("rank", rank);
            break;
        }
    }
}

static void start(void)
{
    ticks_choose();
    driver_version_read();
    if (sink_open(directory)) {
        describe_process();
        sink_calibrate();
        recording_started = true;
        return;
    }
    static char message[PATH_MAX + 128];
    snprintf(message, sizeof message, "cannot write a recording in %s (%m); the program runs unrecorded", directory);
    print_warning(message);
    start_failed = true;
}

bool process_start_recording(void)
{
    if (start_failed || thread_is_reentering() || !process_is_watched())
        return false;
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    next_resolve_all();
    lock_acquire(&starting);
    if (!recording_started && !start_failed)
        start();
    lock_release(&starting);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return recording_started;
}

/* Lets `record` tell a program that never used the GPU from one that never loaded us. */
static void leave_marker(void)
{
    char path[sizeof directory + sizeof LOADED_MARKER + 1];
    snprintf(path, sizeof path, "%s/" LOADED_MARKER, directory);
    /* `record` made the file, and removes it at its end: a late process must not bring it back. */
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)!write(fd, "1", 1);
        close(fd);
    }
}

/* No lock is held across the fork: an allocator's own fork handler could deadlock with it. */
static void before_fork(void)
{
    if (recording_started && !thread_is_reentering())
        driver_drain();
}

__attribute__((constructor)) static void on_load(void)
{
    int saved_errno = errno;
    next_resolve_all();
    if (process_is_watched()) {
        leave_marker();
        masks_adopt();
        pthread_atfork(before_fork, NULL, forget_parent);
    }
    errno = saved_errno;
}

/* Recording goes on afterwards, since later destructors may still use the GPU. */
__attribute__((destructor)) static void on_exit_of_process(void)
{
    if (!recording_started || thread_is_reentering() || !process_owns_memory())
        return;
    driver_prepare_exit();
    sink_calibrate();
    sink_set_flag(FILE_EXITED);
}

/* Python's multiprocessing ends its workers this way, past all destructors. */
EXPORT void _exit(int status)
{
    on_exit_of_process();
    next_exit(status);
}

EXPORT void _Exit(int status)
{
    _exit(status);
}
