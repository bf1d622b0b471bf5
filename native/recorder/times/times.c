#include "times/times.h"

#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "control.h"
#include "file/sink.h"
#include "gpu/channels.h"
#include "gpu/mappings.h"
#include "gpu/mode.h"
#include "gpu/submit.h"
#include "times/rewrite.h"
#include "times/sampler.h"

enum {
    ENTRIES_FOR_ONE_HOLD = 32, /* of the GPU lock, which a launch may be waiting for */
    MOST_BYTES_ADDED_TO_LAUNCH = 192,
    MOST_PREPARED_BYTES = 2048,
    LONGEST_SPAN = 1 << 16,
    LARGEST_UNRECORDED_BYTES = 256 << 10,
};

static struct timing {
    /* Covers the making and the end of pools, and the ioctls that use them. It is taken outside the GPU lock. */
    struct lock lock;
    struct pool pools[NV_MAX_DEVICES];
    _Atomic size_t pool_count; /* one more than the highest GPU that has had one */
    bool has_failed[NV_MAX_DEVICES];
    bool noted_overrun, noted_missed_kernels;
    struct scratch {
        struct plan plan;
        uint32_t commands[GP_ENTRY_MOST_BYTES / sizeof(uint32_t)];
    } *scratch;
} timing;

static void note_absence(uint32_t gpu, const char *reason)
{
    char text[160];
    snprintf(text, sizeof text, "GPU %u has no times: %s", gpu, reason);
    sink_note(text);
    timing.has_failed[gpu] = true;
}

static void note_missed_kernels(const struct pool *pool)
{
    if (!pool->has_missed_kernels || timing.noted_missed_kernels)
        return;
    sink_note("some kernels have no times, because their graph could run again before those had been read");
    timing.noted_missed_kernels = true;
}

static const char *open_pool(struct pool *pool, struct uvm_space space, uint32_t gpu)
{
    struct clock_pair now;
    if (!(timing.scratch || (timing.scratch = memory_allocate(sizeof *timing.scratch))) || !nodes_open(&pool->nodes))
        return "there is no memory for them";
    const char *failure = own_memory_open(&pool->memory, space, gpu, POOL_BYTES);
    if (!failure && !own_memory_read_clock(&pool->memory, &now)) {
        own_memory_close(&pool->memory);
        failure = "its clock cannot be read";
    }
    if (failure)
        nodes_close(&pool->nodes);
    else
        pool_set_clock(pool, now);
    return failure;
}

static bool is_in_space(const struct pool *pool, struct uvm_space space)
{
    return pool->nodes.at && pool->memory.space.node == space.node &&
           (!memcmp(space.uuid, pool->memory.space.uuid, sizeof space.uuid) ||
            !memcmp(space.uuid, (struct uvm_space){0}.uuid, sizeof space.uuid));
}

static bool has_channels(const struct pool *pool)
{
    FOR_EACH_CHANNEL(channel)
        if (channel->timing.pool == pool)
            return true;
    return false;
}

/* If a channel has yet to run commands of ours, the memory stays until the process ends. */
static void close_pool(struct pool *pool)
{
    bool is_in_use = false;
    lock_acquire(&gpu_lock);
    FOR_EACH_CHANNEL(channel)
        if (channel->timing.pool == pool) {
            queue_collect(pool, &channel->timing.queue, KEEP_UNFINISHED, SIZE_MAX);
            is_in_use |= channel->timing.queue.first != NULL;
            times_drop_channel(channel);
        }
    struct own_memory memory = pool->memory;
    nodes_close(&pool->nodes);
    *pool = (struct pool){0};
    lock_release(&gpu_lock);
    if (!is_in_use)
        own_memory_close(&memory);
}

void times_adopt_channel(uint32_t client, uint32_t handle, struct uvm_space space)
{
    if (mode_current() != MODE_RELAY)
        return;
    lock_acquire(&timing.lock);
    lock_acquire(&gpu_lock);
    const struct channel *found = channels_by_handle(client, handle);
    uint32_t gpu = found ? found->gpu : 0, host_class = found ? found->host_class : 0;
    struct pool *pool = &timing.pools[gpu];
    /* Its address space may have ended with a close(), and a new one may have the same descriptor's number. */
    bool is_stale = found && pool->nodes.at && !has_channels(pool);
    lock_release(&gpu_lock);
    if (is_stale)
        close_pool(pool);
    if (found && !pool->nodes.at && !timing.has_failed[gpu]) {
        const char *failure = !settings.times                         ? "it was recorded with --no-times"
                              : host_class != HOPPER_CHANNEL_GPFIFO_A ? "it is not a Hopper"
                                                                      : open_pool(pool, space, gpu);
        if (failure)
            note_absence(gpu, failure);
    }
    lock_acquire(&gpu_lock);
    struct channel *channel = channels_by_handle(client, handle);
    bool is_timed = channel && is_in_space(pool, space);
    if (is_timed) {
        channel->timing.pool = pool;
        timing.pool_count = larger(timing.pool_count, gpu + 1);
    }
    lock_release(&gpu_lock);
    lock_release(&timing.lock);
    if (is_timed)
        sampler_start();
}

void times_drop_channel(struct channel *channel)
{
    struct channel_timing *own = &channel->timing;
    if (own->pool) {
        queue_collect(own->pool, &own->queue, DROP_ALL, SIZE_MAX);
        note_missed_kernels(own->pool);
        pool_release(own->pool, own->cursor.lease);
        pool_release(own->pool, own->queue.last_read);
    }
    *own = (struct channel_timing){.extended_base = own->extended_base};
}

void times_leave_space(struct uvm_space space)
{
    lock_acquire(&timing.lock);
    for (struct pool *pool = timing.pools; pool < timing.pools + timing.pool_count; pool++)
        if (is_in_space(pool, space))
            close_pool(pool);
    lock_release(&timing.lock);
}

void times_collect(void)
{
    for (bool has_more = true; has_more;) {
        has_more = false;
        lock_acquire(&gpu_lock);
        FOR_EACH_CHANNEL(channel)
            if (channel->timing.queue.first && !has_more)
                has_more =
                    queue_collect(channel->timing.pool, &channel->timing.queue, KEEP_UNFINISHED, ENTRIES_FOR_ONE_HOLD);
        for (const struct pool *pool = timing.pools; pool < timing.pools + timing.pool_count; pool++)
            note_missed_kernels(pool);
        lock_release(&gpu_lock);
    }
}

void times_look_after(void)
{
    lock_acquire(&timing.lock);
    for (struct pool *pool = timing.pools; pool < timing.pools + timing.pool_count; pool++) {
        struct clock_pair now;
        if (!pool->nodes.at || !own_memory_read_clock(&pool->memory, &now))
            continue;
        lock_acquire(&gpu_lock);
        pool_set_clock(pool, now);
        lock_release(&gpu_lock);
    }
    lock_release(&timing.lock);
    times_collect();
}

static void collect_pool(struct pool *pool, enum patience patience)
{
    FOR_EACH_CHANNEL(channel)
        if (channel->timing.pool == pool)
            queue_collect(pool, &channel->timing.queue, patience, SIZE_MAX);
}

/* Commands that we cannot follow may run any QMD again. */
static void abandon_all_qmds(struct pool *pool)
{
    if (!pool->awaits_qmds)
        return;
    FOR_EACH_CHANNEL(channel)
        if (channel->timing.pool == pool)
            for (struct timed_entry *entry = channel->timing.queue.first; entry; entry = entry->next)
                abandon_qmds(pool, entry);
    pool->awaits_qmds = false;
}

static bool take_room(struct channel_timing *own, size_t bytes, size_t slots, struct room *room)
{
    if (!cursor_has_room(&own->cursor, bytes, slots))
        queue_collect(own->pool, &own->queue, KEEP_UNFINISHED, SIZE_MAX);
    for (enum patience patience = KEEP_UNFINISHED; !pool_take(own->pool, &own->cursor, bytes, slots, room);
         patience++) {
        if (patience == DROP_ALL)
            return false;
        if (patience == DROP_UNFINISHED && !timing.noted_overrun) {
            sink_note("more work was queued than could be timed at once, so some of it has no times");
            timing.noted_overrun = true;
        }
        collect_pool(own->pool, patience);
    }
    return true;
}

static struct times_record *begin_record(const struct entry_record *entry, size_t stamps)
{
    struct times_record *record = sink_reserve(sizeof *record + stamps * sizeof *record->stamps);
    if (record)
        record->entry = entry->number;
    return record;
}

/* Never 0, which is what a slot holds at first. */
static uint32_t next_payload(struct pool *pool)
{
    pool->payloads = pool->payloads % UINT32_MAX + 1;
    return pool->payloads;
}

/* Returns the rewritten commands, or none. */
static struct range apply(struct channel_timing *own, const struct plan *plan, struct entry_record *entry)
{
    struct pool *pool = own->pool;
    struct node_span span = plan->span.count <= LONGEST_SPAN ? plan->span : (struct node_span){0};
    size_t words_offset = align_up(sizeof(struct timed_entry), CACHE_LINE_BYTES), most_bytes = rewrite_most_bytes(plan);
    struct room room;
    if (most_bytes > GP_ENTRY_MOST_BYTES || !take_room(own, words_offset + most_bytes, plan->stamp_count, &room))
        return (struct range){0};
    struct times_record *record = begin_record(entry, plan->stamp_count + span.count);
    if (!record) {
        pool_release(pool, room.lease);
        return (struct range){0};
    }
    struct timed_entry *timed = (struct timed_entry *)room.bytes;
    struct rewriting to = {(uint32_t *)(room.bytes + words_offset), room.slots, record->stamps, next_payload(pool),
                           pool_node_slots(pool)};
    size_t bytes = rewrite(plan, &own->state, &pool->nodes, &to);
    *timed = (struct timed_entry){NULL, record, settings.ring_size ? sink_end() : 0, room.lease, room.slots,
                                  plan->stamp_count, to.payload, .head = span.count ? plan->head : NULL, span,
                                  pool->nodes.epoch, to.launch_stamp};
    queue_add(pool, &own->queue, timed);
    pool->awaits_qmds = true;
    sink_commit(&record->record, RECORD_TIMES);
    entry->record.flags |= ENTRY_HAS_TIMES;
    return (struct range){(uintptr_t)to.words, bytes};
}

/* `timed` is NULL if the launch has no stamps, so that nothing will tell its nodes' times from earlier ones. */
static void follow_launch(struct pool *pool, struct qmd_node *head, struct timed_entry *timed)
{
    if (head && head->latest && timed) {
        overtake(pool, head->latest, timed);
        sampler_wake();
    } else if (head && head->latest) {
        abandon_qmds(pool, head->latest);
    }
    if (timed && timed->head)
        head->latest = timed;
}

struct sampling times_sample_graphs(void)
{
    struct sampling sampling = {.shortest_graph_ns = UINT64_MAX};
    for (struct pool *pool = timing.pools; pool < timing.pools + timing.pool_count; pool++) {
        if (pool->overtaken_launches)
            collect_pool(pool, KEEP_UNFINISHED);
        if (pool->overtaken_launches)
            sampling.shortest_graph_ns = smaller(sampling.shortest_graph_ns, pool->shortest_graph_ns);
        sampling.progress += pool->node_times_seen;
    }
    return sampling;
}

/* An entry that is not recorded matters only while times are awaited. */
const uint32_t *times_read_commands(const struct channel *channel, uint64_t entry, bool is_recorded)
{
    const struct pool *pool = channel->timing.pool;
    struct range commands = {channel->timing.extended_base | gp_entry_address(entry), gp_entry_bytes(entry)};
    if (!pool || !channel->real_ring || !commands.length)
        return NULL;
    bool matters =
        is_recorded || (pool->queued_entries && pool->awaits_qmds && commands.length <= LARGEST_UNRECORDED_BYTES);
    return matters && mappings_read(timing.scratch->commands, commands) ? timing.scratch->commands : NULL;
}

uint64_t times_forward(struct channel *channel, uint64_t entry, const uint32_t *words, struct entry_record *record)
{
    struct channel_timing *own = &channel->timing;
    if (!gp_entry_bytes(entry) && gp_entry_opcode(entry) == GP_OPCODE_SET_PB_SEGMENT_EXTENDED_BASE)
        own->extended_base = gp_entry_extended_base(entry);
    if (!own->pool || !gp_entry_bytes(entry))
        return entry;
    if (!words) {
        abandon_all_qmds(own->pool);
        own->state.is_in_submission = record != NULL;
        own->state.owed_words = 0;
        return entry;
    }
    struct plan *plan = &timing.scratch->plan;
    plan_segment(plan, &own->state, &own->pool->nodes, words, gp_entry_bytes(entry) / sizeof *words);
    if (plan->uploads_graph)
        collect_pool(own->pool, KEEP_UNFINISHED);
    /* Until the sampler is awake, the launches themselves must collect. */
    if (plan->head && plan->head->latest && !collect_nodes(own->pool, plan->head->latest) && !sampler_is_awake())
        queue_collect(own->pool, &own->queue, KEEP_UNFINISHED, SIZE_MAX);
    /* The GPU may be meant to change such a segment before it reads it, or not to read it at all. */
    bool can_move = !gp_entry_is_conditional(entry) && !own->extended_base;
    struct range copy = record && plan->can_apply && can_move ? apply(own, plan, record) : (struct range){0};
    follow_launch(own->pool, plan->head, copy.length ? own->queue.last : NULL);
    if (!copy.length && plan->may_reuse_slots)
        abandon_all_qmds(own->pool);
    return copy.length ? gp_entry_moved(entry, copy) : entry;
}

void times_prepare(const struct channel *channel, size_t bytes)
{
    const struct channel_timing *own = &channel->timing;
    bytes += MOST_BYTES_ADDED_TO_LAUNCH;
    if (own->pool && bytes <= MOST_PREPARED_BYTES && cursor_has_room(&own->cursor, bytes, 0))
        memory_prepare_for_writing(pool_next_bytes(own->pool, &own->cursor), bytes);
}

void times_forget(void)
{
    for (struct pool *pool = timing.pools; pool < timing.pools + COUNT(timing.pools); pool++)
        if (pool->nodes.at) {
            own_memory_forget(&pool->memory);
            nodes_close(&pool->nodes);
            *pool = (struct pool){0};
        }
    sampler_forget();
    memset(timing.has_failed, 0, sizeof timing.has_failed);
    timing.lock = (struct lock){0};
    timing.noted_overrun = timing.noted_missed_kernels = false;
}
