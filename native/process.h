/* The recording's life in one process: start, fork and exit. */
#pragma once

#include "base.h"

enum requested_mode { REQUEST_AUTO, REQUEST_RELAY, REQUEST_TRAP };

extern enum requested_mode requested_mode;
extern atomic_bool recording_started;
/* Rises in a forked child, where whatever was learned about the parent's file no longer holds. */
extern uint32_t fork_generation;

/* True if this process runs under `pushtrace record`. */
bool process_is_watched(void);
/* False in the child of vfork, which shares our memory and must leave it alone. */
bool process_owns_memory(void);

bool process_start_recording(void);

/* The file is made on first use, so a process that never touches CUDA leaves none. */
static inline bool process_is_recording(void)
{
    return atomic_load_explicit(&recording_started, memory_order_acquire) || process_start_recording();
}
