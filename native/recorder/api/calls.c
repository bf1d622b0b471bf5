#include "api/calls.h"

#include <errno.h>
#include <string.h>
#include <unwind.h>

#include "api/contexts.h"
#include "api/entry_points.h"
#include "api/frame.h"
#include "api/handles.h"
#include "api/hash.h"
#include "api/polls.h"
#include "api/queries.h"
#include "api/stacks.h"
#include "base/system.h"
#include "control.h"
#include "file/sink.h"
#include "freeze/stops.h"
#include "gpu/code.h"
#include "gpu/errors.h"
#include "gpu/mode.h"
#include "gpu/submit.h"
#include "gpu/watch.h"
#include "process.h"
#include "scope.h"
#include "signals/masks.h"

enum { CUDA_SUCCESS = 0 };
enum { CU_GRAPH_NODE_TYPE_KERNEL = 0, LONGEST_TEXT = 64 << 10 };
/* No CUresult is negative. This one is for a call that a cancellation or an exception unwound. */
enum { RESULT_UNWOUND = -1 };
/* A thread that makes this many queries, and no other call, is polling with them. */
enum { QUERIES_OF_A_LOOP = 4096 };
/* A program that allocates in every step must not use up the flight recorder's room for set-up. */
enum { MOST_RESOURCE_CALLS = 1 << 16 };

struct call_frame {
    uint64_t registers[REGISTER_ARGUMENTS];
    const uint64_t *stack;
    uint64_t stack_words;

    const struct signature *signature; /* NULL if the call is only passed on */
    struct call_record *record;        /* NULL if it is not recorded */
    struct query_counter *counter;     /* NULL unless it is counted and passed on */
    struct call_frame *outer_frame;
    struct poll_slot *poll;            /* NULL unless it is part of a run of polls */
    uint64_t joining_ticks;            /* when it began, if `record` is an earlier poll's; else 0 */
    uint64_t stack_id;
    uint64_t outer_call;
    uint32_t id;
    uint32_t fork_generation;
    struct fate fate;
    enum call_manner manner;
    enum api_role role;
    bool may_stop; /* for `pushtrace freeze` */
};

/* While a stream is being captured, launches and copies build a graph. */
static _Atomic int32_t stream_captures;
static _Atomic uint64_t resource_calls;
static _Thread_local struct call_frame *innermost_frame;
/* The last that the thread made current. A default stream is another stream in another context. */
static _Thread_local uint64_t context_set;
static _Thread_local uint64_t questions_in_a_row;

_Static_assert(offsetof(struct call_frame, stack) == FRAME_STACK_POINTER, "thunks.S fills this in");
_Static_assert(offsetof(struct call_frame, stack_words) == FRAME_STACK_WORDS, "thunks.S reads this");
_Static_assert(sizeof(struct call_frame) <= FRAME_BYTES, "thunks.S makes room for it");

void *call_begin(struct call_frame *frame, uint32_t id);
uint64_t call_end(struct call_frame *frame, uint64_t returned);
_Unwind_Reason_Code call_unwinds(int version, _Unwind_Action actions);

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

static uint64_t read_member(const void *member, size_t width)
{
    return width == sizeof(uint32_t) ? *(const uint32_t *)member : *(const uint64_t *)member;
}

/* libcuda follows the same pointers, so none that it would accept can fault here. */
static uint64_t follow_argument(uint64_t word, const struct argument *argument)
{
    const char *base = (const char *)word;
    if (argument->source == FROM_LAUNCH_ATTRIBUTE)
        base = find_attribute((const struct launch_config *)word, argument->attribute);
    if (!base || (argument->source == FROM_KERNEL_NODE && *(const uint32_t *)word != CU_GRAPH_NODE_TYPE_KERNEL))
        return 0;
    uint64_t value = read_member(base + argument->offset, argument->width);
    return value || !argument->other_offset ? value : read_member(base + argument->other_offset, argument->width);
}

static inline uint64_t read_argument(const struct call_frame *frame, const struct argument *argument)
{
    uint64_t word = word_at(frame, argument->position);
    if (argument->source != FROM_VALUE)
        return follow_argument(word, argument);
    return word & UINT64_MAX >> (64 - 8 * argument->width); /* the rest of a register is garbage */
}

static uint64_t argument_at(const struct call_frame *frame, int index)
{
    return index < 0 ? 0 : read_argument(frame, &frame->signature->arguments[index]);
}

static const char *text_argument(const struct call_frame *frame)
{
    int position = frame->signature->text_position;
    const char *text = position < 0 ? NULL : (const char *)word_at(frame, position);
    return text ? text : "";
}

static struct call_record *begin_record(const struct call_frame *frame)
{
    const struct signature *signature = frame->signature;
    this_thread.call = sink_next_call_number();
    entry_point_announce(frame->id);
    /* A failure may come long after its kernel was captured or its memory was freed, and names those lines. */
    uint16_t site_flags = frame->role == ROLE_SETUP ? 0 : frame->fate.flags & RECORD_KEPT;
    if (frame->stack_id)
        stacks_write_call_site(this_thread.call, frame->stack_id, site_flags);
    const char *text = text_argument(frame);
    size_t length = *text ? strnlen(text, LONGEST_TEXT) : 0;
    size_t tail = frame->poll ? sizeof(struct polls) : length;
    struct call_record *record = sink_reserve(sizeof *record + signature->argument_count * sizeof(uint64_t) + tail);
    if (!record)
        return NULL;
    record->record.flags = frame->fate.flags;
    record->number = this_thread.call;
    record->thread = thread_id();
    record->api = (uint16_t)frame->id;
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

/* The first launch of a kernel or a graph may load it, and wait for that. */
static bool is_first_launch(const struct call_frame *frame)
{
    const struct signature *signature = frame->signature;
    if (signature->kind == API_GRAPH_LAUNCH)
        return handles_launch_graph(frame->registers[0]);
    return signature->kernel_index >= 0 &&
           handles_use_kernel(argument_at(frame, signature->kernel_index), signature->kind == API_LAUNCH,
                              argument_at(frame, signature->stream_index));
}

static void classify(struct call_frame *frame)
{
    frame->manner = frame->signature->manner;
    frame->role = frame->signature->role;
    if (is_first_launch(frame)) {
        frame->manner = MANNER_BLOCKING;
        frame->role = ROLE_SETUP;
    }
    if (frame->role == ROLE_RESOURCE && ++resource_calls > MOST_RESOURCE_CALLS) {
        sink_clear_flag(FILE_KEEPS_RESOURCES);
        frame->role = ROLE_SETUP;
    }
    if (stream_captures > 0 && frame->manner >= MANNER_ASYNC)
        frame->role = ROLE_GRAPH_SETUP;
    frame->fate = scope_fate_of_call(frame->role != ROLE_WORK);
}

/* Relay may fall back to trap in mid-call, but a launch can afford no system call. So it looks only once. */
static void adopt_mask(void)
{
    static _Thread_local bool adopted_in_relay;
    bool is_relay = mode_current() == MODE_RELAY;
    if (!is_relay || !adopted_in_relay)
        masks_adopt();
    adopted_in_relay = is_relay;
}

static bool is_question(const struct signature *signature)
{
    return signature->hook == HOOK_POLLS || signature->manner == MANNER_QUERY;
}

static struct poll_slot *find_poll(const struct call_frame *frame)
{
    const struct signature *signature = frame->signature;
    bool is_poll = signature->hook == HOOK_POLLS || questions_in_a_row > QUERIES_OF_A_LOOP;
    if (!(is_poll || polls_may_be_running()) || signature->text_position >= 0 || this_thread.depth)
        return NULL;
    uint64_t question = hash_mix(hash_mix(1, frame->id), frame->stack_id);
    if (signature->stream_index >= 0 && argument_at(frame, signature->stream_index) <= LAST_DEFAULT_STREAM)
        question = hash_mix(question, context_set);
    for (int i = 0; i < signature->argument_count; i++)
        question = hash_mix(question, argument_at(frame, i));
    return polls_find(question, is_poll);
}

static uint64_t write_stack(const struct call_frame *frame)
{
    if (frame->manner == MANNER_QUERY)
        return 0;
    return settings.stacks ? stacks_write() : stacks_write_python_line();
}

static void record_beginning(struct call_frame *frame)
{
    frame->stack_id = write_stack(frame);
    questions_in_a_row = is_question(frame->signature) ? questions_in_a_row + 1 : 0;
    if (questions_in_a_row)
        frame->poll = find_poll(frame);
    else
        polls_end_runs();
    if (frame->poll && (frame->record = polls_record_of(frame->poll))) {
        this_thread.call = frame->record->number;
        frame->joining_ticks = polls_begin_joining(frame->record, frame->stack_id);
        return;
    }
    frame->record = begin_record(frame);
    /* A launch is likely to follow. */
    if (frame->manner == MANNER_QUERY)
        sink_prepare_gradually();
}

static uint64_t launched_handle(const struct call_frame *frame)
{
    return frame->signature->kind == API_GRAPH_LAUNCH ? frame->registers[0]
                                                      : argument_at(frame, frame->signature->kernel_index);
}

static void begin(struct call_frame *frame, uint32_t id)
{
    frame->id = id;
    frame->signature = entry_point_signature(id);
    frame->may_stop = settings.stops && stops_call_begins(frame->signature->kind, launched_handle(frame));
    frame->fork_generation = fork_generation;
    classify(frame);
    bool is_query = frame->manner == MANNER_QUERY;
    if (!is_query) {
        relay_call_begins(frame->manner);
        adopt_mask();
    }
    if (frame->manner >= MANNER_ASYNC)
        scope_enter_call(frame->fate);
    code_call_begins(frame->signature, frame->role);

    frame->outer_call = this_thread.call;
    frame->record = NULL;
    frame->poll = NULL;
    frame->joining_ticks = 0;
    this_thread.call = 0;
    if (frame->fate.recorded)
        record_beginning(frame);
    this_thread.depth++;
}

/* A coroutine's stack may end with the page that holds the return address. */
static uint64_t stack_words_to_pass(const struct call_frame *frame, uint32_t id)
{
    uintptr_t page_end = align_up((uintptr_t)frame->stack, PAGE_BYTES);
    int in_page = (int)((page_end - (uintptr_t)frame->stack) / sizeof(uint64_t));
    if (in_page >= STACK_ARGUMENTS)
        return STACK_ARGUMENTS;
    int count = entry_point_signature(id)->word_count;
    uint64_t word;
    bool goes_on = count >= 0 ? count - REGISTER_ARGUMENTS > in_page : memory_read_safely(&word, page_end, sizeof word);
    return goes_on ? STACK_ARGUMENTS : (uint64_t)in_page;
}

/* It changes when kernels are unloaded, since a handle may then stand for a kernel that is yet to be loaded. */
static uint64_t attribute_question(const struct call_frame *frame, uint32_t id)
{
    const struct signature *signature = entry_point_signature(id);
    uint64_t question = hash_mix(1, (uint64_t)id << 32 | handles_unloads());
    for (int i = 0; i < signature->argument_count; i++)
        question = hash_mix(question, read_argument(frame, &signature->arguments[i]));
    return question;
}

static bool is_only_counted(const struct call_frame *frame, uint32_t id)
{
    return entry_point_is_counted(id) && !settings.queries &&
           (entry_point_signature(id)->kind == API_QUERY || queries_was_answered(attribute_question(frame, id)));
}

void *call_begin(struct call_frame *frame, uint32_t id)
{
    int saved_errno = errno;
    void *target = entry_point_target(id);
    frame->stack_words = stack_words_to_pass(frame, id);
    frame->signature = NULL;
    frame->counter = NULL;
    if (!thread_is_reentering() && process_is_recording() &&
        !(is_only_counted(frame, id) && (frame->counter = queries_count(id))))
        begin(frame, id);
    frame->outer_frame = innermost_frame;
    innermost_frame = frame;
    errno = saved_errno;
    return target;
}

static void follow_profiler(bool started)
{
    static atomic_bool is_started;
    if (settings.capture_range != CAPTURE_PROFILER_API || atomic_exchange(&is_started, started) == started)
        return;
    (started ? scope_open_range : scope_close_range)();
}

static void run_hook(const struct call_frame *frame, int32_t result)
{
    enum api_hook hook = frame->signature->hook;
    uint64_t first = frame->registers[0], second = frame->registers[1];
    /* A capture that went wrong ends with an error. */
    if (result != CUDA_SUCCESS && hook != HOOK_ENDS_CAPTURE)
        return;
    switch (hook) {
    case HOOK_NONE:
    case HOOK_POLLS:
    case HOOK_SETS_STATE:
        break;
    case HOOK_READS_ATTRIBUTE:
        if (!settings.queries)
            queries_note_answered(attribute_question(frame, frame->id));
        break;
    case HOOK_WRAPS_RESULT:
        if (second)
            *(void **)second = entry_point_wrap(text_argument(frame), *(void **)second);
        break;
    case HOOK_NAMES_FUNCTION:
    case HOOK_NAMES_KERNEL:
        handles_name_kernel(*(uint64_t *)first, hook == HOOK_NAMES_KERNEL ? HANDLE_KERNEL : HANDLE_FUNCTION,
                            text_argument(frame));
        break;
    case HOOK_ALIASES_KERNEL:
        handles_alias_kernel(*(uint64_t *)first, second);
        break;
    case HOOK_UNLOADS:
        handles_unload_kernels();
        break;
    case HOOK_CREATES_CONTEXT:
        contexts_created(*(uint64_t *)first);
        break;
    case HOOK_RETAINS_CONTEXT:
        contexts_retained(*(uint64_t *)first, (uint32_t)second);
        break;
    case HOOK_DESTROYS_CONTEXT:
        contexts_destroyed();
        handles_unload_kernels();
        break;
    case HOOK_RELEASES_CONTEXT:
        contexts_released((uint32_t)first);
        handles_unload_kernels();
        break;
    case HOOK_SETS_CONTEXT:
        context_set = first;
        break;
    case HOOK_CHANGES_GRAPH:
        handles_change_graphs();
        break;
    case HOOK_BEGINS_CAPTURE:
        stream_captures++;
        break;
    case HOOK_ENDS_CAPTURE:
        if (stream_captures > 0)
            stream_captures--;
        break;
    case HOOK_STARTS_PROFILER:
    case HOOK_STOPS_PROFILER:
        follow_profiler(hook == HOOK_STARTS_PROFILER);
        break;
    }
}

static void end_record(const struct call_frame *frame, int32_t result)
{
    const struct signature *signature = frame->signature;
    struct call_record *record = frame->record;
    record->entry_count = (uint32_t)smaller(submit_entry_count() - record->first_entry, UINT32_MAX);
    record->result = result;
    /* Libraries repeat such calls for every launch, and the flight recorder must not keep them all. */
    if (frame->role == ROLE_SETUP && !record->entry_count)
        record->record.flags &= (uint16_t)~RECORD_KEPT;
    for (size_t i = 0; result == CUDA_SUCCESS && i < signature->argument_count; i++)
        if (signature->arguments[i].source == FROM_OUTPUT)
            record->arguments[i] = read_argument(frame, &signature->arguments[i]);
    atomic_store_explicit(&record->end_ticks, ticks_now(), memory_order_release);
}

static void record_end(struct call_frame *frame, int32_t result)
{
    struct call_record *stuck = frame->joining_ticks ? polls_end_joining() : NULL;
    if (stuck) {
        frame->record = stuck;
        frame->poll = NULL;
        polls_end_runs();
    } else if (frame->joining_ticks) {
        if (polls_join(frame->poll, frame->record, frame->joining_ticks, result))
            return;
        if (!(frame->record = begin_record(frame)))
            return;
        frame->record->begin_ticks = frame->joining_ticks;
    }
    end_record(frame, result);
    if (frame->poll)
        polls_offer(frame->poll, frame->record);
    else if (!is_question(frame->signature))
        polls_end_runs();
}

static void end(struct call_frame *frame, int32_t result)
{
    if (frame->manner != MANNER_QUERY)
        relay_call_ends(frame->manner);
    if (frame->manner >= MANNER_ASYNC) {
        watch_rescue();
        scope_leave_call(frame->fate);
    }
    if (error_is_sticky(result))
        errors_call_failed(frame->signature->name, this_thread.call, result);
    code_call_ends(frame->signature);
    this_thread.depth--;
    if (frame->record)
        record_end(frame, result);
    this_thread.call = frame->outer_call;
    run_hook(frame, result);
    if (frame->may_stop)
        stops_call_ends(frame->signature->kind);
}

uint64_t call_end(struct call_frame *frame, uint64_t returned)
{
    innermost_frame = frame->outer_frame;
    if (frame->counter && (int32_t)returned != CUDA_SUCCESS)
        queries_count_failure(frame->counter, (int32_t)returned);
    /* The call may have forked, and this may be the child, where the record is not mapped. */
    if (frame->signature && frame->fork_generation == fork_generation) {
        int saved_errno = errno;
        end(frame, (int32_t)returned);
        errno = saved_errno;
    }
    return returned;
}

/*
 * The personality routine of the stubs' common code. The unwinder calls it on its way out of a driver call,
 * when the thread is cancelled or a callback throws, while the call's frame is still whole.
 */
_Unwind_Reason_Code call_unwinds(int version, _Unwind_Action actions)
{
    (void)version;
    if (actions & _UA_CLEANUP_PHASE && innermost_frame)
        call_end(innermost_frame, (uint64_t)RESULT_UNWOUND);
    return _URC_CONTINUE_UNWIND;
}

bool calls_are_captured(void)
{
    return stream_captures > 0;
}

void calls_forget(void)
{
    polls_forget();
    queries_forget();
    stream_captures = 0;
    resource_calls = 0;
    code_forget();
}
