#include "submit.h"

#include "../sink.h"
#include "../system.h"
#include "channels.h"

/* Consecutive entries of one channel. With no channel, it is a token that we can only pass on. */
struct claim {
    struct channel *channel;
    uint64_t first_number;
    uint64_t ticks;
    uint32_t first_index, count;
    struct rung stranger;
};

/* What only a trapped doorbell can tell. */
struct witness {
    uint64_t doorbell, call;
    uint32_t thread;
    uint32_t fetched; /* how many of the entries the GPU had taken already */
};

enum { QUEUE_LENGTH = 4096 };

_Static_assert(QUEUE_LENGTH > MAX_CHANNELS + MAX_DOORBELLS, "an empty queue holds any one sweep");

OWN_CACHE_LINE struct lock gpu_lock;

static struct submissions {
    OWN_CACHE_LINE struct lock claim_lock;
    _Atomic uint64_t entry_count;
    _Atomic uint64_t claims_made;

    OWN_CACHE_LINE _Atomic uint64_t claims_forwarded;
    uint64_t doorbell_count;
    atomic_bool saw_stranger;
} state;

static struct claim queue[QUEUE_LENGTH];

uint64_t submit_entry_count(void)
{
    return atomic_load_explicit(&state.entry_count, memory_order_acquire);
}

bool submit_has_backlog(void)
{
    return state.claims_made != state.claims_forwarded;
}

bool submit_saw_stranger(void)
{
    return state.saw_stranger;
}

static struct claim claim_up_to(struct channel *channel, uint32_t put)
{
    struct claim claim = {
        .channel = channel,
        .first_number = submit_entry_count(),
        .ticks = ticks_now(),
        .first_index = channel->claimed,
        .count = channel_distance(channel, channel->claimed, put),
    };
    channel->claimed = put;
    atomic_store_explicit(&state.entry_count, claim.first_number + claim.count, memory_order_release);
    return claim;
}

static void enqueue(struct claim claim)
{
    uint64_t made = atomic_load_explicit(&state.claims_made, memory_order_relaxed);
    queue[made % QUEUE_LENGTH] = claim;
    atomic_store_explicit(&state.claims_made, made + 1, memory_order_release);
}

static bool queue_can_hold_a_sweep(void)
{
    return state.claims_made - state.claims_forwarded + channel_count + MAX_DOORBELLS <= QUEUE_LENGTH;
}

/* Threads that race on a page's one word overwrite each other's tokens, so every channel is read. */
static void sweep(void)
{
    struct rung rung[MAX_DOORBELLS];
    size_t rung_count = doorbells_take(rung);
    FOR_EACH_CHANNEL(channel) {
        if (!channel->real_put)
            continue;
        uint32_t put = atomic_load_explicit(channel->put, memory_order_acquire);
        if (put != channel->claimed && put < channel->ring_entries)
            enqueue(claim_up_to(channel, put));
    }
    for (size_t i = 0; i < rung_count; i++)
        if (!channels_by_token(rung[i].gpu, rung[i].token))
            enqueue((struct claim){.stranger = rung[i]});
}

void submit_settle(void)
{
    /* In this order: a token that is gone was taken by a sweep, and we must wait for that sweep's end. */
    if (!doorbells_rung() && !lock_is_held(&state.claim_lock))
        return;
    lock_acquire(&state.claim_lock);
    bool rung = doorbells_rung(), has_room = !rung || queue_can_hold_a_sweep();
    if (rung && has_room)
        sweep();
    lock_release(&state.claim_lock);
    if (!has_room) {
        lock_acquire(&gpu_lock);
        submit_drain();
        lock_release(&gpu_lock);
    }
}

static void copy_commands(struct entry_record *record, size_t bytes)
{
    struct range segment = {record->address, bytes};
    if (mappings_holding(segment)) {
        memory_read_streaming(record->commands, segment.start, bytes);
    } else if (!memory_read_safely(record->commands, segment.start, bytes)) {
        record->record.flags |= ENTRY_UNREADABLE;
        sink_count_lost(1);
    }
}

static void record_entry(const struct claim *claim, uint32_t position, uint64_t entry, const struct witness *witness)
{
    struct channel *channel = claim->channel;
    size_t bytes = gp_entry_bytes(entry);
    if (!bytes && gp_entry_opcode(entry) == GP_OPCODE_SET_PB_SEGMENT_EXTENDED_BASE)
        channel->extended_base = gp_entry_extended_base(entry);
    struct entry_record *record = sink_reserve(sizeof *record + bytes);
    if (!record)
        return;
    record->record.flags = position < witness->fetched ? ENTRY_FETCHED_EARLY : 0;
    record->number = claim->first_number + position;
    record->entry = entry;
    record->ticks = claim->ticks;
    record->doorbell = witness->doorbell;
    record->call = witness->call;
    record->thread = witness->thread;
    record->channel = channel->number;
    if (bytes) {
        record->address = channel->extended_base | gp_entry_address(entry);
        copy_commands(record, bytes);
    }
    sink_commit(&record->record, RECORD_ENTRY);
}

static void record_and_publish(const struct claim *claim, const struct witness *witness)
{
    struct channel *channel = claim->channel;
    uint32_t index = claim->first_index;
    for (uint32_t position = 0; position < claim->count; position++) {
        uint64_t entry = channel->ring[index];
        record_entry(claim, position, entry, witness);
        if (channel->real_ring)
            channel->real_ring[index] = entry;
        index = index + 1 == channel->ring_entries ? 0 : index + 1;
    }
    if (channel->real_put) {
        _mm_sfence();
        *channel->real_put = index;
    }
}

static void record_empty_doorbell(struct rung rung, const struct witness *witness)
{
    struct empty_doorbell_record record = {
        .ticks = ticks_now(),
        .call = witness->call,
        .thread = witness->thread,
        .gpu = rung.gpu,
        .token = rung.token,
    };
    sink_write(RECORD_EMPTY_DOORBELL, &record, sizeof record, "", 0);
}

static void note_stranger(void)
{
    sink_count_lost(1);
    if (!atomic_exchange(&state.saw_stranger, true))
        sink_warn("a doorbell was rung for a channel whose ring was not found; its commands are not recorded");
}

void submit_forward(void)
{
    /* Only what is there now: a thread that launches without pause must not keep us here for ever. */
    for (uint64_t next = state.claims_forwarded, end = state.claims_made; next < end; next++) {
        const struct claim *claim = &queue[next % QUEUE_LENGTH];
        if (claim->channel) {
            record_and_publish(claim, &(struct witness){0});
            doorbells_ring(claim->channel->gpu, claim->channel->token);
        } else {
            note_stranger();
            doorbells_ring(claim->stranger.gpu, claim->stranger.token);
        }
        atomic_store_explicit(&state.claims_forwarded, next + 1, memory_order_release);
    }
}

void submit_freeze(void)
{
    lock_acquire(&state.claim_lock);
    submit_forward();
    sweep();
    submit_forward();
}

void submit_thaw(void)
{
    lock_release(&state.claim_lock);
}

void submit_drain(void)
{
    submit_freeze();
    submit_thaw();
}

/* Each read of video memory costs a microsecond, so one read fetches both GPGet and GPPut. */
static struct claim claim_unshadowed(struct channel *channel, struct witness *witness)
{
    _Static_assert(USERD_GP_PUT == USERD_GP_GET + sizeof(uint32_t), "GPPut follows GPGet");
    uint64_t both = *(const volatile uint64_t *)((uintptr_t)channel->put - sizeof(uint32_t));
    uint32_t get = (uint32_t)both, put = (uint32_t)(both >> 32);
    struct claim claim = claim_up_to(channel, put < channel->ring_entries ? put : channel->claimed);
    /* GPGet lags, and after Hopper it is not kept at all. */
    uint32_t fetched = channel_distance(channel, claim.first_index, get);
    if (channel->host_class <= HOPPER_CHANNEL_GPFIFO_A && fetched <= claim.count)
        witness->fetched = fetched;
    return claim;
}

void submit_trapped(const struct doorbell *doorbell, uint32_t token)
{
    struct witness witness = {.doorbell = ++state.doorbell_count, .call = this_thread.call, .thread = thread_id()};
    struct channel *channel = channels_by_token(doorbell->gpu, token);
    struct claim claim = {0};
    lock_acquire(&state.claim_lock);
    if (channel && channel_locate(channel))
        claim = claim_unshadowed(channel, &witness);
    lock_release(&state.claim_lock);

    if (!claim.channel)
        note_stranger();
    if (claim.count)
        record_and_publish(&claim, &witness);
    else
        record_empty_doorbell((struct rung){doorbell->gpu, token}, &witness);
    doorbell_store(doorbell, USERMODE_DOORBELL, token);
}

void submit_forget(void)
{
    gpu_lock = (struct lock){0};
    state = (struct submissions){0};
}
