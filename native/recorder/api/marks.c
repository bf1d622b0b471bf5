#include "api/marks.h"

#include <string.h>

#include "api/held_marks.h"
#include "base/system.h"
#include "base/thread.h"
#include "control.h"
#include "freeze/stops.h"
#include "process.h"
#include "scope.h"

enum { MOST_STARTED_CAPTURE_RANGES = 64 };

static _Thread_local struct range_stack {
    int depth;
    int capturing_below; /* one more than the depth of the capture range, or 0 */
} stacks[MOST_DOMAINS + 1];
/* The ids, plus one, of open capture ranges that any thread may end. */
static _Atomic uint64_t started[MOST_STARTED_CAPTURE_RANGES];

static bool is_recording(void)
{
    return !thread_is_reentering() && process_is_recording();
}

static void write_mark(enum mark_kind kind, uint16_t domain, uint64_t id, const char *text)
{
    /* A mark may be what starts the recording, and only that chooses the clock. */
    if (!is_recording())
        return;
    scope_is_on(); /* It may be the first to notice `pushtrace pause` or `resume`. */
    struct mark_record record = {.ticks = ticks_now(), .id = id, .thread = thread_id(), .kind = kind};
    record.record.flags = domain;
    held_marks_write(&record, text);
}

static bool names_capture_range(const char *text)
{
    return settings.capture_range >= CAPTURE_NVTX_RANGE && strcmp(text, settings.range_name) == 0;
}

static void open_named_range(void)
{
    if (settings.capture_range == FREEZE_NVTX_RANGE)
        stop_at(STOP_RANGE_BEGINS, "");
    else
        pushtrace_open_capture_range();
}

static void close_named_range(void)
{
    if (settings.capture_range == FREEZE_NVTX_RANGE)
        stop_at(STOP_RANGE_ENDS, "");
    else
        pushtrace_close_capture_range();
}

void pushtrace_open_capture_range(void)
{
    if (is_recording())
        scope_open_range();
}

void pushtrace_close_capture_range(void)
{
    if (is_recording())
        scope_close_range();
}

void pushtrace_mark(const char *text)
{
    write_mark(MARK_INSTANT, 0, 0, text);
}

int marks_push(uint16_t domain, const char *text)
{
    struct range_stack *stack = &stacks[domain];
    if (!stack->capturing_below && names_capture_range(text)) {
        stack->capturing_below = stack->depth + 1;
        open_named_range();
    }
    write_mark(MARK_PUSH, domain, (uint64_t)stack->depth, text);
    return stack->depth++;
}

int marks_pop(uint16_t domain)
{
    struct range_stack *stack = &stacks[domain];
    if (!stack->depth)
        return -1;
    write_mark(MARK_POP, domain, (uint64_t)--stack->depth, "");
    if (stack->capturing_below == stack->depth + 1) {
        stack->capturing_below = 0;
        close_named_range();
    }
    return stack->depth;
}

static bool replace_started(uint64_t old, uint64_t new)
{
    for (size_t i = 0; i < COUNT(started); i++) {
        uint64_t expected = old;
        if (atomic_compare_exchange_strong(&started[i], &expected, new))
            return true;
    }
    return false;
}

void marks_start(const char *text, uint64_t id)
{
    if (names_capture_range(text) && replace_started(0, id + 1))
        open_named_range();
    write_mark(MARK_START, 0, id, text);
}

void marks_end(uint64_t id)
{
    write_mark(MARK_END, 0, id, "");
    if (settings.capture_range >= CAPTURE_NVTX_RANGE && id + 1 && replace_started(id + 1, 0))
        close_named_range();
}
