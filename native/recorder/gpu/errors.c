#include "gpu/errors.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/next.h"
#include "base/system.h"
#include "base/thread.h"
#include "file/sink.h"
#include "gpu/mappings.h"
#include "gpu/node.h"
#include "gpu/objects.h"
#include "gpu/progress.h"
#include "gpu/submit.h"

enum { CUDA_ERROR_ILLEGAL_ADDRESS = 700, MAX_DEBUGGERS = 64, GPU_MASK_ALL = -1 };

static struct debugger {
    int node;
    uint32_t client, handle, gpu;
} debuggers[MAX_DEBUGGERS];
static size_t debugger_count;
/* Every call after a failure returns the same result, and only the first is recorded. */
static _Atomic int32_t recorded_result;

static void write_error(struct error_record *record, const char *text)
{
    record->ticks = ticks_now();
    sink_write(RECORD_ERROR, record, sizeof *record, text, strlen(text));
}

/* The program may be about to die, and whoever finds an error in the file must find the last times there too. */
static void save_times(void)
{
    lock_acquire(&gpu_lock);
    FOR_EACH_CHANNEL(channel)
        progress_sample(channel);
    lock_release(&gpu_lock);
    times_collect();
    sink_set_flag(FILE_GPU_FAILED);
}

static void write_faults(uint32_t gpu, const struct context_faults *faults)
{
    for (size_t i = 0; i < smaller(faults->count, COUNT(faults->at)); i++)
        write_error(&(struct error_record){.source = ERROR_MMU_FAULT, .gpu = gpu, .value = faults->at[i].address,
                                           .code = faults->at[i].type, .detail = faults->at[i].access}, "");
}

/*
 * This control copies out the context's list of faults, and leaves it as it is. The channel's own control for
 * the same question erases its answer, which libcuda may want, so we never send that one.
 */
static void ask_for_faults(struct debugger debugger)
{
    struct context_faults faults = {0};
    union rm_arguments request = {.control = {debugger.client, debugger.handle, NV83DE_CTRL_CMD_READ_MMU_FAULT_INFO,
                                              .parameters = (uintptr_t)&faults, .parameters_size = sizeof faults}};
    unsigned long number = _IOC(_IOC_READ | _IOC_WRITE, NV_IOCTL_MAGIC, NV_ESC_RM_CONTROL, sizeof request.control);
    if (node_of(debugger.node) != NODE_CONTROL || next_ioctl(debugger.node, number, &request) != 0)
        return;
    write_error(&(struct error_record){.source = ERROR_QUERY, .gpu = debugger.gpu, .code = request.control.status,
                                       .detail = faults.count}, "");
    if (request.control.status == NV_OK)
        write_faults(debugger.gpu, &faults);
}

static void ask_debuggers_of(uint32_t gpu_mask)
{
    struct debugger copies[MAX_DEBUGGERS];
    lock_acquire(&gpu_lock);
    size_t count = debugger_count;
    memcpy(copies, debuggers, count * sizeof *copies);
    lock_release(&gpu_lock);
    for (size_t i = 0; i < count; i++)
        if (gpu_mask >> copies[i].gpu & 1)
            ask_for_faults(copies[i]);
}

/* RM writes the status last. It also reports a removal when a healthy channel is stopped, before it is freed. */
__attribute__((no_sanitize("thread"))) static bool is_notified(const struct channel *channel)
{
    return channel->notifier && channel->notifier->status == NOTIFICATION_FAILED &&
           (channel->notifier->xid != XID_CHANNEL_REMOVED || recorded_result);
}

/* Each notifier is recorded once. Returns its Xid. */
__attribute__((no_sanitize("thread"))) static uint32_t write_notifier(struct channel *channel)
{
    struct notification notice = *channel->notifier;
    channel->notifier = NULL;
    write_error(&(struct error_record){.source = ERROR_NOTIFIER, .gpu = channel->gpu, .channel = channel->number,
                                       .value = notice.time, .code = notice.xid, .detail = notice.engine}, "");
    return notice.xid;
}

/* After any other error the GPU or its firmware may be too ill to answer a control. */
static bool is_programs_fault(uint32_t xid)
{
    return xid == XID_GRAPHICS_EXCEPTION || xid == XID_MMU_FAULT || xid == XID_CHANNEL_RESET;
}

void errors_check_notifiers(void)
{
    bool has_news = false;
    lock_acquire(&gpu_lock);
    FOR_EACH_CHANNEL(channel)
        has_news |= is_notified(channel);
    lock_release(&gpu_lock);
    if (!has_news)
        return;
    save_times();
    uint32_t gpu_mask = 0;
    lock_acquire(&gpu_lock);
    FOR_EACH_CHANNEL(channel)
        if (is_notified(channel) && is_programs_fault(write_notifier(channel)))
            gpu_mask |= 1u << channel->gpu;
    lock_release(&gpu_lock);
    ask_debuggers_of(gpu_mask);
}

void errors_call_failed(const char *name, uint64_t call, int32_t result)
{
    bool is_new = atomic_exchange(&recorded_result, result) != result;
    /* Another thread may have seen it first and still be at work, while this one goes on to end the process. */
    save_times();
    if (is_new)
        write_error(&(struct error_record){.source = ERROR_CALL, .value = call, .code = (uint32_t)result,
                                           .detail = thread_id()}, name);
    errors_check_notifiers();
    /* libcuda may return before any notifier is set, and a result does not say which GPU it is about. */
    if (is_new && result == CUDA_ERROR_ILLEGAL_ADDRESS)
        ask_debuggers_of((uint32_t)GPU_MASK_ALL);
}

/* Gives the record the GPU of this object, and its number if it is a channel. */
static struct error_record *locate(struct error_record *record, uint32_t client, uint32_t handle)
{
    lock_acquire(&gpu_lock);
    const struct channel *channel = channels_by_handle(client, handle);
    record->gpu = objects_get(client, handle).gpu;
    record->channel = channel ? channel->number : 0;
    lock_release(&gpu_lock);
    return record;
}

void errors_will_control(uint32_t client, uint32_t handle, uint32_t command)
{
    if (command != NV906F_CTRL_CMD_RESET_CHANNEL)
        return;
    save_times();
    write_error(locate(&(struct error_record){.source = ERROR_RESET}, client, handle), "");
}

static bool read_parameters(void *copy, size_t size, struct range parameters)
{
    return parameters.length >= size && memory_read_safely(copy, parameters.start, size);
}

void errors_controlled(uint32_t client, uint32_t handle, uint32_t command, struct range parameters)
{
    struct context_faults faults;
    struct channel_fault fault;
    if (command == NV906F_CTRL_CMD_RESET_CHANNEL) {
        errors_check_notifiers();
    } else if (command == NV83DE_CTRL_CMD_READ_MMU_FAULT_INFO && read_parameters(&faults, sizeof faults, parameters)) {
        write_faults(locate(&(struct error_record){0}, client, handle)->gpu, &faults);
    } else if (command == NV906F_CTRL_CMD_GET_MMU_FAULT_INFO && read_parameters(&fault, sizeof fault, parameters) &&
               fault.description[0]) {
        struct error_record record = {.source = ERROR_MMU_FAULT, .code = fault.type, .detail = UINT32_MAX,
                                      .value = (uint64_t)fault.address_high << 32 | fault.address_low};
        write_error(locate(&record, client, handle), "");
    }
}

void errors_add_debugger(int node, uint32_t client, uint32_t handle)
{
    lock_acquire(&gpu_lock);
    if (debugger_count < MAX_DEBUGGERS)
        debuggers[debugger_count++] = (struct debugger){node, client, handle, objects_get(client, handle).gpu};
    lock_release(&gpu_lock);
}

void errors_adopt_channel(struct channel *channel)
{
    struct range notifier = {.length = sizeof *channel->notifier};
    notifier.start = mappings_locate(channel->client, channel->error_notifier, 0, notifier.length);
    const struct mapping *mapping = notifier.start ? mappings_holding(notifier) : NULL;
    if (mapping && !mapping->alias) /* video memory is too slow to read */
        channel->notifier = (const volatile struct notification *)notifier.start;
}

void errors_forget_mapping(struct range range)
{
    FOR_EACH_CHANNEL(channel)
        if (range_contains(range, (struct range){(uintptr_t)channel->notifier, 1}))
            channel->notifier = NULL;
}

void errors_will_free(uint32_t client, uint32_t handle)
{
    for (size_t i = debugger_count; i-- > 0;)
        if (debuggers[i].client == client && objects_dies_with(client, debuggers[i].handle, handle))
            debuggers[i] = debuggers[--debugger_count];
}

void errors_forget(void)
{
    debugger_count = 0;
    recorded_result = 0;
}
