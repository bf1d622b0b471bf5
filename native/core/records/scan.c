#include "records/scan.h"

#include "model/findings.h"

/* No real count or time comes near it, and sums of smaller ones cannot overflow. */
#define LARGEST_NUMBER ((uint64_t)1 << 61)

#define LONGEST_ENTRY_NS ((int64_t)1 << 56)
#define EARLIEST_TIME_NS 1000000
#define QUICK_QUERY_NS 10000

enum { GPFIFO_LENGTH_SHIFT = 42, GPFIFO_LENGTH_MASK = 0x1FFFFF };

struct known_channel {
    struct channel channel;
    int64_t gpu;
    int64_t gaps; /* as they were counted at its last entry */
};

void scan_start(struct scan *scan, struct tables *tables, const struct file_header *header, size_t most_held)
{
    *scan = (struct scan){.tables = tables, .timeline = {tables, &scan->pool, .most_held = most_held}};
    memcpy(&scan->header, header, sizeof *header);
    scan->latest_call_ns = (int64_t)smaller(header->start_monotonic_ns, LARGEST_NUMBER);
    process_start(&scan->model, tables, header);
    if (tables->want & WANT_OPERATIONS)
        scan->timeline.model = &scan->model;
}

static void drop_channel(struct known_channel *known)
{
    if (known)
        channel_free(&known->channel);
    free(known);
}

void scan_free(struct scan *scan)
{
    lookahead_free(&scan->lookahead);
    timeline_free(&scan->timeline);
    process_free(&scan->model);
    attributor_free(&scan->attributor);
    ranges_free(&scan->ranges);
    entry_pool_free(&scan->pool);
    FOR_EACH(struct signature *, signature, &scan->all_signatures)
        signature_free(*signature);
    free(scan->all_signatures.at);
    FOR_EACH_SLOT(slot, &scan->channels)
        drop_channel(slot->pointer);
    struct map *maps[] = {&scan->signatures, &scan->channels,   &scan->kernel_names,
                          &scan->stack_rows, &scan->call_sites, &scan->capturing,
                          &scan->query_rows};
    for (size_t i = 0; i < COUNT(maps); i++)
        map_clear(maps[i]);
}

static int64_t duration_ns(const struct scan *scan, double ticks)
{
    double ns = ticks * scan->header.ns_per_tick, limit = (double)LARGEST_NUMBER;
    return (int64_t)(ns > -limit && ns < limit ? ns : limit);
}

static int64_t time_ns(const struct scan *scan, uint64_t ticks)
{
    return (int64_t)smaller(scan->header.start_monotonic_ns, LARGEST_NUMBER) +
           duration_ns(scan, (double)(int64_t)(ticks - scan->header.start_ticks));
}

/* The text that follows a record's first bytes. */
static text_id text_after(struct scan *scan, const struct record_view *record, size_t fixed_size)
{
    return text_intern(scan->tables, record->bytes + fixed_size, record->size - fixed_size);
}

static struct record_view without_final_nuls(struct record_view record, size_t fixed_size)
{
    while (record.size > fixed_size && !record.bytes[record.size - 1])
        record.size--;
    return record;
}

static bool read_note(struct scan *scan, const struct record_view *record)
{
    struct notes_row row = {text_after(scan, record, sizeof(struct record)), record->flags & NOTE_WARNING};
    vector_add(&scan->tables->notes, row);
    return true;
}

static bool read_object(struct scan *scan, const struct record_view *record)
{
    struct objects_row row = {text_after(scan, record, sizeof(struct object_record))};
    vector_add(&scan->tables->objects, row);
    return true;
}

static bool read_gpu(struct scan *scan, const struct record_view *record)
{
    struct gpu_record gpu;
    if (!RECORD_READ(record, &gpu))
        return false;
    struct gpus_row row = {gpu.index, text_after(scan, record, sizeof gpu)};
    vector_add(&scan->tables->gpus, row);
    return true;
}

static bool read_channel(struct scan *scan, const struct record_view *record)
{
    struct channel_record channel;
    if (!RECORD_READ(record, &channel))
        return false;
    struct channels_row row = {channel.number,       channel.gpu,        channel.token,
                               channel.ring_entries, channel.host_class, {0}};
    for (size_t i = 0; i < CHANNEL_MAX_ENGINES; i++)
        row.engine_classes[i] = channel.engine_classes[i];
    vector_add(&scan->tables->channels, row);
    attributor_add_channel(&scan->attributor, &row);
    drop_channel(map_remove(&scan->channels, channel.number));
    struct map_slot *slot = map_put(&scan->channels, channel.number);
    struct known_channel *known = slot->pointer = allocate(sizeof *known);
    channel_start(&known->channel, channel.host_class, channel.engine_classes, CHANNEL_MAX_ENGINES);
    known->gpu = channel.gpu;
    return true;
}

static bool read_api(struct scan *scan, const struct record_view *record)
{
    struct api_record api;
    struct signature *signature =
        RECORD_READ(record, &api)
            ? signature_parse(scan->tables, api.kind, record->bytes + sizeof api, record->size - sizeof api)
            : NULL;
    if (signature)
        map_put(&scan->signatures, api.id)->pointer = *vector_add(&scan->all_signatures, signature);
    return signature != NULL;
}

static bool read_kernel(struct scan *scan, const struct record_view *record)
{
    struct kernel_record kernel;
    if (!RECORD_READ(record, &kernel))
        return false;
    uint64_t name = map_number(&scan->kernel_names, kernel.same_as);
    if (!name && record->size > sizeof kernel)
        name = (uint64_t)text_after(scan, record, sizeof kernel);
    map_put(&scan->kernel_names, kernel.handle)->number = name;
    return true;
}

static bool read_stack(struct scan *scan, const struct record_view *record)
{
    struct stack_record stack;
    if (!RECORD_READ(record, &stack))
        return false;
    struct stacks_row row = {text_after(scan, record, sizeof stack), (int32_t)scan->tables->objects.count};
    vector_add(&scan->tables->stacks, row);
    map_put(&scan->stack_rows, stack.id)->number = scan->tables->stacks.count;
    return true;
}

static bool read_call_site(struct scan *scan, const struct record_view *record)
{
    struct call_site_record site;
    if (!RECORD_READ(record, &site))
        return false;
    map_put(&scan->call_sites, site.call)->number = site.stack;
    return true;
}

static bool read_queries(struct scan *scan, const struct record_view *record)
{
    struct queries_record counts;
    const struct signature *signature =
        RECORD_READ(record, &counts) ? map_pointer(&scan->signatures, counts.api) : NULL;
    if (!signature || (counts.calls | counts.failures) > LARGEST_NUMBER)
        return false;
    text_id name = scan->tables->signatures.at[signature->row].name;
    struct map_slot *slot = map_put(&scan->query_rows, (uint64_t)name);
    if (!slot->number) {
        vector_add(&scan->tables->queries, ((struct queries_row){.api = name}));
        slot->number = scan->tables->queries.count;
    }
    struct queries_row *row = &scan->tables->queries.at[slot->number - 1];
    row->calls = (int64_t)smaller((uint64_t)row->calls + counts.calls, LARGEST_NUMBER);
    row->failures = (int64_t)smaller((uint64_t)row->failures + counts.failures, LARGEST_NUMBER);
    row->error = counts.failures ? counts.error : row->error;
    return true;
}

static bool read_error(struct scan *scan, const struct record_view *record)
{
    struct error_record error;
    if (!RECORD_READ(record, &error))
        return false;
    struct errors_row row = {time_ns(scan, error.ticks), error.value, error.source, error.gpu, error.channel,
                             error.code, error.detail, text_after(scan, record, sizeof error)};
    vector_add(&scan->tables->errors, row);
    return true;
}

static int32_t take_stack(struct scan *scan, uint64_t call)
{
    const struct map_slot *site = map_find(&scan->call_sites, call);
    if (!site)
        return NONE;
    int32_t row = (int32_t)map_number(&scan->stack_rows, site->number) - 1;
    map_remove(&scan->call_sites, call);
    return row;
}

static void follow_captures(struct scan *scan, const struct call *call)
{
    if (call->signature->role == ROLE_ENDS_CAPTURE)
        map_remove(&scan->capturing, call->row.stream_key);
    else if (call->signature->role == ROLE_BEGINS_CAPTURE && call_succeeded(call))
        map_put(&scan->capturing, call->row.stream_key);
}

/* All that the recorder fills in when the call returns. */
static void describe_return(struct scan *scan, struct call *call, const struct call_record *fixed)
{
    uint64_t end_ticks = fixed->end_ticks;
    struct calls_row *row = &call->row;
    row->has_returned = end_ticks != 0;
    row->end_ns = end_ticks ? time_ns(scan, end_ticks) : row->begin_ns;
    row->host_ns = row->end_ns - row->begin_ns;
    row->result = end_ticks ? fixed->result : 0;
    call->entries_end = !end_ticks || fixed->entry_count == UINT32_MAX ? NEVER
                        : fixed->entry_count                           ? end_of(fixed->first_entry, fixed->entry_count)
                                                                       : 0;
    int64_t *awaited = &scan->tables->summary.entries_awaited;
    if (call->entries_end <= LARGEST_NUMBER)
        *awaited = (int64_t)larger((uint64_t)*awaited, call->entries_end);
}

void scan_complete_call(struct scan *scan, const struct record_view *record)
{
    struct call_record fixed;
    if (RECORD_READ(record, &fixed))
        FOR_EACH(struct call *, call, &scan->timeline.overdue)
            if ((uint64_t)(*call)->row.number == fixed.number)
                describe_return(scan, *call, &fixed);
}

static void describe_call(struct scan *scan, struct call *call, const struct call_record *fixed)
{
    enum api_kind kind = call->signature->kind;
    struct calls_row *row = &call->row;
    row->record = scan->records;
    row->number = (int64_t)fixed->number;
    row->begin_ns = scan->latest_call_ns = time_ns(scan, fixed->begin_ticks);
    row->polls = 1;
    row->thread = fixed->thread;
    row->signature = call->signature->row;
    row->range = ranges_of_thread(&scan->ranges, scan->tables, fixed->thread);
    row->stack = take_stack(scan, fixed->number);
    row->source = row->destination = NONE;
    row->depth = fixed->depth;
    row->kind = (uint8_t)kind;
    row->is_setup = fixed->record.flags & RECORD_WHILE_PAUSED;
    row->is_hidden =
        fixed->record.flags & RECORD_UNCHOSEN || (row->is_setup && (kind == API_LAUNCH || kind == API_GRAPH_LAUNCH));
    row->may_be_captured = scan->capturing.count != 0;
    if (call->signature->indexes[ARGUMENT_KERNEL] != NONE)
        row->kernel = (text_id)map_number(&scan->kernel_names, call_argument(call, ARGUMENT_KERNEL));
    call_find_stream(call);
    call->entries_begin = fixed->first_entry;
    describe_return(scan, call, fixed);
}

/* Follows a call that WANT_COMPARED leaves out. False, having done nothing, for any other. */
static bool pass_quick_query(struct scan *scan, const struct call_record *fixed, const struct signature *signature)
{
    if (!(scan->tables->want & WANT_COMPARED) || signature->kind != API_QUERY || signature->role != ROLE_NONE ||
        !fixed->end_ticks || fixed->entry_count ||
        duration_ns(scan, (double)(fixed->end_ticks - fixed->begin_ticks)) > QUICK_QUERY_NS)
        return false;
    scan->latest_call_ns = time_ns(scan, fixed->begin_ticks);
    take_stack(scan, fixed->number);
    if (scan->timeline.model)
        process_note_call(&scan->model, scan->latest_call_ns);
    return true;
}

static bool read_call(struct scan *scan, const struct record_view *record)
{
    struct call_record fixed;
    struct polls polls = {0};
    const struct signature *signature = RECORD_READ(record, &fixed) ? map_pointer(&scan->signatures, fixed.api) : NULL;
    if (!signature || fixed.number > LARGEST_NUMBER)
        return false;
    size_t count = signature->is_signed.count, end = sizeof fixed + count * sizeof(uint64_t);
    bool has_polls = record->flags & CALL_HAS_POLLS;
    if (record->size < end + (has_polls ? sizeof polls : 0))
        return false;
    if (!has_polls && pass_quick_query(scan, &fixed, signature))
        return true;
    struct call *call = allocate_unset(sizeof *call + count * sizeof *call->arguments);
    memset(call, 0, sizeof *call);
    call->signature = signature;
    call->references = 1;
    memcpy(call->arguments, record->bytes + sizeof fixed, count * sizeof *call->arguments);
    for (size_t i = 0; i < count; i++)
        if (signature->is_signed.at[i])
            call->arguments[i] = (uint64_t)(int32_t)call->arguments[i];
    describe_call(scan, call, &fixed);
    if (has_polls) {
        memcpy(&polls, record->bytes + end, sizeof polls);
        call->row.polls = (int64_t)smaller(polls.count, LARGEST_NUMBER);
        call->row.host_ns = duration_ns(scan, (double)polls.ticks);
    } else if (signature->has_text) {
        struct record_view text = without_final_nuls(*record, end);
        call->row.text_argument = text.size > end ? text_after(scan, &text, end) : NO_TEXT;
    }
    follow_captures(scan, call);
    attributor_add_call(&scan->attributor, call);
    if (scan->timeline.model)
        process_follow_call(&scan->model, call);
    timeline_add_call(&scan->timeline, call);
    return true;
}

static void describe_entry(struct scan *scan, struct entry *entry, const struct entry_record *fixed)
{
    struct entries_row *row = &entry->row;
    uint16_t flags = fixed->record.flags;
    row->record = scan->records;
    row->number = (int64_t)fixed->number;
    row->gpfifo_entry = fixed->entry;
    row->address = fixed->address;
    row->time_ns = time_ns(scan, fixed->ticks);
    row->doorbell = (int64_t)fixed->doorbell;
    row->thread = fixed->thread;
    row->channel = fixed->channel;
    row->is_unreadable = flags & ENTRY_UNREADABLE;
    row->was_fetched_early = flags & ENTRY_FETCHED_EARLY;
    row->is_setup = flags & RECORD_WHILE_PAUSED;
    row->is_hidden = flags & RECORD_UNCHOSEN;
    row->has_times = flags & ENTRY_HAS_TIMES;
    row->is_kept = flags & RECORD_KEPT;
    row->opens_doorbell = fixed->doorbell && fixed->doorbell != scan->last_doorbell;
    /* Only a control entry has no commands by nature. */
    row->follows_gap =
        fixed->number != scan->next_entry || (!row->bytes && fixed->entry >> GPFIFO_LENGTH_SHIFT & GPFIFO_LENGTH_MASK);
    row->has_unrecorded_candidate = flags & ENTRY_UNSEEN_RIVAL;
}

/* An entry is hidden with its call, or as set-up that a hidden call may have sent. */
static void take_from_call(struct entry *entry)
{
    const struct call *call = entry->call;
    entry->origin = (struct origin){entry->row.channel, entry->row.number, call ? call->row.number : NONE, 0,
                                    call ? call->signature->row : NONE};
    entry->row.is_hidden |= call && call->row.is_hidden;
    FOR_EACH(struct call *, candidate, &entry->candidates)
        entry->row.is_hidden |= entry->row.is_setup && (*candidate)->row.is_hidden;
}

static void follow_entry(struct scan *scan, struct entry *entry, struct known_channel *known,
                         const struct entry_record *fixed)
{
    int64_t *gaps = &scan->tables->summary.gaps;
    if (fixed->number != scan->next_entry)
        attributor_note_gap(&scan->attributor, fixed->number);
    *gaps += entry->row.follows_gap;
    if (entry->row.follows_gap && scan->timeline.model)
        process_lose_track(&scan->model);
    if (known->gaps != *gaps)
        channel_resync(&known->channel);
    known->gaps = *gaps;
    scan->next_entry = fixed->number + 1;
    scan->last_doorbell = fixed->doorbell ? fixed->doorbell : scan->last_doorbell;
    channel_read(&known->channel, entry, scan->tables);
    attribute(&scan->attributor, entry, fixed->call);
    take_from_call(entry);
    if (scan->timeline.model)
        process_follow_entry(&scan->model, entry);
    timeline_add_entry(&scan->timeline, entry);
}

static void add_timestamps(struct scan *scan, struct entry *entry, uint64_t number)
{
    struct record_view record;
    struct times_record times;
    struct stamp stamp;
    if (!lookahead_times(&scan->lookahead, number, &record) || !RECORD_READ(&record, &times))
        return;
    for (size_t at = sizeof times; at + sizeof stamp <= record.size; at += sizeof stamp) {
        memcpy(&stamp, record.bytes + at, sizeof stamp);
        int64_t later_ns = (int64_t)(stamp.gpu_ns - times.gpu_ns);
        bool is_known = stamp.gpu_ns && times.ticks && later_ns > -LONGEST_ENTRY_NS && later_ns < LONGEST_ENTRY_NS;
        int64_t ns = is_known ? time_ns(scan, times.ticks) + later_ns : NONE;
        if (stamp.kind >= STAMP_PASSED && stamp.kind <= STAMP_KERNEL)
            vector_add(&entry->timestamps,
                       (struct timestamp){ns > EARLIEST_TIME_NS ? ns : NONE, stamp.subject, stamp.kind});
    }
}

static bool read_entry(struct scan *scan, const struct record_view *record)
{
    struct entry_record fixed;
    struct progress progress = {0};
    size_t trailer = record->flags & ENTRY_HAS_PROGRESS ? sizeof progress : 0;
    struct known_channel *known = RECORD_READ(record, &fixed) ? map_pointer(&scan->channels, fixed.channel) : NULL;
    if (!known || record->size < sizeof fixed + trailer || (fixed.number | fixed.doorbell) > LARGEST_NUMBER)
        return false;
    size_t size = record->flags & ENTRY_UNREADABLE ? 0 : record->size - sizeof fixed - trailer;
    if (size % WORD)
        return false;
    memcpy(&progress, record->bytes + record->size - trailer, trailer);
    struct entry *entry = entry_take(&scan->pool, record->bytes + sizeof fixed, size);
    describe_entry(scan, entry, &fixed);
    add_timestamps(scan, entry, fixed.number);
    entry->row.gpu = known->gpu;
    entry->row.has_progress = trailer != 0;
    entry->row.gpu_ns = progress.gpu_ns;
    entry->row.progress = progress.value;
    entry->row.submitted = progress.submitted;
    follow_entry(scan, entry, known, &fixed);
    return true;
}

static struct events_row event_at(const struct scan *scan, enum event_kind kind, uint64_t ticks)
{
    return (struct events_row){.record = scan->records,
                               .time_ns = time_ns(scan, ticks),
                               .opening = NONE,
                               .opened_ns = NONE,
                               .kind = (uint8_t)kind};
}

static bool read_mark(struct scan *scan, const struct record_view *record)
{
    _Static_assert((int)MARK_END == (int)EVENT_KIND_END, "the kinds of marks are the first kinds of events");
    struct mark_record mark;
    if (!RECORD_READ(record, &mark))
        return false;
    if (mark.kind > MARK_END) /* a later version added it */
        return true;
    struct events_row event = event_at(scan, (enum event_kind)mark.kind, mark.ticks);
    struct record_view text = without_final_nuls(*record, sizeof mark);
    event.thread = mark.thread;
    event.id = mark.id;
    event.domain = record->flags & MARK_DOMAIN_MASK;
    event.text = text_after(scan, &text, sizeof mark);
    if (ranges_add(&scan->ranges, &event))
        timeline_add_event(&scan->timeline, &event);
    return true;
}

static bool read_pause(struct scan *scan, const struct record_view *record)
{
    struct pause_record pause;
    if (!RECORD_READ(record, &pause))
        return false;
    struct events_row event = event_at(scan, pause.paused ? EVENT_KIND_PAUSE : EVENT_KIND_RESUME, pause.ticks);
    timeline_add_event(&scan->timeline, &event);
    return true;
}

static bool read_window(struct scan *scan, const struct record_view *record)
{
    struct window_record window;
    if (!RECORD_READ(record, &window))
        return false;
    scan->attributor.first_sure_entry = window.first_sure_entry;
    struct events_row event = event_at(scan, EVENT_KIND_WINDOW, 0);
    event.time_ns = scan->latest_call_ns;
    timeline_add_event(&scan->timeline, &event);
    return true;
}

static bool read_empty_doorbell(struct scan *scan, const struct record_view *record)
{
    struct empty_doorbell_record doorbell;
    if (!RECORD_READ(record, &doorbell) || doorbell.call > LARGEST_NUMBER)
        return false;
    struct events_row event = event_at(scan, EVENT_KIND_EMPTY_DOORBELL, doorbell.ticks);
    event.call = (int64_t)doorbell.call;
    timeline_add_event(&scan->timeline, &event);
    return true;
}

static bool read_progress(struct scan *scan, const struct record_view *record)
{
    struct progress_record sample;
    if (!RECORD_READ(record, &sample) || !map_find(&scan->channels, sample.channel))
        return false;
    struct events_row event = event_at(scan, EVENT_KIND_PROGRESS, sample.ticks);
    event.channel = sample.channel;
    event.gpu_ns = sample.progress.gpu_ns;
    event.progress = sample.progress.value;
    event.submitted = sample.progress.submitted;
    timeline_add_event(&scan->timeline, &event);
    return true;
}

static bool read_ioctl(struct scan *scan, const struct record_view *record)
{
    struct ioctl_record fixed;
    if (!RECORD_READ(record, &fixed) || fixed.call > LARGEST_NUMBER)
        return false;
    size_t size = record->size - sizeof fixed, arguments = smaller(fixed.arguments_size, size);
    uint64_t end_ticks = fixed.end_ticks;
    struct ioctl ioctl = {
        .row = {.record = scan->records,
                .begin_ns = time_ns(scan, fixed.begin_ticks),
                .end_ns = time_ns(scan, end_ticks ? end_ticks : fixed.begin_ticks),
                .call = (int64_t)fixed.call,
                .thread = fixed.thread,
                .request = fixed.request,
                .status = record->flags & IOCTL_HAS_STATUS ? (int64_t)fixed.status : NONE,
                .argument_bytes = (int32_t)arguments,
                .parameter_bytes = (int32_t)(size - arguments),
                .result = fixed.result,
                .has_returned = end_ticks != 0,
                .is_uvm = record->flags & IOCTL_UVM,
                .is_size_assumed = record->flags & IOCTL_SIZE_ASSUMED,
                .is_hidden = record->flags & RECORD_UNCHOSEN},
        .arguments = record->bytes + sizeof fixed,
    };
    if (scan->timeline.model)
        process_follow_ioctl(&scan->model, &ioctl);
    if (scan->tables->want & WANT_IOCTLS)
        timeline_add_ioctl(&scan->timeline, &ioctl);
    return true;
}

static bool read_code(struct scan *scan, const struct record_view *record)
{
    struct code_record code;
    if (!RECORD_READ(record, &code))
        return false;
    if (scan->timeline.model && scan->tables->want & WANT_CODE && record->size > sizeof code)
        process_load_code(&scan->model, (int64_t)code.entry, code.address, record->bytes + sizeof code,
                          record->size - sizeof code);
    return true;
}

static bool read_record(struct scan *scan, const struct record_view *record)
{
#define READER(type, function) [RECORD_##type] = {function, "a " #type " record makes no sense"}
    static const struct {
        bool (*read)(struct scan *, const struct record_view *);
        const char *damage;
    } readers[] = {
        READER(NOTE, read_note),         READER(GPU, read_gpu),       READER(CHANNEL, read_channel),
        READER(API, read_api),           READER(KERNEL, read_kernel), READER(CALL, read_call),
        READER(ENTRY, read_entry),       READER(IOCTL, read_ioctl),   READER(EMPTY_DOORBELL, read_empty_doorbell),
        READER(MARK, read_mark),         READER(PAUSE, read_pause),   READER(STACK, read_stack),
        READER(PROGRESS, read_progress), READER(CODE, read_code),     READER(CALL_SITE, read_call_site),
        READER(OBJECT, read_object),     READER(WINDOW, read_window), READER(QUERIES, read_queries),
        READER(ERROR, read_error),
    };
    /* Facts are read before the pass, and other types are of a later version. */
    if (record->type < COUNT(readers) && readers[record->type].read && !readers[record->type].read(scan, record)) {
        scan->tables->summary.damage = text_of(scan->tables, readers[record->type].damage);
        return false;
    }
    scan->records += record->type != RECORD_UNFINISHED;
    return true;
}

static bool read_held_records(struct scan *scan, bool is_at_end)
{
    struct record_view record;
    while (!scan->tables->summary.damage && lookahead_next(&scan->lookahead, &record, is_at_end))
        read_record(scan, &record);
    return !scan->tables->summary.damage;
}

bool scan_record(struct scan *scan, const struct record_view *record)
{
    bool is_held = scan->timeline.model && lookahead_hold(&scan->lookahead, record);
    return is_held ? read_held_records(scan, false) : read_record(scan, record);
}

void scan_catch_up(struct scan *scan)
{
    read_held_records(scan, true);
    timeline_catch_up(&scan->timeline);
}

void scan_finish(struct scan *scan, bool has_exited)
{
    struct tables *tables = scan->tables;
    has_exited &= read_held_records(scan, true);
    attributor_note_gap(&scan->attributor, NEVER);
    if (scan->timeline.model)
        process_finish(&scan->model, has_exited);
    timeline_finish(&scan->timeline);
    if (!has_exited || scan->model.front_end.semaphores.has_gaps)
        return;
    FOR_EACH(const struct channels_row, row, &tables->channels) {
        const struct known_channel *known = map_pointer(&scan->channels, (uint64_t)row->number);
        text_id owed = channel_unfinished(&known->channel, tables);
        if (owed)
            REPORT(tables, VERDICT_WRONG, RULE_PACKET, ((struct origin){row->number, NONE, NONE, 0, NONE}), 0, NULL,
                   "%s", text_string(tables, owed));
    }
}
