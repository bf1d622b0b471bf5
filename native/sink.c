#include "sink.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "next.h"
#include "system.h"
#include "thread.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

/* One mapping covers all that the file may become, so a pointer to a record never goes stale. */
#define LARGEST_WINDOW ((size_t)1 << 40)

enum {
    STEP_BYTES = 1 << 20,
    STEPS_PREPARED = 4, /* ahead of the writers */
    STEPS_RESIDENT = 4, /* behind them */
    /* Short, because the kernel holds the address space's lock for each such batch. */
    POPULATE_BATCH_BYTES = 64 << 10,
    NAME_ATTEMPTS = 1000,
};

static struct sink {
    struct file_header *header;
    size_t window;
    _Atomic uint64_t allocated;
    int fd;
    struct stat identity;
    atomic_bool warned;
    OWN_CACHE_LINE struct lock growing;
    _Atomic uint32_t steps_begun; /* the housekeeper sleeps on this */
} sink;

/* A program may close every descriptor, and its next file may then get our number. */
static bool descriptor_is_ours(void)
{
    struct stat now;
    return fstat(sink.fd, &now) == 0 && now.st_dev == sink.identity.st_dev && now.st_ino == sink.identity.st_ino;
}

/* Takes the blocks now: a store into a hole on a full disk would be a SIGBUS. */
static bool allocate(uint64_t from, uint64_t to)
{
    struct rlimit limit;
    if (to > sink.window || (getrlimit(RLIMIT_FSIZE, &limit) == 0 && to > limit.rlim_cur)) {
        errno = EFBIG; /* asking the kernel would raise SIGXFSZ */
        return false;
    }
    if (!descriptor_is_ours()) {
        errno = EBADF;
        return false;
    }
    int error;
    do
        error = posix_fallocate(sink.fd, (off_t)from, (off_t)(to - from));
    while (error == EINTR);
    errno = error;
    return error == 0;
}

static bool grow_to(uint64_t size)
{
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_acquire(&sink.growing);
    uint64_t rounded = align_up(size, STEP_BYTES);
    if (size > sink.allocated && !(sink.header->flags & FILE_FULL) && allocate(sink.allocated, rounded))
        sink.allocated = rounded;
    bool grown = size <= sink.allocated;
    lock_release(&sink.growing);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return grown;
}

static int create_file(const char *directory, char *path, size_t size)
{
    /* The name is taken when a process has called exec, or when hosts share the folder. */
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        int length = attempt ? snprintf(path, size, "%s/%d-%d" FILE_SUFFIX, directory, getpid(), attempt)
                             : snprintf(path, size, "%s/%d" FILE_SUFFIX, directory, getpid());
        if (length >= (int)size) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
    return -1;
}

static bool map_file(void)
{
    for (sink.window = LARGEST_WINDOW; sink.window >= STEP_BYTES; sink.window /= 4) {
        void *window = next_mmap(NULL, sink.window, PROT_READ | PROT_WRITE, MAP_SHARED, sink.fd, 0);
        if (window != MAP_FAILED) {
            madvise(window, sink.window, MADV_DONTFORK);
            madvise(window, sink.window, MADV_DONTDUMP);
            sink.header = window;
            return true;
        }
    }
    return false;
}

static void write_header(void)
{
    struct file_header *header = sink.header;
    header->version = FORMAT_VERSION;
    header->size = sizeof *header;
    header->pid = (uint32_t)getpid();
    header->start_realtime_ns = clock_ns(CLOCK_REALTIME);
    header->start_monotonic_ns = clock_ns(CLOCK_MONOTONIC);
    header->start_ticks = ticks_are_tsc ? ticks_now() : header->start_monotonic_ns;
    header->ns_per_tick = 1;
    header->end = sizeof *header;
    memcpy(header->magic, FILE_MAGIC, sizeof header->magic);
}

bool sink_open(const char *directory)
{
    static char path[PATH_MAX];
    int fd = create_file(directory, path, sizeof path);
    if (fd < 0)
        return false;
    sink.fd = descriptor_keep(fd);
    descriptor_close(fd);
    if (sink.fd >= 0 && fstat(sink.fd, &sink.identity) == 0 && map_file() && allocate(0, STEP_BYTES)) {
        /* `record` packs a file only once it can take this lock. */
        flock(sink.fd, LOCK_EX | LOCK_NB);
        sink.allocated = STEP_BYTES;
        write_header();
        return true;
    }
    int error = errno;
    memory_free(sink.header, sink.window);
    descriptor_close(sink.fd);
    unlink(path);
    sink = (struct sink){0};
    errno = error;
    return false;
}

void sink_forget(void)
{
    if (sink.header && descriptor_is_ours())
        descriptor_close(sink.fd);
    sink = (struct sink){0};
}

static void *keep_house(void *unused)
{
    char *file = (char *)sink.header;
    uint64_t populated = 0, released = STEP_BYTES; /* the first step holds the header */
    for (;;) {
        uint32_t steps = sink.steps_begun;
        uint64_t end = sink.header->end;
        grow_to(end + STEPS_PREPARED * STEP_BYTES);
        for (; populated < sink.allocated; populated += POPULATE_BATCH_BYTES)
            if (populated + POPULATE_BATCH_BYTES > sink.header->end)
                madvise(file + populated, POPULATE_BATCH_BYTES, MADV_POPULATE_WRITE);
        /* The pages stay in the file, so a writer that is still there only faults them in again. */
        for (; released + STEPS_RESIDENT * STEP_BYTES < smaller(end, sink.allocated); released += STEP_BYTES)
            madvise(file + released, STEP_BYTES, MADV_DONTNEED);
        sink_calibrate();
        futex_wait(&sink.steps_begun, steps, 0);
    }
    return unused;
}

void sink_start_housekeeper(void)
{
    /* Without it the writers grow the file themselves. */
    thread_spawn("pushtrace-file", keep_house);
}

void *sink_reserve(size_t size)
{
    uint64_t padded = align_up(size, RECORD_ALIGNMENT);
    uint64_t start = atomic_fetch_add_explicit(&sink.header->end, padded, memory_order_relaxed);
    uint64_t end = start + padded;
    if (end > atomic_load_explicit(&sink.allocated, memory_order_acquire) && !grow_to(end)) {
        if (!(atomic_fetch_or(&sink.header->flags, FILE_FULL) & FILE_FULL))
            print_warning("the recording cannot grow (is the disk full?); the program runs on unrecorded");
        sink_count_lost(1);
        return NULL;
    }
    /* The size goes first. Killed before that, we leave only zeros, which readers step over. */
    struct record *record = (struct record *)((char *)sink.header + start);
    record->size = (uint32_t)size;
    atomic_signal_fence(memory_order_seq_cst);
    if (start / STEP_BYTES != end / STEP_BYTES) {
        sink.steps_begun++;
        futex_wake(&sink.steps_begun);
    }
    return record;
}

void sink_write(enum record_type type, const void *fixed, size_t fixed_size, const char *text, size_t length)
{
    length = smaller(length, RECORD_MAX_SIZE - fixed_size);
    struct record *record = sink_reserve(fixed_size + length);
    if (!record)
        return;
    const struct record *source = fixed;
    record->flags = source->flags;
    memcpy(record + 1, source + 1, fixed_size - sizeof *record);
    memcpy((char *)record + fixed_size, text, length);
    sink_commit(record, type);
}

void sink_set_flag(enum file_flag flag)
{
    sink.header->flags |= flag;
}

void sink_clear_flag(enum file_flag flag)
{
    sink.header->flags &= ~(uint32_t)flag;
}

void sink_count_lost(uint64_t count)
{
    sink.header->lost += count;
}

uint64_t sink_next_call_number(void)
{
    return atomic_fetch_add_explicit(&sink.header->calls, 1, memory_order_relaxed) + 1;
}

void sink_calibrate(void)
{
    /* A thread that lost the CPU between the two clocks would bend every time in the file. */
    enum { UNDISTURBED_TICKS = 5000 };
    if (!ticks_are_tsc)
        return;
    uint64_t before = ticks_now(), ns = clock_ns(CLOCK_MONOTONIC), after = ticks_now();
    if (after - before < UNDISTURBED_TICKS)
        sink.header->ns_per_tick =
            (double)(ns - sink.header->start_monotonic_ns) / (double)(after - sink.header->start_ticks);
}

void sink_note(const char *text)
{
    sink_write(RECORD_NOTE, &(struct record){0}, sizeof(struct record), text, strlen(text));
}

void sink_warn(const char *text)
{
    sink_write(RECORD_NOTE, &(struct record){.flags = NOTE_WARNING}, sizeof(struct record), text, strlen(text));
    print_warning(text);
}

void print_warning(const char *text)
{
    if (atomic_exchange(&sink.warned, true))
        return;
    int saved_errno = errno;
    struct iovec line[] = {{"pushtrace: ", strlen("pushtrace: ")}, {(char *)text, strlen(text)}, {"\n", 1}};
    syscall(SYS_writev, STDERR_FILENO, line, COUNT(line));
    errno = saved_errno;
}
