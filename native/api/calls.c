/* Records each driver call. thunks.S runs call_begin, the real function, and call_end. */
#include <errno.h>
#include <string.h>

#include "../gpu/mode.h"
#include "../gpu/relay.h"
#include "../gpu/submit.h"
#include "../masks.h"
#include "../process.h"
#include "../sink.h"
#include "../system.h"
#include "entry_points.h"
#include "frame.h"
#include "kernels.h"

enum { CUDA_SUCCESS = 0, LONGEST_TEXT = 64 << 10 };

struct call_frame {
    uint64_t registers[REGISTER_ARGUMENTS];
    const uint64_t *stack;

    const struct signature *signature; /* NULL if the call is only passed on */
    struct call_record *record;        /* NULL if the file is full */
    uint64_t outer_call;
    uint32_t fork_generation;
};

_Static_assert(offsetof(struct call_frame, stack) == FRAME_STACK_POINTER, "thunks.S fills this in");
_Static_assert(sizeof(struct call_frame) <= FRAME_BYTES, "thunks.S makes room for it");

void *call_begin(struct call_frame *frame, uint32_t id);
uint64_t call_end(struct call_frame *frame, uint64_t returned);

/* CUlaunchConfig and CUlaunchAttribute. */
struct launch_config {
    uint32_t grid[3], block[3], shared_bytes;
    void *stream;
    const struct launch_attribute {
        uint32_t id;
        uint64_t value[8];
    } *attributes;
    uint32_t attribute_count;
};

static uint64_t word_at(const struct call_frame *frame, int position)
{
    return position < REGISTER_ARGUMENTS ? frame->registers[position] : frame->stack[position - REGISTER_ARGUMENTS];
}

static const void *find_attribute(const struct launch_config *config, uint32_t id)
{
    for (uint32_t i = 0; config && config->attributes && i < config->attribute_count; i++)
        if (config->attributes[i].id == id)
            return config->attributes[i].value;
    return NULL;
}

/* libcuda follows the same pointers, so none that it would accept can fault here. */
static uint64_t read_argument(const struct call_frame *frame, const struct argument *argument)
{
    uint64_t word = word_at(frame, argument->position);
    if (argument->source == FROM_VALUE)
        return word & UINT64_MAX >> (64 - 8 * argument->width); /* the rest of a register is garbage */
    const char *base = (const char *)word;
    if (argument->source == FROM_LAUNCH_ATTRIBUTE)
        base = find_attribute((const struct launch_config *)word, argument->attribute);
    if (!base)
        return 0;
    const void *member = base + argument->offset;
    return argument->width == sizeof(uint32_t) ? *(const uint32_t *)member : *(const uint64_t *)member;
}

static const char *text_argument(const struct call_frame *frame)
{
    int position = frame->signature->text_position;
    const char *text = position < 0 ? NULL : (const char *)word_at(frame, position);
    return text ? text : "";
}

static struct call_record *begin_record(const struct call_frame *frame, uint32_t id)
{
    const struct signature *signature = frame->signature;
    const char *text = text_argument(frame);
    size_t length = *text ? strnlen(text, LONGEST_TEXT) : 0;
    struct call_record *record = sink_reserve(sizeof *record + signature->argument_count * sizeof(uint64_t) + length);
    if (!record)
        return NULL;
    record->number = this_thread.call;
    record->thread = thread_id();
    record->api = (uint16_t)id;
    record->depth = this_thread.depth;
    for (size_t i = 0; i < signature->argument_count; i++)
        if (signature->arguments[i].source != FROM_OUTPUT)
            record->arguments[i] = read_argument(frame, &signature->arguments[i]);
    if (length)
        memcpy(record->arguments + signature->argument_count, text, length);
    record->first_entry = submit_entry_count();
    record->begin_ticks = ticks_now();
    sink_commit(&record->record, RECORD_CALL);
    return record;
}

static void begin(struct call_frame *frame, uint32_t id)
{
    const struct signature *signature = frame->signature = entry_point_signature(id);
    entry_point_announce(id);
    if (signature->kernel_index >= 0)
        kernels_will_use(read_argument(frame, &signature->arguments[signature->kernel_index]));

    if (mode_current() == MODE_RELAY)
        relay_call_begins(signature->kind);
    else if (signature->kind != API_QUERY)
        masks_adopt();
    frame->fork_generation = fork_generation;
    frame->outer_call = this_thread.call;
    this_thread.call = sink_next_call_number();
    frame->record = begin_record(frame, id);
    this_thread.depth++;
}

void *call_begin(struct call_frame *frame, uint32_t id)
{
    int saved_errno = errno;
    void *target = entry_point_target(id);
    frame->signature = NULL;
    if (!thread_is_reentering() && process_is_recording())
        begin(frame, id);
    errno = saved_errno;
    return target;
}

static void run_hook(const struct call_frame *frame)
{
    enum api_hook hook = frame->signature->hook;
    uint64_t first = frame->registers[0], second = frame->registers[1];
    if (hook == HOOK_WRAPS_RESULT && second)
        *(void **)second = entry_point_wrap(text_argument(frame), *(void **)second);
    else if (hook == HOOK_NAMES_FUNCTION || hook == HOOK_NAMES_KERNEL)
        kernels_named(*(uint64_t *)first, hook == HOOK_NAMES_KERNEL ? HANDLE_KERNEL : HANDLE_FUNCTION, text_argument(frame));
    else if (hook == HOOK_ALIASES_KERNEL)
        kernels_aliased(*(uint64_t *)first, second);
    else if (hook == HOOK_UNLOADS)
        kernels_unloaded();
}

static void end_record(const struct call_frame *frame, int32_t result)
{
    const struct signature *signature = frame->signature;
    struct call_record *record = frame->record;
    record->entry_count = (uint32_t)smaller(submit_entry_count() - record->first_entry, UINT32_MAX);
    record->result = result;
    for (size_t i = 0; result == CUDA_SUCCESS && i < signature->argument_count; i++)
        if (signature->arguments[i].source == FROM_OUTPUT)
            record->arguments[i] = read_argument(frame, &signature->arguments[i]);
    atomic_store_explicit(&record->end_ticks, ticks_now(), memory_order_release);
}

static void end(struct call_frame *frame, int32_t result)
{
    bool may_have_relayed = frame->signature->kind != API_QUERY && mode_current() == MODE_RELAY;
    if (may_have_relayed)
        submit_settle();
    if (frame->record)
        end_record(frame, result);
    if (may_have_relayed)
        relay_call_ended();
    this_thread.depth--;
    this_thread.call = frame->outer_call;
    if (result == CUDA_SUCCESS)
        run_hook(frame);
}

uint64_t call_end(struct call_frame *frame, uint64_t returned)
{
    /* The call may have forked, and this may be the child, where the record is not mapped. */
    if (frame->signature && frame->fork_generation == fork_generation) {
        int saved_errno = errno;
        end(frame, (int32_t)returned);
        errno = saved_errno;
    }
    return returned;
}
