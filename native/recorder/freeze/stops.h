/*
 * Stopping the program for `pushtrace freeze`. At each stop the thread connects to that process, says where it is,
 * and does what it is asked until it is told to go on. src/pushtrace/replay/freeze/program.py is the other side.
 * Whatever fails, the program goes on, and makes no more stops.
 */
#pragma once

#include "base/base.h"
#include "format.h"

enum stop_kind {
    STOP_RANGE_BEGINS,
    STOP_RANGE_ENDS,
    STOP_STEP_BEGINS, /* this and the next have the step's description as their text */
    STOP_STEP_ENDS,
    STOP_BEFORE_LAUNCH, /* its text is the kernel's name */
    STOP_BEFORE_GRAPH_LAUNCH,
    STOP_AFTER_LAUNCH, /* of either kind */
    STOP_AFTER_COPY,   /* or after a graph, which may have copies */
};

void stop_at(enum stop_kind kind, const char *text);

/*
 * For a driver call that may send work or change memory. It waits while the GPU's memory is being read.
 * `handle` is what a launch starts. If this returns true, call stops_call_ends when the call has returned.
 */
bool stops_call_begins(enum api_kind kind, uint64_t handle);
void stops_call_ends(enum api_kind kind);
/* In a forked child. */
void stops_forget(void);

/* capture/inside.py calls these. */
EXPORT bool pushtrace_stops_at_steps(void);
EXPORT void pushtrace_begin_step(const char *name, const char *description);
EXPORT void pushtrace_end_step(const char *description);
