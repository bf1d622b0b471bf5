#include "entry.h"

/* An entry that held more than this does not keep its buffers in the pool. */
enum { LARGEST_POOLED_BYTES = 16 << 10 };

#define BYTE_VECTORS(X) \
    X(commands, uint8_t) X(joined, uint8_t) X(messages, uint8_t) X(details, uint8_t) X(compared, uint8_t)

struct entry *entry_take(struct entry_pool *pool, const uint8_t *commands, size_t size)
{
    struct entry *entry = pool->unused;
    if (entry)
        pool->unused = entry->next;
    else
        entry = *vector_add(&pool->all, allocate(sizeof *entry));
    memset(entry, 0, offsetof(struct entry, commands));
    entry->serial = ++pool->serials;
    entry->row = (struct entries_row){.bytes = (int64_t)size, .data_at = NONE, .mapping = NONE};
    bytes_append(&entry->commands, commands, size);
    return entry;
}

static void release_candidates(struct entry *entry)
{
    while (entry->candidates.count)
        call_release(entry->candidates.at[--entry->candidates.count]);
}

static void free_buffers(struct entry *entry)
{
#define FREE(name, type) free(entry->name.at);
    ENTRY_VECTORS(FREE)
    BYTE_VECTORS(FREE)
    *entry = (struct entry){0};
}

size_t entry_bytes(const struct entry *entry)
{
#define PLUS_BYTES(name, type) +entry->name.count * sizeof(type)
    return sizeof *entry ENTRY_VECTORS(PLUS_BYTES) BYTE_VECTORS(PLUS_BYTES);
}

void entry_give_back(struct entry_pool *pool, struct entry *entry)
{
    release_candidates(entry);
    if (entry_bytes(entry) > LARGEST_POOLED_BYTES)
        free_buffers(entry);
#define EMPTY(name, type) entry->name.count = 0;
    ENTRY_VECTORS(EMPTY)
    BYTE_VECTORS(EMPTY)
    entry->serial = 0;
    entry->next = pool->unused;
    pool->unused = entry;
}

void entry_pool_free(struct entry_pool *pool)
{
    FOR_EACH(struct entry *, entry, &pool->all) {
        release_candidates(*entry);
        free_buffers(*entry);
        free(*entry);
    }
    free(pool->all.at);
}

uint64_t step_span(const struct step *step, int64_t pitch)
{
    if (step->lines <= 1 || pitch == NONE)
        return step->size;
    return product((uint64_t)pitch, (uint64_t)step->lines - 1) + step->size / (uint64_t)step->lines;
}

struct operations_row blank_operation(enum op op, uint32_t position)
{
    return (struct operations_row){
        .op = (uint8_t)op,
        .position = (int32_t)position,
        .bytes = NONE,
        .lines = 1,
        .dst_pitch = NONE,
        .src_pitch = NONE,
        .gpu_begin_ns = NONE, .gpu_end_ns = NONE, .qmd_at = NONE,
        .arguments_at = NONE, .content_at = NONE,
        .released_by_channel = NONE,
        .released_by_entry = NONE,
        .released_by_call = NONE,
        .code = NONE,
        .mapping = NONE,
        .source_mapping = NONE,
    };
}

struct operations_row *entry_add_operation(struct entry *entry, enum op op, uint32_t position)
{
    vector_reserve(&entry->operations, 1);
    struct operation *added = &entry->operations.at[entry->operations.count++];
    added->row = blank_operation(op, position);
    added->is_void = false;
    return &added->row;
}

struct calls_row *call_emit(const struct call *call, struct tables *tables, bool is_candidate)
{
    struct calls_row *row =
        is_candidate ? vector_add(&tables->candidates, call->row) : vector_add(&tables->calls, call->row);
    row->first_argument = (int32_t)tables->arguments.count;
    row->first_entry = (int32_t)tables->entries.count;
    vector_extend(&tables->arguments, call->arguments, call->signature->is_signed.count);
    return row;
}

void entry_set_inline_category(struct entry *entry, const struct tables *tables, uint32_t first, uint32_t end,
                               enum category category)
{
    for (size_t i = first; i < smaller(end, entry->methods.count); i++)
        if (entry->methods.at[i].name && entry->methods.at[i].name == tables->method_names[METHOD_LOAD_INLINE_DATA])
            entry->methods.at[i].category = (uint8_t)category;
}

static int64_t share_qmd(struct tables *tables, const uint8_t *data, uint8_t version)
{
    const struct qmd_layout *layout = &qmd_layouts[version];
    uint32_t words[LARGE_QMD_BYTES / WORD];
    for (size_t i = 0; i < layout->size / WORD; i++)
        words[i] = load_word(data + i * WORD) & ~layout->volatile_bits[i];
    return (int64_t)tables_share(tables, &tables->shared_qmds, words, layout->size);
}

/* The first entry's commands follow the key that it shares with the others: its layout and its compared words. */
static int64_t share_commands(struct entry *entry, struct tables *tables)
{
    int64_t layout[] = {entry->row.first_method, entry->row.method_count, entry->row.bytes};
    bytes_append(&entry->compared, layout, sizeof layout);
    size_t size = entry->compared.count;
    size_t at = tables_share(tables, &tables->shared_commands, entry->compared.at, size) + size;
    if (entry->commands.count > tables->data.count - at) /* the key is new, so nothing follows it yet */
        at = bytes_append(&tables->data, entry->commands.at, entry->commands.count);
    return (int64_t)at;
}

static void emit_methods(struct entry *entry, struct tables *tables, int32_t row)
{
    FOR_EACH(const struct step, step, &entry->steps)
        if (step->kind == STEP_WRITE)
            entry_set_inline_category(entry, tables, step->write.first_method, step->write.end_method,
                                      step->write.category);
    entry->row.first_method = tables_add_layout(tables, entry->methods.at, entry->methods.count);
    entry->row.method_count = (int32_t)entry->methods.count;
    bool shares = tables->want & WANT_COMPARED;
    if (shares)
        entry->row.data_at = share_commands(entry, tables);
    FOR_EACH(const struct shown_qmd, shown, &entry->shown) {
        if (shares && shown->runs_kernel)
            continue;
        int64_t at = shares ? share_qmd(tables, shown->data, shown->version)
                            : (int64_t)bytes_append(&tables->data, shown->data, qmd_layouts[shown->version].size);
        vector_add(&tables->qmds,
                   (struct qmds_row){at, row, (int32_t)shown->method, shown->version, shown->runs_kernel});
    }
}

/* Whether a comparison learns all that it needs of this operation from the methods. */
static bool is_in_methods(const struct operation *operation, const struct entry *entry)
{
    const struct operations_row *row = &operation->row;
    /* It must stay clear whether the next operation follows the macro directly. */
    bool follows_macro = operation != entry->operations.at && operation[-1].row.op == OP_MACRO;
    bool is_kernels_timestamp = row->releaser == RELEASER_QMD && row->has_timestamp;
    return !follows_macro && (row->op == OP_INVALIDATE || (row->op == OP_RELEASE && !is_kernels_timestamp));
}

static void emit_operations(struct entry *entry, struct tables *tables, int32_t row)
{
    bool shares = tables->want & WANT_COMPARED;
    int64_t details_at = (int64_t)bytes_append(&tables->data, entry->details.at, shares ? 0 : entry->details.count);
    entry->row.first_operation = (int32_t)tables->operations.count;
    FOR_EACH(const struct operation, operation, &entry->operations) {
        if (operation->is_void || (shares && is_in_methods(operation, entry)))
            continue;
        struct operations_row *added = vector_add(&tables->operations, operation->row);
        added->entry = row;
        added->content_at += added->content_at == NONE ? 0 : details_at;
        if (added->qmd_at != NONE)
            added->qmd_at = shares ? share_qmd(tables, entry->details.at + added->qmd_at, added->qmd_version)
                                   : added->qmd_at + details_at;
        added->arguments_at += added->arguments_at == NONE ? 0 : details_at;
        entry->row.operation_count++;
    }
}

static void emit_writes(const struct entry *entry, struct tables *tables, int32_t row)
{
    FOR_EACH(const struct step, step, &entry->steps) {
        int32_t position = (int32_t)step->position;
        if (step->kind == STEP_WRITE)
            vector_add(&tables->writes, (struct writes_row){step->address, (int64_t)step->size, row, position,
                                                            (uint8_t)step->write.category});
        else if (step->kind == STEP_SIGNAL)
            vector_add(&tables->signals,
                       (struct signals_row){step->address, row, position,
                                            step->action == ACTION_ARM || step->action == ACTION_ARM_ONLY});
    }
}

void entry_emit(struct entry *entry, struct tables *tables, int32_t call)
{
    int32_t row = (int32_t)tables->entries.count;
    entry->row.call = call;
    entry->row.first_candidate = (int32_t)tables->candidates.count;
    entry->row.candidate_count = (int32_t)entry->candidates.count;
    FOR_EACH(struct call *, candidate, &entry->candidates)
        call_emit(*candidate, tables, true);
    if (tables->want & WANT_DATA)
        entry->row.data_at = (int64_t)bytes_append(&tables->data, entry->commands.at, entry->commands.count);
    if (tables->want & WANT_METHODS)
        emit_methods(entry, tables, row);
    if (tables->want & WANT_WRITES)
        emit_writes(entry, tables, row);
    emit_operations(entry, tables, row);
    FOR_EACH(const struct dependencies_row, dependency, &entry->dependencies)
        vector_add(&tables->dependencies, *dependency)->entry = row;
    FOR_EACH(const struct edges_row, edge, &entry->edges)
        vector_add(&tables->edges, *edge)->entry = row;
    vector_add(&tables->entries, entry->row);
}
