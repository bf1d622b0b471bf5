#include "gpu/submit.h"

#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "file/sink.h"
#include "gpu/channels.h"
#include "gpu/code.h"
#include "gpu/mode.h"
#include "gpu/parameter_sizes.h"
#include "gpu/progress.h"
#include "scope.h"

/* One entry on its way. With no channel, it is a token that we can only pass on. */
struct claim {
    struct channel *channel;
    struct entry_record *record; /* NULL if it is not recorded */
    uint64_t entry;
    uint32_t index;
    bool rings; /* it is the last of its batch, and nobody else will ring for it */
    bool may_upload_code;
    struct rung bell;
};

/* Who claims, and what they know. */
struct claimer {
    bool forwards; /* it holds the GPU lock, and the queue is empty */
    bool rings;
    bool saw_thread;
    uint64_t doorbell;
};

enum { QUEUE_LENGTH = 1024 };

OWN_CACHE_LINE struct lock gpu_lock;

static struct submissions {
    OWN_CACHE_LINE struct lock claim_lock;
    atomic_bool sweep_cut_short; /* the queue filled up */
    _Atomic uint64_t entry_count;
    uint64_t claims_queued;
    uint64_t queue_limit; /* `claims_forwarded` plus the queue's length, when that was last read */

    OWN_CACHE_LINE _Atomic uint64_t claims_forwarded;
    uint64_t doorbell_count;
    atomic_bool saw_stranger;

    /* A slot says for itself that it is ready, so that a claim crosses between cores in one line. */
    struct slot {
        OWN_CACHE_LINE _Atomic uint64_t claims_up_to_here;
        struct claim claim;
    } queue[QUEUE_LENGTH];
} state;

uint64_t submit_entry_count(void)
{
    return atomic_load_explicit(&state.entry_count, memory_order_acquire);
}

bool submit_saw_stranger(void)
{
    return state.saw_stranger;
}

/* `channel` is NULL if the token belongs to none. */
static void note_stranger(const struct channel *channel)
{
    sink_count_lost(1);
    if (atomic_exchange(&state.saw_stranger, true))
        return;
    if (channel && channel_misfits_release(channel)) {
        char text[256];
        snprintf(text, sizeof text, "%s, so commands are not recorded: upgrade pushtrace", unknown_release_reason());
        sink_warn(text);
    } else {
        sink_warn("a doorbell was rung for a channel whose ring was not found; its commands are not recorded");
    }
}

static void copy_commands(struct entry_record *record, size_t bytes)
{
    if (!mappings_read(record->commands, (struct range){record->address, bytes})) {
        record->record.flags |= ENTRY_UNREADABLE;
        sink_count_lost(1);
    }
}

static void publish(struct channel *channel, const struct claim *claim, uint64_t entry)
{
    channel->real_ring[claim->index] = entry;
    if (claim->rings) {
        _mm_sfence();
        *channel->real_put = channel_next_index(channel, claim->index);
    }
}

static void forward(const struct claim *claim)
{
    struct channel *channel = claim->channel;
    struct entry_record *record = claim->record;
    size_t bytes = gp_entry_bytes(claim->entry);
    if (record)
        progress_prefetch(channel);
    const uint32_t *words = channel ? times_read_commands(channel, claim->entry, record != NULL) : NULL;
    if (record && words)
        memcpy(record->commands, words, bytes);
    else if (record && bytes)
        copy_commands(record, bytes);
    uint64_t entry = channel ? times_forward(channel, claim->entry, words, record) : 0;
    if (record) {
        sink_commit(&record->record, RECORD_ENTRY);
        if (claim->may_upload_code)
            code_keep_uploads(record, bytes);
    }
    if (!channel)
        note_stranger(NULL);
    else if (channel->real_ring)
        publish(channel, claim, entry);
    if (claim->rings)
        doorbells_ring(claim->bell.gpu, claim->bell.token);
    if (record && bytes) {
        progress_follow_entry(channel, record, bytes);
        times_prepare(channel, bytes);
    }
}

bool submit_has_backlog(void)
{
    uint64_t next = state.claims_forwarded;
    return state.queue[next % QUEUE_LENGTH].claims_up_to_here > next;
}

void submit_forward(void)
{
    /* At most one lap: a thread that launches without pause must not keep the GPU lock here for ever. */
    for (int i = 0; i < QUEUE_LENGTH && submit_has_backlog(); i++) {
        uint64_t next = state.claims_forwarded;
        forward(&state.queue[next % QUEUE_LENGTH].claim);
        atomic_store_explicit(&state.claims_forwarded, next + 1, memory_order_release);
    }
}

static bool has_room(const struct claimer *claimer)
{
    if (!claimer->forwards && state.claims_queued >= state.queue_limit)
        state.queue_limit = state.claims_forwarded + QUEUE_LENGTH;
    return claimer->forwards || state.claims_queued < state.queue_limit;
}

static void hand_over(const struct claimer *claimer, const struct claim *claim)
{
    if (claimer->forwards) {
        forward(claim);
        return;
    }
    struct slot *slot = &state.queue[state.claims_queued % QUEUE_LENGTH];
    slot->claim = *claim;
    atomic_store_explicit(&slot->claims_up_to_here, ++state.claims_queued, memory_order_release);
}

static struct entry_record *begin_record(const struct claimer *claimer, const struct channel *channel, uint64_t entry)
{
    struct fate fate = claimer->saw_thread ? scope_fate_of_own_entry() : scope_fate_of_any_entry();
    size_t bytes = gp_entry_bytes(entry), trailer = bytes ? sizeof(struct progress) : 0;
    struct entry_record *record = fate.recorded ? sink_reserve(sizeof *record + bytes + trailer) : NULL;
    if (!record)
        return NULL;
    record->record.flags = fate.flags | (trailer ? ENTRY_HAS_PROGRESS : 0);
    record->number = submit_entry_count();
    record->entry = entry;
    record->address = bytes ? channel->extended_base | gp_entry_address(entry) : 0;
    record->ticks = ticks_now();
    record->doorbell = claimer->doorbell;
    record->call = claimer->saw_thread ? this_thread.call : 0;
    record->thread = claimer->saw_thread ? thread_id() : 0;
    record->channel = channel->number;
    return record;
}

/* `fetched` of the entries are with the GPU already. False if the queue had no room for all. */
static bool claim_up_to(const struct claimer *claimer, struct channel *channel, uint32_t put, uint32_t fetched)
{
    for (uint32_t position = 0; channel->claimed != put; position++) {
        if (!has_room(claimer))
            return false;
        uint32_t index = channel->claimed;
        uint64_t entry = channel->ring[index];
        if (!gp_entry_bytes(entry) && gp_entry_opcode(entry) == GP_OPCODE_SET_PB_SEGMENT_EXTENDED_BASE)
            channel->extended_base = gp_entry_extended_base(entry);
        struct entry_record *record = begin_record(claimer, channel, entry);
        if (record && position < fetched)
            record->record.flags |= ENTRY_FETCHED_EARLY;
        channel->claimed = channel_next_index(channel, index);
        atomic_store_explicit(&state.entry_count, submit_entry_count() + 1, memory_order_release);
        bool rings = claimer->rings && channel->claimed == put;
        bool may_upload_code = record && code_may_be_uploaded(record->record.flags);
        struct rung bell = {channel->gpu, channel->token};
        hand_over(claimer, &(struct claim){channel, record, entry, index, rings, may_upload_code, bell});
    }
    return true;
}

/* Threads that race on a page's one word overwrite each other's tokens, so every channel is read. */
static bool sweep(const struct claimer *claimer)
{
    struct rung rung;
    for (size_t slot = 0; has_room(claimer) && doorbells_take(&slot, &rung);)
        if (!channels_by_token(rung.gpu, rung.token))
            hand_over(claimer, &(struct claim){.rings = true, .bell = rung});
    FOR_EACH_CHANNEL(channel) {
        if (!channel->real_put)
            continue;
        uint32_t put = atomic_load_explicit(channel->put, memory_order_acquire);
        if (put < channel->ring_entries && !claim_up_to(claimer, channel, put, 0))
            return false;
    }
    return has_room(claimer);
}

void submit_settle(void)
{
    /* In this order: a token that is gone was taken by a sweep, and we must see that sweep's end. */
    if (!doorbells_rung() && !lock_is_held(&state.claim_lock) && !state.sweep_cut_short)
        return;
    lock_acquire(&state.claim_lock);
    if (doorbells_rung() && !sweep(&(struct claimer){.rings = true}))
        state.sweep_cut_short = true;
    lock_release(&state.claim_lock);
    if (state.sweep_cut_short) {
        lock_acquire(&gpu_lock);
        submit_drain();
        lock_release(&gpu_lock);
    }
}

void submit_freeze(void)
{
    lock_acquire(&state.claim_lock);
    submit_forward();
    if (mode_current() == MODE_RELAY)
        sweep(&(struct claimer){.forwards = true, .rings = true});
    atomic_store_explicit(&state.sweep_cut_short, false, memory_order_release);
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

static void claim_unshadowed(const struct claimer *claimer, struct channel *channel)
{
    /* Each read of video memory costs a microsecond, so one read fetches both GPGet and GPPut. */
    _Static_assert(USERD_GP_PUT == USERD_GP_GET + sizeof(uint32_t), "GPPut follows GPGet");
    uint64_t both = *(const volatile uint64_t *)((uintptr_t)channel->put - sizeof(uint32_t));
    uint32_t get = (uint32_t)both, put = (uint32_t)(both >> 32);
    if (put >= channel->ring_entries)
        return;
    /* GPGet lags, and after Hopper it is not kept at all. */
    uint32_t fetched = channel_distance(channel, channel->claimed, get);
    bool is_credible = channel->host_class <= HOPPER_CHANNEL_GPFIFO_A &&
                       fetched <= channel_distance(channel, channel->claimed, put);
    lock_acquire(&state.claim_lock);
    claim_up_to(claimer, channel, put, is_credible ? fetched : 0);
    lock_release(&state.claim_lock);
}

static void record_empty_doorbell(struct rung bell)
{
    struct empty_doorbell_record record = {
        .ticks = ticks_now(),
        .call = this_thread.call,
        .thread = thread_id(),
        .gpu = bell.gpu,
        .token = bell.token,
    };
    if (scope_fate_of_own_entry().recorded)
        sink_write(RECORD_EMPTY_DOORBELL, &record, sizeof record, "", 0);
}

void submit_witnessed(const struct doorbell *doorbell, uint32_t token)
{
    uint64_t entries_before = submit_entry_count();
    struct claimer claimer = {.forwards = true, .saw_thread = true, .doorbell = ++state.doorbell_count};
    struct channel *channel = channels_by_token(doorbell->gpu, token);
    claimer.rings = channel && channel->real_put; /* it could not be unshadowed */
    if (channel && channel_locate(channel))
        claim_unshadowed(&claimer, channel);
    else
        note_stranger(channel);
    if (submit_entry_count() == entries_before)
        record_empty_doorbell((struct rung){doorbell->gpu, token});
    doorbell_store(doorbell, USERMODE_DOORBELL, token);
}

void submit_unwitnessed(void)
{
    uint64_t entries_before = submit_entry_count();
    struct claimer claimer = {.forwards = true, .rings = true, .doorbell = ++state.doorbell_count};
    struct rung rung = {0, (uint32_t)NO_TOKEN};
    for (size_t slot = 0; doorbells_take(&slot, &rung);)
        if (!channels_by_token(rung.gpu, rung.token))
            forward(&(struct claim){.rings = true, .bell = rung});
    FOR_EACH_CHANNEL(channel)
        if (channel->put)
            claim_unshadowed(&claimer, channel);
    if (submit_entry_count() == entries_before)
        record_empty_doorbell(rung);
}

void submit_forget(void)
{
    gpu_lock = (struct lock){0};
    memset(&state, 0, sizeof state);
}
