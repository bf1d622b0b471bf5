/* Labels for calls, from NVTX or from pushtrace.mark(). One of them may be the capture range. */
#pragma once

#include "base/base.h"
#include "format.h"

/* A thread has a stack of ranges for each NVTX domain, and one more for steps. */
enum { MOST_DOMAINS = MARK_STEP_DOMAIN };

/* Each returns the range's depth in its thread and domain, from 0; a pop with nothing open, -1. */
int marks_push(uint16_t domain, const char *text);
int marks_pop(uint16_t domain);
void marks_start(const char *text, uint64_t id);
void marks_end(uint64_t id);

/* capture/inside.py calls these. */
EXPORT void pushtrace_mark(const char *text);
EXPORT void pushtrace_open_capture_range(void);
EXPORT void pushtrace_close_capture_range(void);
