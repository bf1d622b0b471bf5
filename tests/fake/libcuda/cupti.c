/* As much of CUPTI as gives copies' and kernels' durations. A test links libcupti.so.13 to this library.
 * The durations are made up: a nanosecond for each byte, after FIXED_NS. It is for one thread. */
#include <string.h>

#include "driver.h"

enum { FIXED_NS = 1000, MAX_LIMIT_REACHED = 12 };

struct record {
    uint32_t kind, unused;
    uint64_t bytes, start, end;
};

typedef void request_function(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void complete_function(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

static struct {
    request_function *request;
    complete_function *complete;
    unsigned kind;
    uint8_t *buffer;
    size_t size, used;
    uint64_t clock;
} cupti;

EXPORT int cuptiActivityRegisterCallbacks(request_function *request, complete_function *complete)
{
    cupti.request = request;
    cupti.complete = complete;
    return 0;
}

EXPORT int cuptiActivityEnable(unsigned kind)
{
    cupti.kind = kind;
    return 0;
}

EXPORT int cuptiActivityFlushAll(uint32_t flags)
{
    (void)flags;
    if (cupti.buffer)
        cupti.complete(NULL, 0, cupti.buffer, cupti.size, cupti.used);
    cupti.buffer = NULL;
    cupti.size = cupti.used = 0;
    return 0;
}

EXPORT int cuptiActivityGetNextRecord(struct record *buffer, size_t used, struct record **record)
{
    *record = *record ? *record + 1 : buffer;
    return *record < buffer + used / sizeof *buffer ? 0 : MAX_LIMIT_REACHED;
}

void activity_note(enum activity_kind kind, uint64_t bytes)
{
    if (kind != cupti.kind)
        return;

    struct record record = {kind, .bytes = bytes, .start = cupti.clock};
    size_t most_records;

    record.end = cupti.clock += FIXED_NS + bytes;
    if (cupti.size - cupti.used < sizeof record) {
        cuptiActivityFlushAll(0);
        cupti.request(&cupti.buffer, &cupti.size, &most_records);
    }
    memcpy(cupti.buffer + cupti.used, &record, sizeof record);
    cupti.used += sizeof record;
}
