/* Writes a copy of a segment with the timestamps that its plan asks for. */
#pragma once

#include "gpu/methods.h"
#include "times/plan.h"

/* Where the copy and its timestamps go. The GPU has each at the same address. */
struct rewriting {
    uint32_t *words;                   /* has room for rewrite_most_bytes */
    struct timestamp_slot *slots;      /* one for each of the plan's stamps */
    struct stamp *stamps;              /* likewise; they are told what each slot is for */
    uint32_t payload;                  /* tells these slots' values from stale ones */
    struct timestamp_slot *node_slots; /* by the index of the node */
    uint32_t launch_stamp;             /* is set to the slot that is written before a graph's first signal */
};

size_t rewrite_most_bytes(const struct plan *plan);
/* Returns the size of the copy in bytes. */
size_t rewrite(const struct plan *plan, const struct channel_state *state, const struct nodes *nodes,
               struct rewriting *to);
