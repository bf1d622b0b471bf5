#include "gpu/progress.h"

#include <string.h>

#include "base/system.h"
#include "file/sink.h"
#include "gpu/mappings.h"
#include "scope.h"

enum {
    SUBCHANNEL_MASK = 7 << 13,
    REPORT_OPERATION_AND_SIZE = 3 | 1 << 28, /* 0 is a release of four words */
    TAIL_WORDS = 6,
};

static bool is_packet(uint32_t header, uint32_t offset, uint32_t count)
{
    return (header & ~(uint32_t)SUBCHANNEL_MASK) == packet_header(FORM_INCREMENTING, 0, offset, count);
}

/* The address's upper half, its lower half and the value, if the words end with a timestamped release. */
static const uint32_t *final_release(const uint32_t tail[TAIL_WORDS])
{
    if (is_packet(tail[1], COMPUTE_REPORT_SEMAPHORE_A, 4) && !(tail[5] & REPORT_OPERATION_AND_SIZE))
        return &tail[2];
    if (is_packet(tail[0], COPY_SEMAPHORE_A, 3) && is_packet(tail[4], COPY_LAUNCH_DMA, 1) &&
        (tail[5] & COPY_SEMAPHORE_MASK) == COPY_TIMESTAMP)
        return &tail[1];
    return NULL;
}

/* A channel's first release names its counter. Later ones at other addresses are events and the like. */
static void follow_release(struct channel *channel, const uint32_t *release)
{
    uintptr_t address = (uintptr_t)release[0] << 32 | release[1];
    if (!channel->counter && address % sizeof(struct timestamp_slot) == 0) {
        const struct mapping *mapping = mappings_holding((struct range){address, sizeof(struct timestamp_slot)});
        if (mapping && !mapping->alias) /* video memory is too slow to read */
            channel->counter = address;
    }
    if (address == channel->counter)
        channel->progress.submitted = release[2];
}

/* True if it has moved. */
__attribute__((no_sanitize("thread"))) static bool read_counter(struct channel *channel)
{
    if (!channel->counter)
        return false;
    struct timestamp_slot report;
    /* The GPU writes the time first, so a value may come with the next one's time, and never with an earlier one. */
    _mm_store_si128((__m128i *)&report, *(const volatile __m128i *)channel->counter);
    bool moved = report.payload != channel->progress.value;
    channel->progress.value = report.payload;
    channel->progress.gpu_ns = report.gpu_ns;
    return moved;
}

void progress_follow_entry(struct channel *channel, struct entry_record *record, size_t command_bytes)
{
    uint32_t tail[TAIL_WORDS] = {0};
    size_t tail_bytes = smaller(command_bytes, sizeof tail);
    memcpy((char *)tail + sizeof tail - tail_bytes, record->commands + command_bytes - tail_bytes, tail_bytes);
    const uint32_t *release = final_release(tail);
    if (release)
        follow_release(channel, release);
    read_counter(channel);
    memcpy(record->commands + command_bytes, &channel->progress, sizeof channel->progress);
}

void progress_sample(struct channel *channel)
{
    if (!scope_is_on() || !read_counter(channel))
        return;
    struct progress_record record = {.ticks = ticks_now(), .progress = channel->progress, .channel = channel->number};
    sink_write(RECORD_PROGRESS, &record, sizeof record, "", 0);
}

void progress_forget(struct range range)
{
    FOR_EACH_CHANNEL(channel)
        if (range_contains(range, (struct range){channel->counter, 1})) {
            progress_sample(channel);
            channel->counter = 0;
            channel->progress = (struct progress){0};
        }
}
