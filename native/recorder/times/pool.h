/*
 * One GPU's memory for timing: rewritten commands, and the slots that the GPU writes timestamps to. A QMD that we
 * have changed may write its slot at any later time, so slots never share memory with commands.
 *
 * It is handed out in chunks. Each channel fills one at a time, and a chunk is free again when nothing refers to it.
 */
#pragma once

#include "gpu/methods.h"
#include "times/nodes.h"
#include "times/own_memory.h"

enum {
    CHUNK_BYTES = 64 << 10,
    SLOTS_OF_CHUNK = 256,
    CHUNKS = 412,
    SLOTS_OFFSET = CHUNKS * CHUNK_BYTES,
    NODE_SLOTS_OFFSET = SLOTS_OFFSET + CHUNKS * SLOTS_OF_CHUNK * (int)sizeof(struct timestamp_slot),
    POOL_BYTES = 32 << 20,
};

_Static_assert(NODE_SLOTS_OFFSET + MOST_NODES * sizeof(struct timestamp_slot) <= POOL_BYTES, "all must fit");

struct pool {
    struct own_memory memory;
    struct nodes nodes;
    uint32_t references[CHUNKS];
    uint32_t payloads;
    uint32_t queued_entries;     /* of all its channels */
    uint32_t overtaken_launches; /* of graphs, whose times are awaited though the graph has been launched again */
    uint64_t shortest_graph_ns;  /* among those, since there last were none */
    uint64_t node_times_seen;
    bool awaits_qmds;        /* an entry has been queued since all QMDs were last abandoned */
    bool has_missed_kernels; /* some were run again before their times had been read */
    struct clock_pair clock, earlier_clock;
    double ticks_per_gpu_ns;
};

/* The chunks of one allocation. */
struct lease {
    uint16_t first, count;
};

/* The chunk that a channel is filling. All zeros is none. */
struct cursor {
    struct lease lease;
    uint32_t bytes, slots; /* used so far */
};

struct room {
    struct lease lease;
    char *bytes; /* aligned to a cache line */
    struct timestamp_slot *slots;
};

bool cursor_has_room(const struct cursor *cursor, size_t bytes, size_t slots);
/* False if too much is in use. */
bool pool_take(struct pool *pool, struct cursor *cursor, size_t bytes, size_t slots, struct room *room);
void pool_retain(struct pool *pool, struct lease lease);
void pool_release(struct pool *pool, struct lease lease);

static inline char *pool_next_bytes(const struct pool *pool, const struct cursor *cursor)
{
    return (char *)pool->memory.view.start + (size_t)cursor->lease.first * CHUNK_BYTES + cursor->bytes;
}

static inline struct timestamp_slot *pool_node_slots(const struct pool *pool)
{
    return (struct timestamp_slot *)(pool->memory.view.start + NODE_SLOTS_OFFSET);
}

void pool_set_clock(struct pool *pool, struct clock_pair now);
/* A moment on both clocks that is as near this time of the GPU's as can be told. */
struct clock_pair pool_clock_near(const struct pool *pool, uint64_t gpu_ns);
