/*
 * The recording's file. It is mapped, so whatever has been written survives SIGKILL. At a limit on its size or on
 * free space, or when it is truncated, recording stops for good, and the header says why. Records that were
 * begun can still be written to then, but may read back as zeros.
 */
#pragma once

#include "base/base.h"
#include "format.h"

/*
 * Creates this process's file in the folder `path`, and appends its name to that. It is a flight recorder
 * unless `ring_size` is 0. On failure it returns false, with errno set.
 */
bool sink_open(char *path, size_t path_size, uint64_t ring_size);
/* In a forked child: lets go of the parent's file. */
void sink_forget(void);
/* Starts the thread that keeps page faults and file growth away from the program's threads.
   It also runs `chore`, about ten times a second. */
void sink_start_housekeeper(void (*chore)(void));

/*
 * A zeroed record of `size` bytes, which readers skip until it is committed. It takes no lock unless
 * the file must grow. When there is no room it counts the loss and returns NULL.
 */
void *sink_reserve(size_t size);

/* Brings the room for the next records into this core's cache. */
void sink_prepare(size_t bytes);
/* The same, a few lines a call, so that the caller never waits for memory. */
void sink_prepare_gradually(void);

static inline void sink_commit(struct record *record, enum record_type type)
{
    atomic_store_explicit(&record->type, type, memory_order_release);
}

/* Writes a whole record: `fixed` starts with a struct record, and `text` follows it. */
void sink_write(enum record_type type, const void *fixed, size_t fixed_size, const char *text, size_t length);

void sink_set_flag(enum file_flag flag);
void sink_clear_flag(enum file_flag flag);
void sink_count_lost(uint64_t count);
uint64_t sink_next_call_number(void);
/* Where the next record will start. */
uint64_t sink_end(void);
/* Says that the file has all that the GPU had done by this moment. */
void sink_set_sampled(uint64_t ticks);
/* Measures the tick's length again, over all the time since the file was opened. */
void sink_calibrate(void);

/* Leaves a remark in the recording. */
void sink_note(const char *text);
/* The same, and the first one in a process is printed too. */
void sink_warn(const char *text);
