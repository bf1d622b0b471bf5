#include "model/front_end.h"

#include "model/audit.h"
#include "model/scheduler.h"

enum {
    POINTER_BYTES = 8,
    /* Of the program's own data, only what could be a semaphore is worth keeping. */
    LARGEST_KEPT_COPY = 64,
    LARGEST_FOLLOWED_COPY = 1 << 20,
};

void front_end_start(struct front_end *front_end, struct tables *tables, bool is_redacted)
{
    *front_end =
        (struct front_end){tables, is_redacted, .addresses.tables = tables,
                           .semaphores = {.tables = tables, .memory = &front_end->memory, .is_redacted = is_redacted}};
}

void front_end_free(struct front_end *front_end)
{
    times_free(&front_end->times);
    address_map_free(&front_end->addresses);
    memory_clear(&front_end->memory);
    semaphores_free(&front_end->semaphores);
    FOR_EACH_SLOT(slot, &front_end->annotations)
        free(slot->pointer);
    map_clear(&front_end->annotations);
    free(front_end->described.at);
    free(front_end->ready.at);
    free(front_end->forgotten.at);
    free(front_end->copied.at);
}

struct annotation *front_end_annotate(struct front_end *front_end, uint64_t address)
{
    struct map_slot *slot = map_put(&front_end->annotations, address);
    return slot->pointer ? slot->pointer : (slot->pointer = allocate(sizeof(struct annotation)));
}

static const struct annotation *annotation_at(const struct front_end *front_end, uint64_t address)
{
    static const struct annotation nothing;
    const struct annotation *annotation = map_pointer(&front_end->annotations, address);
    return annotation ? annotation : &nothing;
}

static struct annotation *set_use(struct front_end *front_end, uint64_t address, enum category use)
{
    struct annotation *annotation = front_end_annotate(front_end, address);
    annotation->has_use = true;
    annotation->use = use;
    return annotation;
}

static void forget_content(struct front_end *front_end, uint64_t start, uint64_t size)
{
    front_end->forgotten.count = 0;
    memory_forget(&front_end->memory, start, size, &front_end->forgotten);
    FOR_EACH(const uint64_t, address, &front_end->forgotten)
        free(map_remove(&front_end->annotations, *address));
}

/* `content` is the known start of what is now there. `word`, unless it is NULL, fills all of it. */
static void overwrite(struct front_end *front_end, struct origin origin, uint64_t start, uint64_t size,
                      const uint8_t *content, size_t known, const uint64_t *word)
{
    semaphores_overwrite(&front_end->semaphores, origin, start, size, content, known, word);
    forget_content(front_end, start, size);
    memory_write(&front_end->memory, start, content, known);
}

void front_end_load(struct front_end *front_end, uint64_t address, const uint8_t *data, size_t size)
{
    overwrite(front_end, OUTSIDE, address, size, data, size, NULL);
}

void front_end_forget(struct front_end *front_end, struct span span)
{
    semaphores_forget(&front_end->semaphores, span.start, span.size);
    forget_content(front_end, span.start, span.size);
}

void front_end_lose_track(struct front_end *front_end, bool keeps_memory)
{
    semaphores_lose_track(&front_end->semaphores);
    front_end->addresses.has_holes = true;
    if (!keeps_memory) {
        forget_content(front_end, 0, UINT64_MAX);
        return;
    }
    FOR_EACH_SLOT(slot, &front_end->annotations) {
        const struct annotation *annotation = slot->pointer;
        if (annotation->has_use && annotation->use == CATEGORY_SYNCHRONISATION &&
            range_at(&front_end->memory.extents, slot->key))
            memory_forget(&front_end->memory, slot->key, WORD, NULL);
    }
}

static bool is_signalled(const struct entry *entry, uint64_t address)
{
    FOR_EACH(const struct step, step, &entry->steps)
        if (step->kind == STEP_SIGNAL && step->address == address)
            return true;
    return false;
}

/* Constants are written before the QMD that shows them to be constants, so this looks ahead. */
static void find_qmds(struct front_end *front_end, const struct entry *entry)
{
    FOR_EACH(const struct step, step, &entry->steps) {
        if (step->kind != STEP_WRITE || (step->size != SMALL_QMD_BYTES && step->size != LARGE_QMD_BYTES) ||
            step->lines > 1 || step->address % QMD_ALIGNMENT)
            continue;
        vector_reserve(&front_end->described, 1);
        struct placed_qmd *placed = &front_end->described.at[front_end->described.count];
        const struct qmd *qmd = &placed->qmd;
        if (!qmd_read(&placed->qmd, write_data(entry, step), step->size, step->compute_class) ||
            (qmd_first_unknown_bit(qmd) != NONE && !is_signalled(entry, step->address)))
            continue;
        placed->address = step->address;
        placed->architecture = step->architecture;
        front_end->described.count++;
        set_use(front_end, step->address, CATEGORY_DESCRIPTOR);
        if (qmd->has_bank && step->architecture) {
            struct annotation *bank = set_use(front_end, qmd->bank, CATEGORY_CONSTANTS);
            bank->is_bank = true;
            bank->arguments = qmd->bank + step->architecture->arguments_offset;
        }
        for (size_t i = 0; i < qmd->release_count; i++)
            set_use(front_end, qmd->releases[i].address, CATEGORY_SYNCHRONISATION);
    }
}

/* For a write that does not start where a QMD points: a patch, a part, or the program's data. */
static enum category guess_use(const struct front_end *front_end, uint64_t address, uint64_t size)
{
    const struct range *extent = range_holding(&front_end->memory.extents, address);
    if (extent && size <= extent->end - address) {
        const struct annotation *whole = annotation_at(front_end, extent->start);
        if (whole->starts_arguments)
            return CATEGORY_CONSTANTS;
        if (whole->has_use && whole->use != CATEGORY_SYNCHRONISATION)
            return whole->use;
    }
    if (size <= POINTER_BYTES && semaphores_has(&front_end->semaphores, address))
        return CATEGORY_SYNCHRONISATION;
    FOR_EACH(const struct placed_qmd, placed, &front_end->described)
        if (placed->qmd.has_bank && address - placed->qmd.bank < placed->qmd.bank_size)
            return CATEGORY_CONSTANTS;
    if (!front_end->entry->signal_count)
        return CATEGORY_PAYLOAD;
    FOR_EACH(const struct step, step, &front_end->entry->steps)
        if (step->kind == STEP_SIGNAL && step->address < end_of(address, size) &&
            address < step->address + LARGE_QMD_BYTES && !annotation_at(front_end, step->address)->has_use)
            return CATEGORY_DESCRIPTOR;
    return CATEGORY_PAYLOAD;
}

void operation_make_internal(struct operations_row *copy, enum op op)
{
    copy->op = (uint8_t)op;
    copy->has_source = false;
    copy->source = copy->src_memory = 0;
    copy->lines = 1;
    copy->dst_pitch = copy->src_pitch = NONE;
}

static struct operations_row *add_transfer(struct front_end *front_end, enum op op, enum engine engine,
                                           const struct step *step)
{
    struct operations_row *row = entry_add_operation(front_end->entry, op, step->position);
    row->engine = (uint8_t)engine;
    row->address = step->address;
    row->has_address = true;
    row->bytes = (int64_t)step->size;
    row->lines = step->lines;
    row->dst_pitch = step->dst_pitch;
    row->src_pitch = step->src_pitch;
    row->is_tiled = !step->is_linear;
    return row;
}

static void write_payload(struct front_end *front_end, const struct step *step, bool is_programs)
{
    struct operations_row *copy = add_transfer(front_end, OP_COPY, ENGINE_INLINE, step);
    copy->src_memory = MEMORY_KIND_HOST;
    if (front_end->tables->want & WANT_REPLAY)
        copy->content_at = (int64_t)bytes_append(&front_end->entry->details, write_data(front_end->entry, step), step->size);
    if (step->is_code && !is_programs && has_shape_of_code(copy))
        operation_make_internal(copy, OP_UPLOAD);
    bool is_kept = step->lines == 1 && step->is_linear && !front_end->is_redacted &&
                   !(is_programs && step->size > LARGEST_KEPT_COPY);
    overwrite(front_end, front_end->entry->origin, step->address, step_span(step, step->dst_pitch),
              write_data(front_end->entry, step), is_kept ? step->size : 0, NULL);
}

/* A launch writes its bank's head and then all its arguments, which this follows. Anything else is a patch. */
struct argument_run {
    bool is_open; /* a bank's head has been written */
    uint64_t start, end;
};

static void extend_arguments(struct front_end *front_end, struct argument_run *run, uint64_t end)
{
    run->end = end;
    run->is_open = true;
    struct annotation *annotation = front_end_annotate(front_end, run->start);
    annotation->starts_arguments = true;
    annotation->argument_bytes = run->end - run->start;
}

static void run_write(struct front_end *front_end, struct step *step, bool is_payload, struct argument_run *arguments)
{
    const uint8_t *data = write_data(front_end->entry, step);
    const struct annotation *known = annotation_at(front_end, step->address);
    uint64_t end = end_of(step->address, step->size);
    enum category use;
    if (is_payload || step->lines > 1) {
        use = CATEGORY_PAYLOAD;
    } else if (known->has_use) {
        use = known->use;
    } else if (arguments->is_open && step->address == arguments->end) {
        use = CATEGORY_CONSTANTS;
        extend_arguments(front_end, arguments, end);
    } else {
        use = guess_use(front_end, step->address, step->size);
    }
    step->write.category = use;
    front_end->entry->row.category_bytes[use] += step->write.command_bytes;
    if (use == CATEGORY_PAYLOAD) {
        write_payload(front_end, step, is_payload);
        return;
    }
    if (use == CATEGORY_SYNCHRONISATION) {
        struct access store = {front_end->entry->origin, step->address, load_number(data, step->size),
                               (uint8_t)smaller(step->size, POINTER_BYTES), .has_value = true};
        semaphores_take(&front_end->semaphores, &store);
    } else if (known->is_bank && (end >= known->arguments ||
                                  extent_size(range_at(&front_end->memory.extents, step->address)) <= step->size)) {
        /* An update of a graph's node rewrites only the start of the head, and keeps the arguments. */
        arguments->start = known->arguments;
        extend_arguments(front_end, arguments, larger(end, arguments->start));
    }
    memory_write(&front_end->memory, step->address, data, step->size);
}

static void run_transfer(struct front_end *front_end, const struct step *step)
{
    bool is_inline = step->transfer.engine == ENGINE_INLINE, is_plain = step->lines == 1 && step->is_linear;
    struct operations_row *row =
        add_transfer(front_end, step->transfer.has_source ? OP_COPY : OP_FILL, step->transfer.engine, step);
    const uint64_t *word = NULL;
    front_end->copied.count = 0;
    if (!step->transfer.has_source) {
        row->has_value = step->transfer.has_value && !front_end->is_redacted;
        row->value = row->has_value ? step->transfer.value : 0;
        row->element_bytes = (uint8_t)(is_inline ? WORD : step->transfer.element_bytes);
        if (row->has_value && is_plain && (!row->value || step->transfer.element_bytes == WORD || is_inline))
            word = &step->transfer.value;
    } else {
        row->source = step->transfer.source;
        row->has_source = !(is_inline && front_end->is_redacted && !row->source);
        if (step->is_code && has_shape_of_code(row))
            operation_make_internal(row, OP_UPLOAD);
        /* The CPU may have changed host memory since commands wrote to it. */
        int32_t mapping = address_map_locate(&front_end->addresses, step->transfer.source);
        if (is_plain && step->transfer.element_bytes == 1 && step->size <= LARGEST_FOLLOWED_COPY &&
            (mapping == NONE || front_end->tables->mappings.at[mapping].call == NONE))
            memory_append(&front_end->memory, step->transfer.source, step->size, &front_end->copied);
    }
    overwrite(front_end, front_end->entry->origin, step->address, step_span(step, step->dst_pitch),
              front_end->copied.at, front_end->copied.count, word);
}

static struct operations_row *add_semaphore(struct front_end *front_end, enum op op, const struct access *access)
{
    struct operations_row *row = entry_add_operation(front_end->entry, op, front_end->position);
    row->address = access->address;
    row->value = access->value;
    row->bytes = access->size;
    row->condition = (uint8_t)access->condition;
    row->text = access->reduction;
    row->has_address = row->has_value = true;
    semaphores_take(&front_end->semaphores, access);
    return row;
}

struct operations_row *front_end_release(struct front_end *front_end, uint64_t address, uint64_t value, uint8_t size,
                                         text_id reduction)
{
    struct access store = {front_end->entry->origin, address, value, size, .has_value = true, .reduction = reduction};
    return add_semaphore(front_end, OP_RELEASE, &store);
}

void front_end_add_edge(struct front_end *front_end, int64_t source, int64_t target)
{
    struct entry *entry = front_end->entry;
    if (front_end->tables->want & WANT_EDGES)
        vector_add(&entry->edges, (struct edges_row){source, target, .operation = (int32_t)entry->operations.count});
}

static struct access wait_of(const struct entry *entry, const struct step *step)
{
    return (struct access){entry->origin, step->address, step->plain.value, (uint8_t)step->size, .is_wait = true,
                           .condition = step->plain.condition, .position = step->position};
}

bool front_end_must_wait(struct front_end *front_end, const struct entry *entry)
{
    FOR_EACH(const struct step, step, &entry->steps)
        if (step->kind == STEP_OPERATION && step->plain.op == OP_ACQUIRE) {
            struct access wait = wait_of(entry, step);
            if (!semaphores_would_pass(&front_end->semaphores, &wait))
                return true;
        }
    return false;
}

static void run_operation(struct front_end *front_end, const struct step *step)
{
    struct entry *entry = front_end->entry;
    if (step->plain.op == OP_RELEASE) {
        struct operations_row *row =
            front_end_release(front_end, step->address, step->plain.value, (uint8_t)step->size, step->plain.text);
        row->releaser = (uint8_t)step->plain.releaser;
        row->has_timestamp = step->plain.has_timestamp;
    } else if (step->plain.op == OP_ACQUIRE) {
        struct access wait = wait_of(entry, step);
        wait.entry = entry;
        wait.serial = entry->serial;
        wait.operation = entry->operations.count;
        add_semaphore(front_end, OP_ACQUIRE, &wait);
    } else {
        struct operations_row *row = entry_add_operation(entry, step->plain.op, step->position);
        row->text = step->plain.text;
        row->value = step->plain.value;
        row->bytes = step->plain.op == OP_MACRO ? (int64_t)step->size : NONE;
    }
}

void front_end_run(struct front_end *front_end, struct entry *entry, bool is_copy)
{
    bool is_payload = is_copy && !entry->signal_count;
    struct argument_run arguments = {0};
    front_end->entry = entry;
    entry->row.run_order = front_end->entry_runs++;
    times_begin_entry(&front_end->times, entry);
    front_end->described.count = front_end->completions = 0;
    if (!is_payload)
        find_qmds(front_end, entry);
    FOR_EACH(struct step, step, &entry->steps) {
        front_end->position = step->position;
        if (step->kind == STEP_WRITE)
            run_write(front_end, step, is_payload, &arguments);
        else if (step->kind == STEP_TRANSFER)
            run_transfer(front_end, step);
        else if (step->kind == STEP_SIGNAL)
            scheduler_signal(front_end, step);
        else if (step->kind == STEP_WAIT_FOR_IDLE)
            front_end_add_edge(front_end, 0, 0);
        else
            run_operation(front_end, step);
    }
    times_of_transfers(&front_end->times, entry);
    if (front_end->tables->want & WANT_FINDINGS)
        audit_entry(front_end, entry);
}
