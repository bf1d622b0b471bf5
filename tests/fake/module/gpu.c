/* The GPU's front end: a thread that hears doorbells and fetches GPFIFO entries. It looks only at
 * its own views of the real pages, so what is written to a shadow of them does nothing. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "module.h"
#include "witness.h"

enum { MAX_USERMODES = 8, IDLE_NS = 20000, SCRIBBLE_BYTE = 0xee };

#define NO_TOKEN UINT32_MAX

static struct gpu {
    const struct memory *usermodes[MAX_USERMODES];
    struct channel *channels[MAX_CHANNELS];
} gpus[MAX_GPUS];

/* The process whose thread is the GPU. A forked child shares the pages, but is no second GPU. */
static pid_t owner;

#define FOR_EACH_CHANNEL(each, of) \
    for (struct channel **slot_ = (of)->channels, *each; slot_ < (of)->channels + MAX_CHANNELS; slot_++) \
        if ((each = *slot_))

uint64_t gpu_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static _Atomic uint32_t *word_at(const struct memory *memory, uint64_t offset)
{
    return (_Atomic uint32_t *)(memory->view + offset);
}

static _Atomic uint32_t *userd_word(const struct channel *channel, unsigned offset)
{
    return word_at(channel->userd_memory, channel->userd_offset + offset);
}

/* Reads GPPut, and says whether it has moved. */
static bool latch_put(struct channel *channel)
{
    if (!channel->userd_memory)
        return false;

    uint32_t put = *userd_word(channel, USERD_GP_PUT);
    if (put == channel->put)
        return false;
    if (put >= channel->ring_entries) {
        violation("GPPut of channel %#x is %u, outside its ring", channel->token, put);
        channel->userd_memory = NULL;
        return false;
    }
    witness_arrived(channel, (put - channel->put) & (channel->ring_entries - 1));
    channel->put = put;
    return true;
}

/* A real doorbell hears every store. Ours is a polled word, where a token can be overwritten before
 * it is seen, so a token makes us look at every channel of its GPU. Work found that way is logged
 * as a sweep: a program that waits for each submission must cause none. */
static void hear_token(struct gpu *gpu, uint32_t token)
{
    bool known = false;

    FOR_EACH_CHANNEL(channel, gpu) {
        known |= channel->token == token;
        if (latch_put(channel) && channel->token != token)
            log_sweep(channel);
    }
    if (!known)
        violation("GPU %td was rung with %#x, the token of no channel", gpu - gpus, token);
}

static void poll_usermode(struct gpu *gpu, const struct memory *page)
{
    uint32_t token = atomic_exchange(word_at(page, USERMODE_DOORBELL), NO_TOKEN);

    *(_Atomic uint64_t *)(page->view + USERMODE_TIME) = gpu_time();
    if (token != NO_TOKEN)
        hear_token(gpu, token);
}

static void obey_control_entry(struct channel *channel, uint64_t entry)
{
    unsigned opcode = entry >> ENTRY_OPCODE_SHIFT & ENTRY_OPCODE_MASK;

    if (opcode == OPCODE_SET_EXTENDED_BASE)
        channel->extended_base = (entry >> ENTRY_BASE_SHIFT & ENTRY_BASE_MASK) << ENTRY_ADDRESS_BITS;
    else if (opcode != OPCODE_NOP)
        violation("channel %#x has a control entry with opcode %u", channel->token, opcode);
}

/* Takes bytes out of GPU memory. Scribbling at once punishes whoever meant to copy them later. */
static bool take(const struct channel *channel, void *copy, uint64_t address, size_t size)
{
    void *source = uvm_translate(channel->gpu, address, size);

    if (!source)
        return false;
    memcpy(copy, source, size);
    if (fake_config()->scribble)
        memset(source, SCRIBBLE_BYTE, size);
    return true;
}

/* The log has libcuda's entry and commands beside the recorder's copy, and scribbling reaches those too. */
static void log_moved_entry(const struct channel *channel, uint64_t entry)
{
    uint64_t address = entry & ENTRY_ADDRESS_MASK;
    size_t size = (entry >> ENTRY_LENGTH_SHIFT & ENTRY_LENGTH_MASK) * sizeof(uint32_t);
    void *written = uvm_translate(channel->gpu, address, size);

    if (!written)
        return;
    log_entry(channel, entry, address, written);
    if (fake_config()->scribble)
        memset(written, SCRIBBLE_BYTE, size);
}

static void fetch(struct channel *channel)
{
    uint64_t entry = 0, address = 0, written = witness_entry(channel, channel->get);

    channel->fetched++;
    take(channel, &entry, channel->ring_address + channel->get * sizeof entry, sizeof entry);
    channel->get = (channel->get + 1) & (channel->ring_entries - 1);
    channel->position = 0;
    channel->segment_words = entry >> ENTRY_LENGTH_SHIFT & ENTRY_LENGTH_MASK;
    if (channel->segment_words) {
        size_t size = channel->segment_words * sizeof(uint32_t);

        address = channel->extended_base | (entry & ENTRY_ADDRESS_MASK);
        channel->segment = realloc(channel->segment, size);
        if (!channel->segment || !take(channel, channel->segment, address, size))
            channel->segment_words = 0;
    } else {
        obey_control_entry(channel, entry);
    }
    if (written && uvm_is_recorders(channel->gpu, address))
        log_moved_entry(channel, written);
    else
        log_entry(channel, entry, address, NULL);
    if (fake_config()->generation->has_gp_get && channel->userd_memory)
        *userd_word(channel, USERD_GP_GET) = channel->get;
}

static bool has_work(const struct channel *channel)
{
    return channel->get != channel->put || channel->position < channel->segment_words || channel->grid_count;
}

bool gpu_has_work(unsigned gpu)
{
    FOR_EACH_CHANNEL(channel, &gpus[gpu])
        if (has_work(channel))
            return true;
    return false;
}

static void drop_work(struct channel *channel)
{
    channel->get = channel->put;
    channel->segment_words = channel->grid_count = channel->late_report.address = 0;
    channel->userd_memory = NULL;
}

void gpu_channel_notify(struct channel *channel, uint32_t error)
{
    if (!channel->notifier)
        return;

    struct notification *notice = (struct notification *)channel->notifier->view;
    notice->error = error;
    notice->status = NOTIFICATION_FAILED;
}

void gpu_channel_fail(struct channel *channel, uint32_t error)
{
    drop_work(channel);
    gpu_channel_notify(channel, error);
}

static bool has_faulted_kernel(const struct channel *channel)
{
    for (size_t i = 0; i < channel->grid_count; i++)
        if (channel->grids[i].has_faulted)
            return true;
    return false;
}

/* Runs until the channel is empty or blocked, and says whether it did anything. It takes no entry while
 * its kernels run. */
static bool run_channel(struct channel *channel)
{
    unsigned long faults = uvm_faults;

    for (bool progress = scheduler_run(channel);; progress = true) {
        bool is_between_segments = channel->position >= channel->segment_words;

        if ((channel->notifier && uvm_faults != faults) || (is_between_segments && has_faulted_kernel(channel)))
            gpu_channel_fail(channel, ERROR_MMU_FAULT);
        if (channel->position < channel->segment_words) {
            if (engines_consume(channel, channel->segment[channel->position]))
                channel->position++;
            else if (has_faulted_kernel(channel))
                gpu_channel_fail(channel, ERROR_MMU_FAULT);
            else
                return progress;
        } else if (channel->scheduled && channel->get != channel->put && !channel->grid_count) {
            fetch(channel);
        } else {
            return progress;
        }
    }
}

static bool step(void)
{
    bool progress = false;

    for (struct gpu *gpu = gpus; gpu < gpus + fake_config()->gpus; gpu++) {
        for (size_t i = 0; i < MAX_USERMODES; i++)
            if (gpu->usermodes[i])
                poll_usermode(gpu, gpu->usermodes[i]);
        FOR_EACH_CHANNEL(channel, gpu) {
            if (fake_config()->early_fetch)
                latch_put(channel);
            progress |= run_channel(channel);
        }
    }
    return progress;
}

/* Does all that can be done now. False if this process has no GPU. */
bool gpu_settle(void)
{
    if (owner != getpid())
        return false;
    while (step())
        continue;
    return true;
}

static void *run(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&module_lock);
        bool progress = step();
        pthread_mutex_unlock(&module_lock);
        if (!progress)
            nanosleep(&(struct timespec){.tv_nsec = IDLE_NS}, NULL);
    }
    return unused;
}

/* Hardware takes no signals, so the thread must never be chosen for one. */
static void power_on(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all;

    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &attributes, run, NULL) != 0)
        fake_die("cannot start the GPU's thread");
    pthread_attr_destroy(&attributes);
    owner = getpid();
}

bool gpu_add_usermode(unsigned gpu, const struct memory *page)
{
    if (!owner)
        power_on();
    *word_at(page, USERMODE_DOORBELL) = NO_TOKEN;
    for (size_t i = 0; i < MAX_USERMODES; i++) {
        if (!gpus[gpu].usermodes[i]) {
            gpus[gpu].usermodes[i] = page;
            return true;
        }
    }
    return false;
}

/* Numbers are handed out lowest first on each GPU, so tokens repeat across GPUs and contexts. */
struct channel *gpu_channel_create(unsigned gpu, unsigned runlist, const struct channel_params *params,
                                   const struct memory *userd)
{
    static unsigned channels_made;
    uint64_t number = fake_config()->first_channel;

    while (number < MAX_CHANNELS && gpus[gpu].channels[number])
        number++;

    struct channel *channel = number < MAX_CHANNELS ? calloc(1, sizeof *channel) : NULL;
    if (!channel)
        return NULL;
    channel->gpu = gpu;
    channel->serial = ++channels_made;
    channel->token = runlist << TOKEN_RUNLIST_SHIFT | (uint32_t)number;
    channel->ring_address = params->ring_address;
    channel->ring_entries = params->ring_entries;
    channel->userd_memory = userd;
    channel->userd_offset = params->userd_offset[0];
    memset(userd->view + channel->userd_offset, 0, USERD_SIZE);
    return gpus[gpu].channels[number] = channel;
}

static void stop(struct channel *channel)
{
    latch_put(channel);
    if (has_work(channel))
        violation("channel %#x was torn down with work pending", channel->token);
    drop_work(channel);
}

void gpu_channel_destroy(struct channel *channel)
{
    stop(channel);
    fake_witness_ring(channel->gpu, channel->token, NULL);
    gpus[channel->gpu].channels[channel->token & TOKEN_CHANNEL_MASK] = NULL;
    free(channel->segment);
    free(channel);
}

void gpu_forget(const struct memory *memory)
{
    for (struct gpu *gpu = gpus; gpu < gpus + MAX_GPUS; gpu++) {
        for (size_t i = 0; i < MAX_USERMODES; i++)
            if (gpu->usermodes[i] == memory)
                gpu->usermodes[i] = NULL;
        FOR_EACH_CHANNEL(channel, gpu) {
            if (channel->notifier == memory)
                channel->notifier = NULL;
            if (channel->userd_memory == memory)
                stop(channel);
        }
    }
}
