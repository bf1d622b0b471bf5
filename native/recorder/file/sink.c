#include "file/sink.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"
#include "base/thread.h"
#include "base/warnings.h"
#include "control.h"
#include "file/ring.h"
#include "signals/handlers.h"
#include "signals/masks.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

enum {
    STEPS_PREPARED = 4, /* ahead of the writers */
    STEPS_RESIDENT = 4, /* behind them */
    STEPS_BETWEEN_REMAPS = 64,
    /* Short, because the kernel holds the address space's lock for each such batch. */
    POPULATE_BATCH_BYTES = 64 << 10,
    CHORE_INTERVAL_NS = 100 * 1000 * 1000,
    MOST_WAIT_FOR_STOPPING_NS = 1000 * 1000 * 1000,
    MIB = 1 << 20,
    MOST_FACT_BYTES = 80 << 10, /* the command line may have 64 KiB */
};

static struct sink {
    struct storage storage;
    bool is_ring;
    _Atomic uint32_t flags;    /* the header's, which the file may lose */
    _Atomic uint64_t writable; /* the position up to which records may go */
    uintptr_t control_page;
    void (*chore)(void);
    atomic_bool noted_lost_setup;
    _Atomic uint32_t stopping; /* how many threads have yet to say why they stop the recording */
    OWN_CACHE_LINE struct lock growing;
    uint64_t prepared; /* the position up to which the window is ready */
    _Atomic uint32_t steps_begun; /* the housekeeper sleeps on this */
    _Atomic uint64_t step_record; /* the position of the record that began the latest step, or 0 */
} sink;

/* A whole file with only the header and the facts, to put in the place of one that was truncated to less. */
static struct {
    struct file_header header;
    char facts[MOST_FACT_BYTES];
} spare;

static char *address_of(uint64_t position)
{
    return sink.storage.window + (position & (sink.storage.window_bytes - 1));
}

/* Every use of the mapped file by one of the program's threads begins here, since any may bring SIGBUS. */
static struct file_header *mapped_header(void)
{
    masks_adopt_if_unknown();
    return sink.storage.header;
}

/* Writes the flags, and a loss, without the mapping. A file that now holds something else is left alone. */
static void mark_faulted_file(void)
{
    struct file_header found = {0}, zeros = {0};
    int saved_errno = errno;
    long count = syscall(SYS_pread64, storage_descriptor(&sink.storage), &found, sizeof found, 0);
    bool is_ours = count > 0 && memcmp(found.magic, FILE_MAGIC, smaller((size_t)count, sizeof found.magic)) == 0;
    uint32_t flags = sink.flags;
    if (is_ours && count == sizeof found && found.end >= spare.header.end) {
        if (found.start_realtime_ns == spare.header.start_realtime_ns) {
            storage_write(&sink.storage, &flags, sizeof flags, offsetof(struct file_header, flags));
            if (!found.lost)
                storage_write(&sink.storage, &(uint64_t){1}, sizeof found.lost, offsetof(struct file_header, lost));
        }
    } else if (is_ours || (count >= 0 && memcmp(&found, &zeros, offsetof(struct file_header, flags)) == 0)) {
        spare.header.flags = flags;
        spare.header.lost = 1;
        storage_write(&sink.storage, &spare, spare.header.end, 0);
    }
    errno = saved_errno;
}

static void end_stopping(void)
{
    if (--sink.stopping == 0)
        futex_wake(&sink.stopping);
}

/* The wait has a limit, since a signal handler may be ending the very thread that was stopping the recording. */
static void wait_for_stopping(void)
{
    uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + MOST_WAIT_FOR_STOPPING_NS;
    for (uint32_t threads; (threads = sink.stopping) && clock_ns(CLOCK_MONOTONIC) < deadline;)
        futex_wait(&sink.stopping, threads, CHORE_INTERVAL_NS);
}

/* It takes no lock and touches no mapping, so the handler for SIGBUS may call it. */
static void stop_for_fault(const char *message)
{
    sink.stopping++;
    bool was_stopped = atomic_fetch_or(&sink.flags, FILE_FULL | FILE_FAULTED) & FILE_FULL;
    mark_faulted_file();
    if (!was_stopped)
        print_line(message);
    end_stopping();
}

static void stop_for_truncation(void)
{
    stop_for_fault("the recording's file was truncated, or its disk is full; the program runs on unrecorded");
}

/* The access is repeated on a page of scratch memory. Few follow, since no more records are begun. */
static bool on_bus_error(const siginfo_t *info, ucontext_t *context)
{
    (void)context;
    const struct storage *storage = &sink.storage;
    uintptr_t page = (uintptr_t)info->si_addr & ~(uintptr_t)(PAGE_BYTES - 1);
    if (info->si_code != BUS_ADRERR || !storage->header)
        return false;
    if (page == sink.control_page)
        stop_for_fault("the run's control file was truncated; the program runs on unrecorded");
    else if (page - (uintptr_t)storage->window < storage->window_bytes || (sink.is_ring && ring_holds(storage, page)))
        stop_for_truncation();
    else
        return false;
    return storage_replace_with_scratch((void *)page, PAGE_BYTES);
}

/* A cut within a page brings no fault, and neither does one that something has filled again. */
static bool header_is_intact(void)
{
    const struct file_header *header = sink.storage.header;
    return header->start_realtime_ns == spare.header.start_realtime_ns && header->end >= spare.header.end;
}

/* A cut that comes just before the file grows is filled with zeros, and only a lost record shows it. */
static bool record_is_intact(uint64_t position)
{
    return sink.is_ring || !position || ((const struct record *)address_of(position))->size;
}

static bool prepare(uint64_t from, uint64_t to)
{
    if (sink.is_ring)
        return ring_prepare(&sink.storage, from, to);
    errno = EFBIG;
    return to <= sink.storage.window_bytes && storage_grow(&sink.storage, to);
}

/* Returns 0, or why it could not. */
static int grow_to(uint64_t position)
{
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_acquire(&sink.growing);
    int error = header_is_intact() ? 0 : STORAGE_TRUNCATED;
    while (sink.writable < position && !error) {
        uint64_t to = align_up(sink.prepared + 1, STEP_BYTES);
        if (position > sink.prepared)
            to = smaller(to, align_up(position, PAGE_BYTES));
        if (sink.flags & FILE_FULL) {
            error = ECANCELED;
        } else if (!prepare(sink.prepared, to)) {
            error = errno ? errno : EIO;
        } else {
            sink.prepared = to;
            sink.writable = sink.is_ring ? ring_writable_end(to) : to;
        }
    }
    lock_release(&sink.growing);
    if (error == STORAGE_TRUNCATED && !(sink.flags & FILE_FAULTED))
        stop_for_truncation();
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return error;
}

static void make_header(struct file_header *header)
{
    *header = (struct file_header){.version = FORMAT_VERSION, .size = sizeof *header, .pid = (uint32_t)getpid()};
    header->start_realtime_ns = clock_ns(CLOCK_REALTIME);
    header->start_monotonic_ns = clock_ns(CLOCK_MONOTONIC);
    header->start_ticks = ticks_are_tsc ? ticks_now() : header->start_monotonic_ns;
    header->ns_per_tick = 1;
    header->end = sizeof *header;
    memcpy(header->magic, FILE_MAGIC, sizeof header->magic);
}

/* The magic goes last. The members after `calls` are the ring's. */
static void publish_header(struct file_header *header)
{
    size_t first = sizeof header->magic;
    memcpy((char *)header + first, (char *)&spare.header + first, offsetof(struct file_header, ring) - first);
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(header->magic, FILE_MAGIC, sizeof header->magic);
}

/* They lead the file, and say which run and rank it belongs to. */
static void copy_facts_to_spare(void)
{
    size_t length = 0;
    for (uint64_t position; (position = sizeof spare.header + length) + sizeof(struct record) <= sink.writable;) {
        const struct record *record = (const struct record *)address_of(position);
        size_t bytes = align_up(record->size, RECORD_ALIGNMENT);
        if (record->type != RECORD_FACT || !bytes || length + bytes > sizeof spare.facts)
            break;
        memcpy(spare.facts + length, record, bytes);
        length += bytes;
    }
    spare.header.end = sizeof spare.header + length;
}

/* One mapping covers all that the file may become. */
static bool open_linear(struct storage *storage)
{
    if (storage_reserve_window(storage, 0))
        storage->header = storage_map(storage, storage->window, storage->window_bytes, 0);
    return storage->header != NULL;
}

bool sink_open(char *path, size_t path_size, uint64_t ring_size)
{
    struct storage *storage = &sink.storage;
    sink.is_ring = ring_size != 0;
    make_header(&spare.header);
    handlers_intercept(SIGBUS, on_bus_error);
    if (!storage_create(storage, path, path_size, settings.max_size))
        return false;
    if (!(sink.is_ring ? ring_open(storage, ring_size) : open_linear(storage))) {
        storage_remove(storage);
        return false;
    }
    publish_header(storage->header);
    if (sink.is_ring)
        sink_set_flag(FILE_KEEPS_RESOURCES);
    sink.control_page = (uintptr_t)control_map_switch() & ~(uintptr_t)(PAGE_BYTES - 1);
    return true;
}

void sink_forget(void)
{
    if (sink.storage.header && storage_is_still_ours(&sink.storage))
        descriptor_close(sink.storage.fd);
    sink = (struct sink){0};
}

/* The pages stay in the file, so a writer that is still there only faults them in again. */
static void release_step(uint64_t position)
{
    const uint64_t span = STEPS_BETWEEN_REMAPS * STEP_BYTES;
    madvise(address_of(position), STEP_BYTES, MADV_DONTNEED);
    /* Only a new mapping frees the page tables. Overlapping the last one catches those at the seam. */
    if (!sink.is_ring && position % span == 0 && position > 2 * span)
        storage_map(&sink.storage, address_of(position - 2 * span), 2 * span, position - 2 * span);
}

static void update_ring(void)
{
    if (!sink.is_ring || (sink.flags & FILE_FAULTED))
        return;
    lock_acquire(&sink.growing);
    ring_complete_calls(&sink.storage);
    ring_move_window(&sink.storage, smaller(sink.storage.header->end, sink.writable));
    bool has_lost_setup = ring_has_lost_setup();
    lock_release(&sink.growing);
    if (has_lost_setup && !atomic_exchange(&sink.noted_lost_setup, true))
        sink_warn("the flight recorder holds all the set-up that it can, so graphs and kernels that were set up "
                  "since then may be unknown; record without --ring-size to keep them");
}

static void *keep_house(void *unused)
{
    struct file_header *header = sink.storage.header;
    uint64_t populated = 0, released = STEP_BYTES; /* the first step may hold the header */
    for (;;) {
        uint32_t steps = sink.steps_begun;
        uint64_t end = header->end;
        /* A process that writes little holds little. If this fails, a writer finds that out when it needs the room. */
        grow_to(end + smaller(2 * end, STEPS_PREPARED * STEP_BYTES));
        for (; populated + POPULATE_BATCH_BYTES <= sink.writable; populated += POPULATE_BATCH_BYTES)
            if (populated + POPULATE_BATCH_BYTES > end)
                madvise(address_of(populated), POPULATE_BATCH_BYTES, MADV_POPULATE_WRITE);
        for (; released + STEPS_RESIDENT * STEP_BYTES < smaller(end, sink.writable); released += STEP_BYTES)
            release_step(released);
        update_ring();
        sink_calibrate();
        sink.chore();
        futex_wait(&sink.steps_begun, steps, CHORE_INTERVAL_NS);
    }
    return unused;
}

void sink_start_housekeeper(void (*chore)(void))
{
    sink.chore = chore;
    /* Without it the writers grow the file themselves. */
    thread_spawn("pushtrace-file", keep_house);
}

/* strerror translates, and so may allocate. */
static const char *describe_growth_error(int error)
{
    switch (error) {
    case ENOSPC:
        return "No space left on device";
    case EDQUOT:
        return "Disk quota exceeded";
    case EFBIG:
        return "File too large";
    case EBADF:
        return "Bad file descriptor";
    case ENOMEM:
        return "Cannot allocate memory";
    default:
        return "Input/output error";
    }
}

__attribute__((cold)) static void stop_growing(int error)
{
    uint32_t limit = error == STORAGE_AT_MAX_SIZE ? FILE_AT_MAX_SIZE : error == STORAGE_AT_RESERVE ? FILE_AT_RESERVE : 0;
    uint32_t flags = sink.flags;
    do
        if (flags & FILE_FULL)
            return;
    while (!atomic_compare_exchange_weak(&sink.flags, &flags, flags | FILE_FULL | limit));
    sink.storage.header->flags |= FILE_FULL | limit;
    char text[240];
    if (limit == FILE_AT_MAX_SIZE)
        snprintf(text, sizeof text,
                 "the recording has reached its size limit of %.4g MiB; the program runs on unrecorded. Raise --max-size%s",
                 (double)sink.storage.max_size / MIB,
                 sink.is_ring ? ", or lower --ring-size" : ", or keep only the newest part with --ring-size");
    else if (limit == FILE_AT_RESERVE)
        snprintf(text, sizeof text,
                 "the recording has stopped, to leave %.0f MiB of the disk free; the program runs on unrecorded. "
                 "Make room, or record to another disk with -o",
                 (double)sink.storage.reserve / MIB);
    else
        snprintf(text, sizeof text, "the recording cannot grow (%s); the program runs on unrecorded",
                 describe_growth_error(error));
    if (!limit)
        print_warning(text);
    else if (control_report_limit())
        print_line(text);
}

__attribute__((cold)) static bool make_room(uint64_t start, uint64_t end)
{
    /* Only a header that was cut can say that the next record's place is the header's own. */
    if (start < sizeof(struct file_header)) {
        stop_for_truncation();
        return false;
    }
    int error = grow_to(end);
    if (!error)
        return true;
    sink.stopping++;
    stop_growing(error);
    end_stopping();
    return false;
}

void *sink_reserve(size_t size)
{
    struct file_header *header = mapped_header();
    if (atomic_load_explicit(&sink.flags, memory_order_relaxed) & FILE_FULL) {
        header->lost++;
        return NULL;
    }
    uint64_t padded = align_up(size, RECORD_ALIGNMENT);
    uint64_t start = atomic_fetch_add_explicit(&header->end, padded, memory_order_relaxed);
    uint64_t end = start + padded;
    bool has_doubled = (start ^ end) > start, begins_step = has_doubled || start / STEP_BYTES != end / STEP_BYTES;
    bool has_room = start >= sizeof *header && end <= atomic_load_explicit(&sink.writable, memory_order_acquire);
    if (!has_room && !make_room(start, end)) {
        header->lost++;
        return NULL;
    }
    /* The size goes first. Killed before that, we leave only zeros, which readers step over. */
    struct record *record = (struct record *)address_of(start);
    record->size = (uint32_t)size;
    atomic_signal_fence(memory_order_seq_cst);
    if (begins_step) {
        if (!record_is_intact(atomic_exchange(&sink.step_record, start)))
            stop_for_truncation();
        sink.steps_begun++;
        futex_wake(&sink.steps_begun);
    }
    return record;
}

void sink_prepare(size_t bytes)
{
    memory_prepare_for_writing(address_of(atomic_load_explicit(&mapped_header()->end, memory_order_relaxed)), bytes);
}

void sink_prepare_gradually(void)
{
    enum { BYTES_A_CALL = 4 * CACHE_LINE_BYTES, FURTHEST_AHEAD = 2560 }; /* a launch, and the calls after it */
    static _Thread_local uint64_t prepared;
    uint64_t end = atomic_load_explicit(&mapped_header()->end, memory_order_relaxed);
    prepared = prepared < end ? end : prepared;
    if (prepared - end < FURTHEST_AHEAD) {
        memory_prepare_for_writing(address_of(prepared), BYTES_A_CALL);
        prepared += BYTES_A_CALL;
    }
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
    struct file_header *header = mapped_header();
    if ((sink.flags & flag) == flag || (flag == FILE_PAUSED && (sink.flags & FILE_FULL)))
        return;
    int saved_errno = errno;
    if (flag == FILE_USED_DRIVER)
        copy_facts_to_spare();
    if (flag == FILE_EXITED &&
        (!header_is_intact() || storage_has_shrunk(&sink.storage) || !record_is_intact(sink.step_record)))
        stop_for_truncation();
    if (flag == FILE_EXITED)
        update_ring();
    if (!(atomic_fetch_or(&sink.flags, flag) & FILE_FAULTED))
        header->flags |= flag;
    if (sink.flags & FILE_FAULTED)
        mark_faulted_file();
    if (flag == FILE_EXITED)
        wait_for_stopping();
    errno = saved_errno;
}

void sink_clear_flag(enum file_flag flag)
{
    sink.flags &= ~(uint32_t)flag;
    mapped_header()->flags &= ~(uint32_t)flag;
}

void sink_count_lost(uint64_t count)
{
    mapped_header()->lost += count;
}

uint64_t sink_next_call_number(void)
{
    return atomic_fetch_add_explicit(&mapped_header()->calls, 1, memory_order_relaxed) + 1;
}

uint64_t sink_end(void)
{
    return larger(mapped_header()->end, sizeof(struct file_header));
}

void sink_set_sampled(uint64_t ticks)
{
    mapped_header()->sampled_ticks = ticks;
}

void sink_calibrate(void)
{
    /* A thread that lost the CPU between the two clocks would bend every time in the file. */
    enum { UNDISTURBED_TICKS = 5000 };
    if (!ticks_are_tsc)
        return;
    uint64_t before = ticks_now(), ns = clock_ns(CLOCK_MONOTONIC), after = ticks_now();
    if (after - before < UNDISTURBED_TICKS)
        mapped_header()->ns_per_tick = spare.header.ns_per_tick =
            (double)(ns - spare.header.start_monotonic_ns) / (double)(after - spare.header.start_ticks);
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
