#include "model/process.h"

#include <inttypes.h>

#include "model/stalls.h"

enum { MOST_HELD = 256 };

void process_start(struct process *process, struct tables *tables, const struct file_header *header)
{
    bool has_omissions = header->flags & (FILE_TRIMMED | FILE_PAUSED | FILE_DROPPED);
    *process = (struct process){.labeller.front_end = &process->front_end, .has_setup = has_omissions && !header->lost};
    front_end_start(&process->front_end, tables, header->flags & FILE_REDACTED);
    /* Records may be missing at places that do not show. */
    if (has_omissions || header->lost)
        front_end_lose_track(&process->front_end, true);
}

void process_free(struct process *process)
{
    front_end_free(&process->front_end);
    names_free(&process->labeller.names);
    graphs_free(&process->labeller.graphs);
    streams_free(&process->streams);
    code_free(&process->code);
    dependencies_free(&process->dependencies);
    FOR_EACH_SLOT(slot, &process->latest_calls)
        call_release(slot->pointer);
    map_clear(&process->latest_calls);
    FOR_EACH(struct call *, call, &process->unreturned)
        call_release(*call);
    FOR_EACH(struct awaited, awaited, &process->awaited)
        free(awaited->marks.at);
    free(process->unreturned.at);
    free(process->awaited.at);
    free(process->held.at);
}

/* A call is read as it begins, but another thread may end the wait before it returns. This takes the marks. */
static void expect_done(struct process *process, const struct call *call, channel_marks marks)
{
    FOR_EACH(const struct channel_mark, mark, &marks)
        if (semaphores_hold_up(&process->front_end.semaphores, mark->channel)) {
            vector_add(&process->awaited, (struct awaited){call->row.end_ns, marks});
            return;
        }
    free(marks.at);
}

static void settle_awaited(struct process *process, int64_t now_ns)
{
    size_t kept = 0;
    FOR_EACH(struct awaited, awaited, &process->awaited) {
        if (awaited->end_ns > now_ns) {
            process->awaited.at[kept++] = *awaited;
            continue;
        }
        FOR_EACH(const struct channel_mark, mark, &awaited->marks)
            semaphores_passed(&process->front_end.semaphores, mark->channel, mark->entry);
        free(awaited->marks.at);
    }
    process->awaited.count = kept;
}

static int32_t locate_buffer(struct process *process, const struct call *call, enum argument plain)
{
    /* Each end of a copy is given plainly, or as its host or its device variant. */
    for (enum argument argument = plain; argument <= plain + ARGUMENT_DST_DEVICE - ARGUMENT_DST; argument++)
        if (call_argument(call, argument))
            return address_map_locate(&process->front_end.addresses, call_argument(call, argument));
    return NONE;
}

static void follow_role(struct process *process, const struct call *call)
{
    struct semaphores *semaphores = &process->front_end.semaphores;
    switch (call->signature->role) {
    case ROLE_ALLOCATES_VIDEO:
    case ROLE_ALLOCATES_HOST:
    case ROLE_ALLOCATES_MANAGED:
    case ROLE_ALLOCATES_EITHER:
    case ROLE_FREES:
        address_map_follow_call(&process->front_end.addresses, call);
        break;
    case ROLE_WAITS_FOR_CONTEXT:
    case ROLE_WAITS_FOR_STREAM:
    case ROLE_WAITS_FOR_EVENT:
        if (call_succeeded(call) && semaphores->queues.count)
            expect_done(process, call, streams_awaited_by(&process->streams, call, (int64_t)process->next_entry - 1));
        break;
    case ROLE_DESTROYS_STREAM:
    case ROLE_RECORDS_EVENT:
    case ROLE_DESTROYS_EVENT:
        streams_follow_call(&process->streams, call);
        break;
    case ROLE_WAITS_FOR_VALUE:
        map_put(&semaphores->askers, call_argument(call, ARGUMENT_ADDRESS))->number = (uint64_t)call->row.number;
        break;
    case ROLE_BEGINS_CAPTURE:
    case ROLE_ENDS_CAPTURE:
    case ROLE_GRAPH:
        graphs_follow_call(&process->labeller.graphs, call);
        break;
    default:
        break;
    }
}

void process_note_call(struct process *process, int64_t begin_ns)
{
    process->labeller.has_seen_calls = true;
    settle_awaited(process, begin_ns);
}

void process_follow_call(struct process *process, struct call *call)
{
    process_note_call(process, call->row.begin_ns);
    if (!call->row.depth) {
        struct map_slot *latest = map_put(&process->latest_calls, (uint64_t)call->row.thread);
        if (latest->pointer)
            call_release(latest->pointer);
        latest->pointer = call_retain(call);
    }
    if (!call->row.has_returned)
        vector_add(&process->unreturned, call_retain(call));
    if (call_is(call, API_COPY)) {
        call->row.source = locate_buffer(process, call, ARGUMENT_SRC);
        call->row.destination = locate_buffer(process, call, ARGUMENT_DST);
    }
    if (!call_is(call, API_LAUNCH))
        follow_role(process, call);
    else if (process->labeller.graphs.captures.count)
        graphs_follow_launch(&process->labeller.graphs, call);
}

void process_follow_ioctl(struct process *process, const struct ioctl *ioctl)
{
    if (ioctl->row.is_uvm)
        process_flush(process);
    const struct call *call = map_pointer(&process->latest_calls, (uint64_t)ioctl->row.thread);
    int32_t signature = call && call->row.number == ioctl->row.call ? call->signature->row : NONE;
    struct span unmapped = address_map_follow_ioctl(&process->front_end.addresses, ioctl, signature);
    if (unmapped.size) {
        front_end_forget(&process->front_end, unmapped);
        names_forget(&process->labeller.names, unmapped.start, unmapped.size);
    }
}

static void locate_operations(struct address_map *addresses, struct entry *entry)
{
    entry->row.mapping = address_map_locate(addresses, entry->row.address);
    FOR_EACH(struct operation, operation, &entry->operations) {
        struct operations_row *row = &operation->row;
        row->mapping = row->has_address ? address_map_locate(addresses, row->address) : NONE;
        row->source_mapping = row->has_source ? address_map_locate(addresses, row->source) : NONE;
    }
}

static void run(struct process *process, struct entry *entry, bool ends_call)
{
    struct front_end *front_end = &process->front_end;
    const struct call *call = entry->call;
    front_end_run(front_end, entry, call_is(call, API_COPY));
    label_entry(&process->labeller, entry, ends_call);
    locate_operations(&front_end->addresses, entry);
    if (front_end->tables->want & WANT_DEPENDENCIES)
        dependencies_follow_entry(&process->dependencies, front_end, entry);
    FOR_EACH(const struct uploaded_code, code, &entry->uploads)
        front_end_load(front_end, code->address, entry->joined.at + code->at, code->size);
    if (front_end->tables->want & WANT_CODE)
        code_follow_entry(&process->code, front_end, entry);
    /* A launch loads its code on a channel that is not its stream's. */
    if (!call || (call_is(call, API_LAUNCH) && !entry->signal_count))
        return;
    streams_follow_entry(&process->streams, entry);
    if (call->signature->role == ROLE_RETURNS_DATA && call_succeeded(call)) {
        channel_marks marks = {0};
        vector_add(&marks, (struct channel_mark){entry->row.channel, entry->row.number});
        expect_done(process, call, marks);
    }
}

void process_load_code(struct process *process, int64_t number, uint64_t address, const uint8_t *bytes, size_t size)
{
    FOR_EACH(struct entry *, entry, &process->held)
        if ((*entry)->row.number == number) {
            struct uploaded_code code = {address, bytes_append(&(*entry)->joined, bytes, size), size};
            vector_add(&(*entry)->uploads, code);
            return;
        }
    front_end_load(&process->front_end, address, bytes, size);
}

/* Whether all the entries of its call have come. */
static bool call_is_over(const struct process *process, const struct entry *entry)
{
    return !entry->call || !entry->call->row.has_returned || entry->call->entries_end <= process->next_entry;
}

/* The index of the first held entry that is first on its channel and need not wait, or else the count. */
static size_t first_ready(struct process *process)
{
    struct entry **held = process->held.at;
    size_t index = 0;
    for (; index < process->held.count; index++) {
        size_t first = 0;
        while (held[first]->row.channel != held[index]->row.channel)
            first++;
        if (first == index && !front_end_must_wait(&process->front_end, held[index]))
            break;
    }
    return index;
}

/* Within a call the file's order is that of polling, so this lets the semaphores give the order. */
static void run_held(struct process *process, bool everything)
{
    while (process->held.count) {
        size_t index = process->held.count == 1 && call_is_over(process, *process->held.at) ? 0 : first_ready(process);
        bool may_force = everything;
        FOR_EACH(struct entry *, entry, &process->held)
            may_force |= call_is_over(process, *entry);
        if (index == process->held.count && !may_force)
            return;
        index %= process->held.count;
        struct entry *ready = process->held.at[index];
        vector_remove(&process->held, index);
        bool ends_call = call_is_over(process, ready);
        FOR_EACH(struct entry *, entry, &process->held)
            ends_call &= (*entry)->call != ready->call;
        run(process, ready, ends_call);
    }
}

void process_flush(struct process *process)
{
    run_held(process, true);
}

void process_follow_entry(struct process *process, struct entry *entry)
{
    bool wants_code = process->front_end.tables->want & WANT_CODE;
    if (wants_code)
        run_held(process, false);
    process->next_entry = (uint64_t)entry->row.number + 1;
    map_put(&process->streams.gpu_of_channel, (uint64_t)entry->row.channel)->number = (uint64_t)entry->row.gpu;
    vector_add(&process->held, entry);
    /* The code that an entry uploads comes in later records, and a held launch must not run before they have. */
    bool may_bring_code = wants_code && process->held.count > 1 && call_is(entry->call, API_LAUNCH);
    if (!may_bring_code || process->held.count > MOST_HELD)
        run_held(process, process->held.count > MOST_HELD);
}

void process_lose_track(struct process *process)
{
    process_flush(process);
    process->labeller.has_gaps = true;
    front_end_lose_track(&process->front_end, process->has_setup);
    if (!process->has_setup) {
        names_forget(&process->labeller.names, 0, UINT64_MAX);
        graphs_lose_track(&process->labeller.graphs);
    }
}

static bool is_stuck_behind(const struct process *process, const struct call *call, const struct stall *stall)
{
    channel_marks marks = streams_awaited_by(&process->streams, call, 0);
    bool is_stuck = false;
    FOR_EACH(const struct channel_mark, mark, &marks)
        FOR_EACH(const uint64_t, channel, &stall->held_up)
            is_stuck |= (uint64_t)mark->channel == *channel;
    free(marks.at);
    return is_stuck;
}

static enum verdict judge(const struct process *process, const struct stall *stall, bool has_exited,
                          byte_vector *remarks)
{
    const struct semaphores *semaphores = &process->front_end.semaphores;
    const struct access *wait = stall->waits.at;
    const struct map_slot *asker = map_find(&semaphores->askers, wait->address);
    bool has_stuck_call = false;
    if (asker && (int64_t)asker->number != wait->origin.call)
        bytes_format(remarks, "; call %" PRIu64 " asked for the wait", asker->number);
    if (semaphores_is_blanked(semaphores, wait))
        bytes_format(remarks, "; the 0 stands for a value that was redacted");
    FOR_EACH(struct call *const, call, &process->unreturned)
        if (is_stuck_behind(process, *call, stall)) {
            bytes_format(remarks, "; call %" PRId64 ", %s, waits behind it and has not returned", (*call)->row.number,
                         (*call)->signature->name);
            has_stuck_call = true;
        }
    if (semaphores->has_gaps) {
        bytes_format(remarks, "; commands are missing from the recording");
        return has_stuck_call && asker ? VERDICT_WAITING : VERDICT_UNSEEN;
    }
    if (has_exited && !has_stuck_call) {
        /* The program may have read its results without any call that waits. */
        bool is_wrong = !asker && (stall->is_cycle || stall_is_commands_own(stall));
        return is_wrong && !process->labeller.graphs.has_conditions ? VERDICT_WRONG : VERDICT_UNSEEN;
    }
    return stall->is_cycle && (stall->waits.count > 1 || !asker) ? VERDICT_WRONG : VERDICT_WAITING;
}

void process_finish(struct process *process, bool has_exited)
{
    struct tables *tables = process->front_end.tables;
    process_flush(process);
    settle_awaited(process, INT64_MAX);
    if (!(tables->want & WANT_FINDINGS))
        return;
    byte_vector remarks = {0};
    for (struct stall stall = {0}; semaphores_next_stall(&process->front_end.semaphores, &stall); remarks.count = 0)
        report_stall(tables, &stall, judge(process, &stall, has_exited, &remarks), &remarks, NULL);
    free(remarks.at);
}
