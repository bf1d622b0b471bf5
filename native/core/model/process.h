/* The model of one recorded process. It takes every call, entry and ioctl in the file's order. */
#pragma once

#include "model/code.h"
#include "model/dependencies.h"
#include "model/labels.h"
#include "model/streams.h"

/* When a call that waits for a held-up channel returns, and what is done by then. */
struct awaited {
    int64_t end_ns;
    channel_marks marks;
};

struct process {
    struct front_end front_end;
    struct labeller labeller;
    struct streams streams;
    struct code_follower code;
    struct dependency_tracer dependencies;
    bool has_setup;          /* where commands are missing, the uploads of code and graphs were kept */
    struct map latest_calls; /* by thread, the last call that was not made inside another */
    VECTOR(struct call *) unreturned;
    VECTOR(struct awaited) awaited;
    VECTOR(struct entry *) held; /* those that wait for a later entry of their own call */
    uint64_t next_entry;
};

/* It must stay where it is from then on. */
void process_start(struct process *process, struct tables *tables, const struct file_header *header);
void process_free(struct process *process);

void process_follow_call(struct process *process, struct call *call);
/* In place of that, for a call that does nothing but show what time it is. */
void process_note_call(struct process *process, int64_t begin_ns);
void process_follow_ioctl(struct process *process, const struct ioctl *ioctl);
/*
 * Runs an entry that its channel has read. One that waits for a later entry of its own call is held back until
 * that has come, and must last until then. All of a call's entries have run once its last has been given.
 */
void process_follow_entry(struct process *process, struct entry *entry);
/* What the copy engine uploaded for an entry, which its commands do not hold. */
void process_load_code(struct process *process, int64_t entry, uint64_t address, const uint8_t *bytes, size_t size);
/* Commands are missing before the next entry. */
void process_lose_track(struct process *process);
/* Runs the entries that are held back, whatever they wait for. */
void process_flush(struct process *process);
/* Reports the waits that never ended. */
void process_finish(struct process *process, bool has_exited);
