#include "process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "api/calls.h"
#include "api/handles.h"
#include "api/nvtx.h"
#include "api/stacks.h"
#include "base/next.h"
#include "base/system.h"
#include "base/thread.h"
#include "base/warnings.h"
#include "control.h"
#include "file/sink.h"
#include "freeze/stops.h"
#include "gpu/driver.h"
#include "gpu/parameter_sizes.h"
#include "gpu/submit.h"
#include "scope.h"
#include "signals/handlers.h"
#include "signals/masks.h"

enum { COMMAND_LINE_LIMIT = 64 << 10 };

static struct lock starting;
static atomic_bool start_failed;
static char file_path[PATH_MAX];

static void forget_parent(void)
{
    bool parent_had_started = process_note_fork();
    this_thread = (struct thread){0};
    starting = (struct lock){0};
    handlers_reset_lock();
    nvtx_reset_lock();
    if (parent_had_started) {
        calls_forget();
        driver_forget();
        handles_forget();
        stacks_forget();
        scope_forget();
    }
    sink_forget();
    warnings_forget();
    stops_forget();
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
    /* SLURM_NTASKS would not do: a batch script has it too, and runs alone as rank 0. */
    static const struct {
        const char *rank, *size, *local_size;
    } variables[] = {
        {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
        {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
        {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
    };
    static char command[COMMAND_LINE_LIMIT];
    write_text_fact("run", settings.run);
    write_fact("command", command, read_small_file("/proc/self/cmdline", command, sizeof command));
    struct utsname system;
    if (uname(&system) == 0)
        write_text_fact("host", system.nodename);
    write_text_fact("driver", driver_version());
    write_text_fact("control", control_path);
    write_text_fact("claim", settings.claim);
    write_text_fact("file", file_path);
    for (size_t i = 0; i < COUNT(variables); i++) {
        const char *rank = getenv(variables[i].rank), *size = getenv(variables[i].size);
        const char *local_size = getenv(variables[i].local_size);
        if (rank) {
            write_text_fact("rank", rank);
            if (size)
                write_text_fact("world_size", size);
            if (local_size)
                write_text_fact("local_size", local_size);
            break;
        }
    }
}

static void start(void)
{
    static char message[PATH_MAX + 128];
    ticks_choose();
    driver_version_read();
    if (control_make_directory(file_path, sizeof file_path) &&
        sink_open(file_path, sizeof file_path, settings.ring_size)) {
        control_report_file(file_path);
        describe_process();
        sink_calibrate();
        scope_start();
        process_note_start();
        return;
    }
    int error = errno;
    snprintf(message, sizeof message, "cannot write %s (%m); the program runs unrecorded", file_path);
    print_warning(message);
    control_report_error(error);
    start_failed = true;
}

bool process_start_recording(void)
{
    if (start_failed || thread_is_reentering() || !control_is_present() || process_has_parents_state())
        return false;
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    next_resolve_all();
    lock_acquire(&starting);
    if (!unforked.recording_started && !start_failed)
        start();
    lock_release(&starting);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return unforked.recording_started;
}

uint64_t pushtrace_settle(const char **path)
{
    if (thread_is_reentering() || !process_is_recording())
        return 0;
    scope_flush_queries();
    lock_acquire(&gpu_lock);
    submit_freeze();
    uint64_t end = sink_end();
    submit_thaw();
    lock_release(&gpu_lock);
    *path = file_path;
    return end;
}

/* No lock is held across the fork: an allocator's own fork handler could deadlock with it. */
static void before_fork(void)
{
    if (process_has_started() && !thread_is_reentering())
        driver_drain();
}

__attribute__((constructor)) static void on_load(void)
{
    int saved_errno = errno;
    next_resolve_all();
    if (process_is_ours()) {
        control_report_loaded();
        masks_adopt();
        pthread_atfork(before_fork, NULL, forget_parent);
    }
    errno = saved_errno;
}

static bool may_finish_file(void)
{
    return process_has_started() && !thread_is_reentering() && process_is_ours();
}

/* Recording goes on afterwards, since later destructors may still use the GPU. */
__attribute__((destructor)) void process_will_end(void)
{
    if (!may_finish_file())
        return;
    driver_prepare_exit();
    scope_flush_queries();
    sink_calibrate();
    sink_set_flag(FILE_EXITED);
}

void process_goes_on(void)
{
    if (!may_finish_file())
        return;
    sink_clear_flag(FILE_EXITED);
    driver_cancel_exit();
}

/* Python's multiprocessing ends its workers this way, past all destructors. */
EXPORT void _exit(int status)
{
    process_will_end();
    next_exit(status);
}

EXPORT void _Exit(int status)
{
    _exit(status);
}

EXPORT void quick_exit(int status)
{
    static void *_Atomic next;
    void (*function)(int) = next_symbol(&next, "quick_exit");
    process_will_end();
    function(status);
    next_exit(status);
}
