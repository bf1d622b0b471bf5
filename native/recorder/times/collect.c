#include "times/collect.h"

#include <emmintrin.h>

#include "control.h"
#include "file/sink.h"

/* The GPU writes the time and then the payload. This reads both at once, so a new payload has its own time. */
__attribute__((no_sanitize("thread"))) static struct timestamp_slot read_slot(const struct timestamp_slot *slot)
{
    struct timestamp_slot copy;
    _mm_store_si128((__m128i *)&copy, *(const volatile __m128i *)slot);
    return copy;
}

/* 0 if the GPU has not written it yet. */
static uint64_t time_of(const struct timed_entry *entry, uint32_t index)
{
    struct timestamp_slot slot = read_slot(&entry->slots[index]);
    return slot.payload == entry->payload ? slot.gpu_ns : 0;
}

/* A flight recorder uses the record's place again, some time after it has left the window. */
static bool has_record(const struct timed_entry *entry)
{
    return !settings.ring_size || sink_end() - entry->file_position <= settings.ring_size;
}

/* A reader of the live file must find the clock and the subject there once it finds a time. */
static void write_time(struct pool *pool, struct timed_entry *entry, struct stamp *stamp, uint64_t gpu_ns)
{
    if (!entry->has_clock) {
        struct clock_pair near = pool_clock_near(pool, gpu_ns);
        entry->record->ticks = near.ticks;
        entry->record->gpu_ns = near.gpu_ns;
        entry->has_clock = true;
    }
    atomic_signal_fence(memory_order_release);
    stamp->gpu_ns = gpu_ns;
}

void queue_add(struct pool *pool, struct timed_queue *queue, struct timed_entry *entry)
{
    pool->queued_entries++;
    *(queue->first ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
}

void overtake(struct pool *pool, struct timed_entry *entry, const struct timed_entry *next_launch)
{
    uint64_t duration_ns = entry->head->duration_ns;
    pool->shortest_graph_ns = pool->overtaken_launches++ ? smaller(pool->shortest_graph_ns, duration_ns) : duration_ns;
    pool_retain(pool, next_launch->lease);
    entry->next_launch = next_launch;
    entry->head->latest = NULL;
}

void abandon_nodes(struct pool *pool, struct timed_entry *entry)
{
    if (entry->head && entry->head->latest == entry)
        entry->head->latest = NULL;
    if (entry->next_launch) {
        pool_release(pool, entry->next_launch->lease);
        pool->overtaken_launches--;
    }
    entry->head = NULL;
    entry->next_launch = NULL;
}

/* When the next launch began, or the end of time. Its stamp is written before any of its nodes' times. */
static uint64_t overtaken_ns(const struct timed_entry *entry)
{
    uint64_t gpu_ns = entry->next_launch ? time_of(entry->next_launch, entry->next_launch->launch_stamp) : 0;
    return gpu_ns ? gpu_ns : UINT64_MAX;
}

bool collect_nodes(struct pool *pool, struct timed_entry *entry)
{
    if (entry->head && !has_record(entry))
        abandon_nodes(pool, entry);
    uint64_t launched_ns = entry->head ? time_of(entry, entry->launch_stamp) : 0, last_ns = launched_ns;
    if (!launched_ns)
        return !entry->head;
    bool is_over = overtaken_ns(entry) != UINT64_MAX;
    const struct timestamp_slot *slots = pool_node_slots(pool) + entry->span.first;
    struct stamp *stamps = &entry->record->stamps[entry->slot_count];
    uint32_t kernels = 0;
    for (uint32_t i = 0; i < entry->span.count; i++) {
        struct timestamp_slot slot = read_slot(&slots[i]);
        if (slot.gpu_ns < launched_ns)
            continue;
        if (slot.payload > entry->epoch || slot.gpu_ns >= overtaken_ns(entry)) {
            pool->has_missed_kernels |= !stamps[i].gpu_ns;
            continue;
        }
        stamps[i].subject = pool->nodes.pointers[entry->span.first + i];
        stamps[i].kind = STAMP_KERNEL;
        write_time(pool, entry, &stamps[i], slot.gpu_ns);
        last_ns = larger(last_ns, slot.gpu_ns);
        kernels++;
    }
    pool->node_times_seen += kernels != entry->kernels_seen;
    entry->kernels_seen = kernels;
    if (is_over || kernels >= entry->span.kernels) {
        entry->head->duration_ns = last_ns - launched_ns;
        pool->shortest_graph_ns = pool->shortest_graph_ns ? pool->shortest_graph_ns : last_ns - launched_ns;
        abandon_nodes(pool, entry);
    }
    return !entry->head;
}

static bool collect_own_slots(struct pool *pool, struct timed_entry *entry)
{
    bool has_all = true;
    for (uint32_t i = 0, count = has_record(entry) ? entry->slot_count : 0; i < count; i++) {
        struct stamp *stamp = &entry->record->stamps[i];
        if (stamp->gpu_ns || !stamp->kind)
            continue;
        uint64_t gpu_ns = time_of(entry, i);
        if (gpu_ns)
            write_time(pool, entry, stamp, gpu_ns);
        has_all &= gpu_ns != 0;
    }
    return has_all;
}

void abandon_qmds(struct pool *pool, struct timed_entry *entry)
{
    if (!collect_nodes(pool, entry) && !entry->next_launch) {
        abandon_nodes(pool, entry);
        pool->has_missed_kernels = true;
    }
    if (collect_own_slots(pool, entry))
        return;
    for (struct stamp *stamp = entry->record->stamps; stamp < entry->record->stamps + entry->slot_count; stamp++)
        if (stamp->kind == STAMP_KERNEL && !stamp->gpu_ns) {
            stamp->kind = 0;
            pool->has_missed_kernels = true;
        }
}

/* A late release from an earlier use of the last slot may have replaced its stamp, so the next entry's serves too. */
static bool was_read(struct pool *pool, struct timed_queue *queue, struct timed_entry *entry)
{
    const struct timed_entry *next = entry->next;
    if (!entry->was_read && (time_of(entry, entry->slot_count - 1) || (next && time_of(next, next->slot_count - 1)))) {
        entry->was_read = true;
        pool_retain(pool, entry->lease);
        pool_release(pool, queue->last_read);
        queue->last_read = entry->lease;
    }
    return entry->was_read;
}

bool queue_collect(struct pool *pool, struct timed_queue *queue, enum patience patience, size_t most)
{
    struct timed_entry **link = &queue->first, *previous = NULL;
    for (struct timed_entry *entry; (entry = *link); most--) {
        if (!most)
            return true;
        bool is_read = was_read(pool, queue, entry);
        bool is_finished = collect_own_slots(pool, entry);
        is_finished &= collect_nodes(pool, entry);
        if (!is_read && patience != DROP_ALL)
            break;
        if (!is_finished && patience == KEEP_UNFINISHED) {
            previous = entry;
            link = &entry->next;
            most++;
            continue;
        }
        abandon_nodes(pool, entry);
        if (!(*link = entry->next))
            queue->last = previous;
        pool->queued_entries--;
        if (is_read)
            pool_release(pool, entry->lease);
    }
    return false;
}
