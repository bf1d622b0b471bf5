/* Building devices, contexts and channels out of RM objects. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"
#include "witness.h"

enum { LARGEST_RM_PARAMS = 376, ENGINE_PARAMS_SIZE = 16, LAUNCH_AREA_SIZE = PAGE };
enum { SHARED_WINDOW_UPPER = 0x7e00, LOCAL_WINDOW_UPPER = 0x7e02 };

_Thread_local struct context *current_context;

static struct device devices[MAX_GPUS] = {{.index = 0}, {.index = 1}, {.index = 2}, {.index = 3}};
static struct context *contexts[MAX_CONTEXTS];

/* For parameters whose size depends on the release. */
union padded {
    struct memory_params memory;
    uint8_t bytes[LARGEST_RM_PARAMS];
};

struct device *device_at(CUdevice index)
{
    if (index < 0 || (unsigned)index >= fake_config()->gpus)
        return NULL;
    return &devices[index];
}

void device_open(struct device *device)
{
    const struct config *config = fake_config();
    int access = config->readable_usermode ? PROT_READ | PROT_WRITE : PROT_WRITE;
    union padded blank = {.bytes = {0}};
    struct gid_params identity = {0};

    if (device->handle)
        return;
    device->handle =
        rm_allocate(client_open(), CLASS_DEVICE, &(struct device_params){.device_id = device->index},
                    sizeof(struct device_params));
    device->subdevice = rm_allocate(device->handle, CLASS_SUBDEVICE, &blank, sizeof(uint32_t));
    rm_control(device->subdevice, CTRL_GPU_GET_GID_INFO, &identity, sizeof identity);
    memcpy(device->uuid, identity.data, sizeof device->uuid);
    for (size_t i = 0; i < USERMODES; i++) {
        struct usermode_params through_bar1 = {.bar1_mapping = 1};
        uint32_t handle = rm_allocate(device->subdevice, config->generation->usermode_class, &through_bar1,
                                      i ? sizeof through_bar1 : 0);

        device->usermodes[i] = (struct allocation){handle, .size = USERMODE_SIZE};
        rm_map(&device->usermodes[i], device->subdevice, (int)device->index, access);
    }
    rm_control(device->subdevice, CTRL_GPU_GET_NAME_STRING, &(struct name_params){0},
               name_params_size(config->release));
    device->address_space =
        rm_allocate(device->handle, CLASS_ADDRESS_SPACE, &blank, address_space_params_size(config->release));
    uvm_call_for(UVM_REGISTER_GPU, device, 0);
}

void reserve(uint64_t address, uint64_t size)
{
    if (mmap(pointer(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        fake_die("cannot reserve addresses");
}

uint32_t memory_allocate(const struct device *device, uint32_t class, uint64_t size)
{
    union padded params = {.bytes = {0}};

    params.memory.size = size;
    return rm_allocate(device->handle, class, &params, memory_params_size(fake_config()->release));
}

static struct allocation *allocate_at(struct context *context, uint64_t address, uint32_t class,
                                      uint64_t size, bool mapped)
{
    const struct device *device = context->device;
    struct allocation *allocation = &context->allocations[context->allocation_count++];

    allocation->address = address;
    allocation->size = round_up(size, VIDEO_PAGE);
    allocation->handle = memory_allocate(device, class, allocation->size);
    if (mapped && class == CLASS_VIDEO_MEMORY)
        rm_map(allocation, device->subdevice, (int)device->index, PROT_READ | PROT_WRITE);
    else if (mapped)
        rm_map(allocation, device->handle, -1, PROT_READ | PROT_WRITE);
    uvm_map(allocation);
    return allocation;
}

/* Addresses are never used twice within a context. NULL when they run out. */
struct allocation *allocation_create(struct context *context, uint32_t class, uint64_t size, bool mapped)
{
    uint64_t address = context->base + context->used;

    if (context->allocation_count == MAX_ALLOCATIONS || size > CONTEXT_SPAN - context->used)
        return NULL;
    context->used += round_up(size, VIDEO_PAGE);
    return allocate_at(context, address, class, size, mapped);
}

void allocation_destroy(struct context *context, struct allocation *allocation)
{
    if (!allocation->handle)
        return;
    uvm_call(UVM_FREE, &(struct uvm_range){allocation->address, allocation->size, 0},
             sizeof(struct uvm_range));
    if (allocation->mapped_through) {
        rm_unmap(allocation);
        reserve(allocation->address, allocation->size);
    }
    rm_free(context->device->handle, allocation->handle);
    allocation->handle = 0;
}

/* RM clears USERD, so we start again from 0 without writing to it. */
void channel_open(struct channel *channel)
{
    const struct config *config = fake_config();
    const struct generation *generation = config->generation;
    union padded params = {.bytes = {0}};
    uint8_t blank[ENGINE_PARAMS_SIZE] = {0}, enable[3] = {1};
    struct channel_params members = {
        .error = channel->context->notifier->handle,
        .ring_memory = channel->memory->handle,
        .ring_address = channel->ring,
        .ring_entries = (uint32_t)config->ring_entries,
        .context_share = channel->copy_only ? 0 : channel->context->share,
        .userd_memory = {channel->memory->handle},
        .userd_offset = {channel->userd - channel->memory->address},
    };

    channel_params_write(params.bytes, &members, channel_layout(config->release, config->moved_members));
    channel->handle =
        rm_allocate(channel->group, generation->channel_class, &params, channel_params_size(config->release));
    if (!channel->copy_only)
        rm_allocate(channel->handle, generation->compute_class, blank, sizeof blank);
    rm_allocate(channel->handle, generation->copy_class, blank, sizeof blank / 2);
    rm_control(channel->handle, CTRL_GET_WORK_SUBMIT_TOKEN, &channel->token, sizeof channel->token);
    fake_witness_ring(channel->context->device->index, channel->token, channel->written);
    uvm_call_for(UVM_REGISTER_CHANNEL, channel->context->device, channel->handle);
    rm_control(channel->group, CTRL_GPFIFO_SCHEDULE, enable, sizeof enable);
    channel->put = 0;
    channel->extended_base = 0;

    struct submission submission = submission_begin_for(NULL, channel);
    if (!channel->copy_only) {
        PUSH(&submission, SUBCHANNEL_COMPUTE, SET_OBJECT, generation->compute_class);
        PUSH(&submission, SUBCHANNEL_COMPUTE, SHARED_MEMORY_WINDOW_A, SHARED_WINDOW_UPPER, 0);
        PUSH(&submission, SUBCHANNEL_COMPUTE, LOCAL_MEMORY_WINDOW_A, LOCAL_WINDOW_UPPER, 0);
    }
    PUSH(&submission, SUBCHANNEL_COPY, SET_OBJECT, generation->copy_class);
    event_wait(submission_end(&submission));
}

void channel_close(struct channel *channel)
{
    uvm_call(UVM_UNREGISTER_CHANNEL, NULL, 0);
    rm_free(channel->context->device->handle, channel->handle);
}

static void create_groups(struct context *context)
{
    for (uint32_t i = 0; i < RUNLISTS; i++) {
        struct group_params params = {.engine = i ? ENGINE_COPY2 + i - 1 : ENGINE_GRAPHICS};

        context->groups[i] = rm_allocate(context->device->handle, CLASS_CHANNEL_GROUP, &params,
                                         group_params_size(fake_config()->release));
    }

    uint32_t share[3] = {context->device->address_space, 1};
    context->share = rm_allocate(context->groups[0], CLASS_CONTEXT_SHARE, share, sizeof share);
}

/* Each ring is followed by a page for its USERD, as many as fit in each 2 MiB of video memory. */
static void place_rings(struct context *context)
{
    const struct config *config = fake_config();
    uint64_t ring_size = round_up(config->ring_entries * sizeof(uint64_t), PAGE);
    uint64_t stride = config->ring_gap + ring_size + PAGE, per_allocation = VIDEO_PAGE / stride;
    const struct allocation *memory = NULL;

    for (size_t i = 0; i < context->channel_count; i++) {
        struct channel *channel = &context->channels[i];

        if (i % per_allocation == 0)
            memory = allocation_create(context, CLASS_VIDEO_MEMORY, VIDEO_PAGE, true);
        channel->memory = memory;
        channel->ring = memory->address + i % per_allocation * stride + config->ring_gap;
        channel->userd = channel->ring + ring_size;
    }
}

static struct allocation *create_pushbuffer(struct context *context)
{
    const struct config *config = fake_config();
    uint64_t size = context->channel_count * PUSHBUFFER_SIZE;

    if (!config->pushbuffer_base)
        return allocation_create(context, CLASS_HOST_MEMORY, size, true);
    return allocate_at(context, config->pushbuffer_base + (context->base - config->base), CLASS_HOST_MEMORY,
                       size, true);
}

static void create_channels(struct context *context)
{
    static unsigned contexts_made;
    const struct config *config = fake_config();
    size_t count = context->channel_count = config->compute_channels + config->copy_channels;

    contexts_made++;
    place_rings(context);
    context->pushbuffer = create_pushbuffer(context);
    context->notifier = allocation_create(context, CLASS_HOST_MEMORY, PAGE, true);

    uint64_t progress =
        allocation_create(context, CLASS_HOST_MEMORY, count * sizeof(struct report), true)->address;
    uint64_t areas = allocation_create(context, CLASS_VIDEO_MEMORY, count * LAUNCH_AREA_SIZE, false)->address;

    for (size_t i = 0; i < count; i++) {
        struct channel *channel = &context->channels[i];

        pthread_mutex_init(&channel->lock, NULL);
        channel->context = context;
        channel->copy_only = i >= config->compute_channels;
        channel->group = context->groups[channel->copy_only ? 1 + i % (RUNLISTS - 1) : 0];
        channel->pushbuffer = context->pushbuffer->address + i * PUSHBUFFER_SIZE;
        channel->progress = progress + i * sizeof(struct report);
        channel->launch_area = areas + i * LAUNCH_AREA_SIZE;
        channel->slot_owners = calloc(config->ring_entries, sizeof *channel->slot_owners);
        channel->written = calloc(config->ring_entries, sizeof *channel->written);
        if (config->shared_userd && contexts_made >= config->shared_userd) {
            /* Whoever hides this page from us also hides the GPU's progress. */
            channel->progress = channel->userd;
            channel->userd += USERD_SIZE;
        }
        channel_open(channel);
    }
}

static void reserve_address_space(void)
{
    void *bases[] = {pointer(fake_config()->base), pointer(fake_config()->pushbuffer_base)};

    for (size_t i = 0; i < COUNT(bases); i++)
        if (bases[i] && mmap(bases[i], (size_t)MAX_CONTEXTS * CONTEXT_SPAN, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != bases[i])
            fake_die("the addresses at %p are taken", bases[i]);
}

/* A new context takes the place of a destroyed one, addresses included. */
struct context *context_create(struct device *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t slot = 0;

    pthread_once(&once, reserve_address_space);
    while (slot < MAX_CONTEXTS && contexts[slot])
        slot++;

    struct context *context = slot < MAX_CONTEXTS ? calloc(1, sizeof *context) : NULL;
    if (!context)
        return NULL;
    device_open(device);
    if (!device->contexts++)
        uvm_call_for(UVM_REGISTER_GPU_VASPACE, device, 0);
    context->device = device;
    context->base = fake_config()->base + slot * CONTEXT_SPAN;
    context->code = allocation_create(context, CLASS_VIDEO_MEMORY, VIDEO_PAGE, false);
    create_groups(context);
    create_channels(context);
    if (fake_config()->debugger)
        rm_allocate(device->handle, CLASS_DEBUGGER, (uint32_t[3]){0}, sizeof(uint32_t[3]));
    context->staging = allocation_create(context, CLASS_HOST_MEMORY, STAGING_SIZE, true);
    pthread_mutex_init(&context->staging_lock, NULL);
    context->legacy_stream = (struct stream){&context->channels[0], .is_default = true};
    context->per_thread_stream = (struct stream){&context->channels[0], .is_default = true};
    contexts[slot] = context;
    if (fake_config()->context_code)
        upload_code(&context->legacy_stream, fake_config()->context_code);
    return context;
}

void context_wait(const struct context *context)
{
    for (const struct channel *channel = context->channels;
         channel < context->channels + context->channel_count; channel++)
        event_wait((struct event){channel, channel->submitted});
}

void context_forget(struct context *context)
{
    for (size_t i = 0; i < context->channel_count; i++) {
        free(context->channels[i].slot_owners);
        free((void *)context->channels[i].written);
    }
    for (size_t slot = 0; slot < MAX_CONTEXTS; slot++)
        if (contexts[slot] == context)
            contexts[slot] = NULL;
    if (current_context == context)
        current_context = NULL;
    free(context);
}
