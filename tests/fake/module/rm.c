/* The resource manager: a tree of objects, and the ioctls that make, map, control and free them. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "module.h"

enum { MAX_OBJECTS = 8192 };

#define FIRST_CLIENT 0xc1d0001au

/* RM answers a map with an address in its own terms, which is not where the CPU will see it. */
#define COOKIE_BASE UINT64_C(0x100000000000)

struct object {
    bool live, is_recorders;
    uint32_t client, handle, class;
    struct object *parent;
    unsigned gpu, runlist;
    struct memory memory;
    struct channel *channel;
};

static struct object objects[MAX_OBJECTS];
static struct object *objects_end = objects;

#define FOR_EACH_OBJECT(each) \
    for (struct object *each = objects; each < objects_end; each++) \
        if (each->live)

static struct object *find(uint32_t client, uint32_t handle)
{
    FOR_EACH_OBJECT(object) {
        if (object->client == client && object->handle == handle)
            return object;
    }
    return NULL;
}

static struct object *vacant(void)
{
    for (struct object *object = objects; object < objects_end; object++)
        if (!object->live)
            return object;
    return objects_end < objects + MAX_OBJECTS ? objects_end++ : NULL;
}

void rm_stop_channel(uint32_t client, uint32_t handle)
{
    enum { XID_CHANNEL_REMOVED = 45 };
    struct object *object = find(client, handle);

    if (object && object->channel)
        gpu_channel_notify(object->channel, XID_CHANNEL_REMOVED);
}

struct memory *rm_memory(uint32_t client, uint32_t handle, unsigned *gpu)
{
    struct object *object = find(client, handle);

    if (!object || !object->memory.view)
        return NULL;
    if (gpu)
        *gpu = object->gpu;
    return &object->memory;
}

struct memory *rm_memory_of_node(ino_t node)
{
    FOR_EACH_OBJECT(object) {
        if (object->memory.mapping.node == node)
            return &object->memory;
    }
    return NULL;
}

bool rm_is_recorders_view(uint64_t address)
{
    FOR_EACH_OBJECT(object) {
        if (object->is_recorders && address && object->memory.mapping.address == address)
            return true;
    }
    return false;
}

uint64_t rm_free_video_memory(unsigned gpu)
{
    uint64_t bytes = fake_config()->video_bytes;

    FOR_EACH_OBJECT(object) {
        if (object->class == CLASS_VIDEO_MEMORY && object->gpu == gpu)
            bytes -= object->memory.size;
    }
    return bytes;
}

static uint32_t construct_memory(struct object *object, struct memory_params *params)
{
    if (object->class == CLASS_VIDEO_MEMORY && params->size > rm_free_video_memory(object->gpu))
        return NV_ERR_NO_MEMORY;
    if (!memory_create(&object->memory, params->size, object->class == CLASS_VIDEO_MEMORY))
        return NV_ERR_INSUFFICIENT_RESOURCES;
    object->memory.is_recorders = object->is_recorders;
    params->limit = params->size - 1;
    return NV_OK;
}

static uint32_t construct_usermode(struct object *object)
{
    if (!memory_create(&object->memory, USERMODE_SIZE, true))
        return NV_ERR_INSUFFICIENT_RESOURCES;
    if (gpu_add_usermode(object->gpu, &object->memory))
        return NV_OK;
    memory_destroy(&object->memory);
    return NV_ERR_INSUFFICIENT_RESOURCES;
}

static uint32_t construct_channel(struct object *object, const uint8_t *bytes)
{
    const struct config *config = fake_config();
    struct channel_params params = channel_params_read(bytes, channel_layout(config->release, config->moved_members));
    const struct memory *userd = rm_memory(object->client, params.userd_memory[0], NULL);
    uint32_t entries = params.ring_entries;

    if (!userd || params.userd_offset[0] + USERD_SIZE > userd->size || !entries || (entries & (entries - 1)))
        return NV_ERR_INVALID_ARGUMENT;
    object->channel = gpu_channel_create(object->gpu, object->runlist, &params, userd);
    if (!object->channel)
        return NV_ERR_INSUFFICIENT_RESOURCES;
    object->channel->notifier = rm_memory(object->client, params.error, NULL);
    return NV_OK;
}

static uint32_t construct(struct object *object, void *params)
{
    const struct generation *generation = fake_config()->generation;
    uint32_t class = object->class;

    if (class == generation->usermode_class)
        return construct_usermode(object);
    if (class == generation->compute_class || class == generation->copy_class || class == CLASS_CLIENT ||
        class == CLASS_SUBDEVICE || class == CLASS_ADDRESS_SPACE || class == CLASS_CONTEXT_SHARE ||
        class == CLASS_DEBUGGER)
        return NV_OK;
    if (!params)
        return NV_ERR_INVALID_ARGUMENT;
    if (class == generation->channel_class)
        return construct_channel(object, params);
    if (class == CLASS_HOST_MEMORY || class == CLASS_VIDEO_MEMORY || class == CLASS_IMPORTED_MEMORY)
        return construct_memory(object, params);
    if (class == CLASS_REGISTERED_MEMORY) {
        const struct rm_alloc_memory *pages = params;

        object->memory = (struct memory){.view = pages->memory, .size = pages->limit + 1, .is_registered = true};
        return NV_OK;
    }
    if (class == CLASS_DEVICE) {
        object->gpu = ((const struct device_params *)params)->device_id;
        return object->gpu < fake_config()->gpus ? NV_OK : NV_ERR_INVALID_ARGUMENT;
    }
    if (class == CLASS_CHANNEL_GROUP) {
        uint32_t engine = ((const struct group_params *)params)->engine;

        object->runlist = engine == ENGINE_GRAPHICS ? 0 : 1 + (engine - ENGINE_COPY2) % (RUNLISTS - 1);
        return NV_OK;
    }
    return NV_ERR_INVALID_CLASS;
}

static uint32_t allocate(struct rm_alloc *request, bool is_recorders)
{
    static uint32_t next_client = FIRST_CLIENT;
    struct object *object = vacant();

    if (!object)
        return NV_ERR_INSUFFICIENT_RESOURCES;
    if (request->class == CLASS_CLIENT) {
        request->handle = next_client++;
        *object = (struct object){.client = request->handle};
    } else {
        struct object *parent = find(request->client, request->parent);

        if (!parent)
            return NV_ERR_OBJECT_NOT_FOUND;
        if (find(request->client, request->handle))
            return NV_ERR_INVALID_ARGUMENT;
        *object = (struct object){
            .client = request->client, .parent = parent, .gpu = parent->gpu, .runlist = parent->runlist};
    }
    object->handle = request->handle;
    object->class = request->class;
    object->is_recorders = is_recorders;

    uint32_t status = construct(object, request->params);
    object->live = status == NV_OK;
    return status;
}

static void destroy(struct object *object)
{
    FOR_EACH_OBJECT(other) {
        if (other->parent == object)
            destroy(other);
        else if (other->client == object->client && other->memory.mapping.device == object->handle)
            memory_revoke(&other->memory); /* a mapping dies with the device that it was made through */
    }
    if (object->channel)
        gpu_channel_destroy(object->channel);
    if (object->memory.view)
        memory_destroy(&object->memory);
    object->live = false;
}

static uint32_t release(const struct rm_free *request)
{
    struct object *object = find(request->client, request->handle);

    if (!object)
        return NV_ERR_OBJECT_NOT_FOUND;
    destroy(object);
    return NV_OK;
}

static uint32_t control(const struct rm_control *request)
{
    struct object *object = find(request->client, request->handle);

    if (!object)
        return NV_ERR_OBJECT_NOT_FOUND;
    switch (request->command) {
    case CTRL_GPU_GET_NAME_STRING: {
        struct name_params *params = request->params;

        if (request->params_size != name_params_size(fake_config()->release))
            return NV_ERR_INVALID_ARGUMENT;
        snprintf(params->name, request->params_size - sizeof params->flags, "%s #%u",
                 fake_config()->generation->product, object->gpu);
        return NV_OK;
    }
    case CTRL_GPU_GET_GID_INFO: {
        struct gid_params *params = request->params;

        params->length = UUID_SIZE;
        memset(params->data, (int)object->gpu + 1, UUID_SIZE);
        return NV_OK;
    }
    case CTRL_GET_WORK_SUBMIT_TOKEN:
        if (!object->channel)
            return NV_ERR_INVALID_ARGUMENT;
        *(uint32_t *)request->params = object->channel->token;
        return NV_OK;
    case CTRL_RESET_CHANNEL:
        if (!object->channel)
            return NV_ERR_INVALID_ARGUMENT;
        gpu_channel_fail(object->channel, ERROR_CHANNEL_RESET);
        return NV_OK;
    case CTRL_DEBUG_READ_MMU_FAULTS:
        if (object->class != CLASS_DEBUGGER || request->params_size != sizeof(struct mmu_faults))
            return NV_ERR_INVALID_ARGUMENT;
        *(struct mmu_faults *)request->params = kernel_faults[object->gpu];
        return NV_OK;
    case CTRL_GPFIFO_SCHEDULE:
        FOR_EACH_OBJECT(child) {
            if (child->parent == object && child->channel)
                child->channel->scheduled = true;
        }
        return NV_OK;
    default:
        return query_control(request, object->gpu);
    }
}

static uint32_t map(struct rm_map *request)
{
    struct memory *memory = rm_memory(request->client, request->memory, NULL);

    if (!memory || !find(request->client, request->device))
        return NV_ERR_OBJECT_NOT_FOUND;
    if (memory->mapping.node || request->offset + request->length > memory->size || !inode_of(request->fd))
        return NV_ERR_INVALID_ARGUMENT;
    memory->mapping.node = inode_of(request->fd);
    memory->mapping.device = request->device;
    memory->mapping.offset = request->offset;
    memory->mapping.length = request->length;
    request->cookie = COOKIE_BASE + (uint64_t)(uint16_t)request->memory * VIDEO_PAGE;
    return NV_OK;
}

static uint32_t unmap(const struct rm_unmap *request)
{
    struct memory *memory = rm_memory(request->client, request->memory, NULL);

    if (!memory || !memory->mapping.node)
        return NV_ERR_OBJECT_NOT_FOUND;
    memory_revoke(memory);
    return NV_OK;
}

int rm_ioctl(unsigned long request, void *argument, struct ioctl_note *note)
{
    switch ((uint32_t)request) {
    case RM_REQUEST(ESC_RM_ALLOC, sizeof(struct rm_alloc)):
        note->subject = ((struct rm_alloc *)argument)->class;
        note->status = ((struct rm_alloc *)argument)->status = allocate(argument, note->is_recorders);
        return 0;
    case RM_REQUEST(ESC_RM_ALLOC, sizeof(struct rm_short_alloc)): {
        struct rm_short_alloc *given = argument;
        struct rm_alloc whole = {given->client, given->parent, given->handle, given->class, .params = given->params};

        note->subject = given->class;
        note->status = given->status = allocate(&whole, note->is_recorders);
        given->handle = whole.handle;
        return 0;
    }
    case RM_REQUEST(ESC_RM_ALLOC_MEMORY, sizeof(struct rm_alloc_memory)): {
        struct rm_alloc_memory *given = argument;
        struct rm_alloc whole = {given->client, given->parent, given->handle, given->class, .params = given};

        note->subject = given->class;
        note->status = given->status = allocate(&whole, note->is_recorders);
        return 0;
    }
    case RM_REQUEST(ESC_RM_CONTROL, sizeof(struct rm_control)):
        note->subject = ((struct rm_control *)argument)->command;
        note->status = ((struct rm_control *)argument)->status = control(argument);
        return 0;
    case RM_REQUEST(ESC_RM_FREE, sizeof(struct rm_free)):
        note->status = ((struct rm_free *)argument)->status = release(argument);
        return 0;
    case RM_REQUEST(ESC_RM_VID_HEAP_CONTROL, sizeof(struct rm_heap)): {
        struct rm_heap *heap = argument;
        struct rm_free named = {heap->client, heap->parent, heap->memory, 0};
        bool is_valid = heap->function == HEAP_FREE && (heap->flags & HEAP_HANDLE_PROVIDED);

        note->status = heap->status = is_valid ? release(&named) : NV_ERR_INVALID_ARGUMENT;
        return 0;
    }
    case RM_REQUEST(ESC_RM_MAP_MEMORY, sizeof(struct rm_map)):
        note->status = ((struct rm_map *)argument)->status = map(argument);
        return 0;
    case RM_REQUEST(ESC_RM_UNMAP_MEMORY, sizeof(struct rm_unmap)):
        note->status = ((struct rm_unmap *)argument)->status = unmap(argument);
        return 0;
    case RM_REQUEST(ESC_CHECK_VERSION_STR, sizeof(struct version_query)): {
        struct version_query *query = argument;

        snprintf(query->version, sizeof query->version, "%s", fake_config()->driver);
        return 0;
    }
    case RM_REQUEST(ESC_CARD_INFO, sizeof(struct card[MAX_CARDS])):
        query_cards(argument);
        return 0;
    case RM_REQUEST(ESC_RM_UPDATE_DEVICE_MAPPING_INFO, sizeof(struct rm_update_mapping)):
    case RM_REQUEST(ESC_REGISTER_FD, sizeof(int)):
        return 0;
    default:
        return EINVAL;
    }
}
