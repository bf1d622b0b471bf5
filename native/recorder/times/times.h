/*
 * The GPU's times of kernels and copies. The relay holds each entry before the GPU sees it, and sends in its place
 * a copy that also writes timestamps. libcuda's own memory is never changed, and the file has libcuda's bytes.
 * Whenever that cannot be done the entry goes as it is, and has no times. docs/gpu-times.md has the method.
 */
#pragma once

#include "gpu/nvidia.h"
#include "times/collect.h"
#include "times/plan.h"

struct channel;

/* A channel that is not timed has no pool. */
struct channel_timing {
    struct pool *pool;
    uint64_t extended_base; /* as of the entry that is being forwarded; the channel's own may be ahead of that */
    struct channel_state state;
    struct cursor cursor;
    struct timed_queue queue;
};

/* These four take the GPU lock themselves. */

/* The channel has joined this address space of UVM's. The first one makes its pool. */
void times_adopt_channel(uint32_t client, uint32_t handle, struct uvm_space space);
/* Before the GPU leaves the address space, or, with a UUID of zeros, before all GPUs do. */
void times_leave_space(struct uvm_space space);
/* Moves the times that the GPU has written into the file. */
void times_collect(void);
/* The same, after it has compared the clocks again. */
void times_look_after(void);

/* The rest need the GPU lock. */

/*
 * Returns a private copy of the entry's commands, until the next call, or NULL if they are not needed or not readable.
 * The GPU must not get the record's copy, which a truncation of the file can zero at any moment.
 */
const uint32_t *times_read_commands(const struct channel *channel, uint64_t entry, bool is_recorded);
/*
 * Returns the GPFIFO entry that is to be sent in place of this one. `words` are from `times_read_commands`. `record`
 * is not committed yet, or is NULL if the entry is not recorded.
 */
uint64_t times_forward(struct channel *channel, uint64_t entry, const uint32_t *words, struct entry_record *record);

struct sampling {
    uint64_t shortest_graph_ns; /* of those that need sampling: 0 if it is not known, and UINT64_MAX if none does */
    uint64_t progress;          /* it changes whenever a node has ended */
};

/* Collects the times of the graphs that have been launched again meanwhile. */
struct sampling times_sample_graphs(void);
/* Once the entry has gone: brings the room for the next one into this core's cache. */
void times_prepare(const struct channel *channel, size_t bytes);
void times_drop_channel(struct channel *channel);
/* In a forked child, which does not have the pools. */
void times_forget(void);
