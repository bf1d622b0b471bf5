#include "model/labels.h"

#include "model/engines.h"
#include "model/scheduler.h"

/* The calls that sent an entry, or may have. */
struct senders {
    struct call *const *at;
    size_t count;
};

static struct senders senders_of(const struct entry *entry)
{
    return entry->call ? (struct senders){&entry->call, 1}
                       : (struct senders){entry->candidates.at, entry->candidates.count};
}

static size_t count_of_kind(struct senders senders, enum api_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < senders.count; i++)
        count += call_is(senders.at[i], kind);
    return count;
}

/* The QMDs that the entry points at are those of an older graph, which had the memory before it. */
static void drop_stale_launches(struct tables *tables, struct entry *entry)
{
    bool is_first = true;
    FOR_EACH(struct operation, operation, &entry->operations) {
        struct operations_row *row = &operation->row;
        operation->is_void = row->op == OP_LAUNCH || (row->op == OP_RELEASE && row->releaser == RELEASER_QMD);
        if (row->op != OP_LAUNCH || !is_first)
            continue;
        *operation = (struct operation){.row = unresolved_qmd(tables, (uint32_t)row->position, row->address,
                                                              "belongs to a graph whose upload was not kept")};
        is_first = false;
    }
}

static struct executable *enter_graph(struct labeller *labeller, struct entry *entry)
{
    struct graphs *graphs = &labeller->graphs;
    uint64_t handle = call_argument(entry->call, ARGUMENT_EXECUTABLE);
    if (labeller->front_end->described.count)
        map_put(&graphs->uploaded, handle);
    else if (labeller->has_gaps && !map_find(&graphs->uploaded, handle))
        drop_stale_launches(labeller->front_end->tables, entry);
    struct executable *executable = handle && labeller->front_end->described.count
                                        ? graphs_executable(graphs, handle)
                                        : map_pointer(&graphs->executables, handle);
    if (executable)
        executable_begin(executable, entry->call, labeller->front_end->signals - entry->signal_count);
    return executable;
}

static struct identity identify(struct kernel_names *names, const struct operations_row *launch,
                                const struct entry *entry, struct executable *executable)
{
    struct identity known = names_at(names, launch->source), found = known;
    struct senders senders = senders_of(entry);
    if (known.is_known && entry->call && known.kernel == entry->call->row.kernel && !executable)
        return known;
    if (call_is(entry->call, API_LAUNCH))
        found = names_launched_by(names, launch, senders.at, senders.count);
    else if (call_moves_data(entry->call) && !known.is_known)
        found = names_tie(names, launch->source, NO_TEXT, true);
    else if (executable)
        found = executable_name(executable, launch, known, names);
    else if (!known.is_known && count_of_kind(senders, API_LAUNCH) == senders.count)
        found = names_launched_by(names, launch, senders.at, senders.count);
    if (found.is_known || known.is_known)
        return found.is_known ? found : known;
    return (struct identity){.is_internal = names_is_in_drivers_code(names, launch->source)};
}

static const struct mappings_row *mapping_at(struct front_end *front_end, uint64_t address)
{
    static const struct mappings_row nothing;
    int32_t row = address_map_locate(&front_end->addresses, address);
    return row == NONE ? &nothing : &front_end->tables->mappings.at[row];
}

static bool is_programs(struct front_end *front_end, const struct operations_row *transfer, struct senders senders)
{
    if (count_of_kind(senders, API_COPY) || count_of_kind(senders, API_MEMSET))
        return true;
    bool is_in_graph = count_of_kind(senders, API_GRAPH_LAUNCH);
    if (senders.count && !is_in_graph)
        return false;
    /* A graph's own nodes use the copy engine or a macro, and the driver writes its tables inline. */
    bool is_node = is_in_graph && (transfer->op == OP_FILL || transfer->engine == ENGINE_COPY);
    return is_node || mapping_at(front_end, transfer->address)->is_allocation;
}

static uint8_t memory_of_letter(char letter)
{
    return letter == 'H' ? MEMORY_KIND_HOST : letter == 'D' || letter == 'A' ? MEMORY_KIND_VIDEO : MEMORY_KIND_UNKNOWN;
}

/* Where the mappings do not tell, a name like cuMemcpyHtoD does. */
static void find_direction(struct front_end *front_end, struct operations_row *copy, const struct call *call)
{
    if (!copy->src_memory && copy->has_source)
        copy->src_memory = mapping_at(front_end, copy->source)->memory;
    copy->dst_memory = mapping_at(front_end, copy->address)->memory;
    const char *ends =
        call && starts_with(call->signature->name, "cuMemcpy") ? call->signature->name + strlen("cuMemcpy") : "";
    if (!*ends || !starts_with(ends + 1, "to"))
        return;
    copy->src_memory = copy->src_memory ? copy->src_memory : memory_of_letter(ends[0]);
    copy->dst_memory = copy->dst_memory ? copy->dst_memory : memory_of_letter(ends[3]);
}

static void label_transfer(struct labeller *labeller, struct operations_row *transfer, const struct entry *entry)
{
    bool is_own = !labeller->has_seen_calls || is_programs(labeller->front_end, transfer, senders_of(entry));
    if (transfer->op == OP_FILL) {
        transfer->is_internal = !is_own;
    } else if (transfer->op == OP_COPY && is_own) {
        find_direction(labeller->front_end, transfer, entry->call);
    } else {
        operation_make_internal(transfer, has_shape_of_code(transfer) ? OP_UPLOAD : OP_WRITE);
        if (transfer->op == OP_UPLOAD)
            names_follow_upload(&labeller->names, transfer, entry->call);
    }
}

/* Lists the kernels that nothing was seen to start, and returns whether there were any. */
static bool add_conditionals(struct labeller *labeller, const struct executable *executable, struct entry *entry)
{
    size_t before = entry->operations.count;
    uint32_t end = (uint32_t)entry->commands.count;
    FOR_EACH(const uint64_t, address, &executable->kernels) {
        const struct annotation *state = map_pointer(&labeller->front_end->annotations, *address);
        if (state && state->started_by > executable->signals)
            continue;
        struct placed_qmd placed = {*address, .architecture = executable->architecture};
        if (!qmd_read_at(&labeller->front_end->memory, *address, &placed.qmd) || !placed.qmd.runs_kernel)
            continue;
        uint64_t code = kernel_address(labeller->front_end, &placed);
        struct identity identity = names_at(&labeller->names, code);
        struct operations_row *row = entry_add_operation(entry, OP_CONDITIONAL, end);
        memcpy(row->grid, placed.qmd.grid, sizeof row->grid);
        memcpy(row->block, placed.qmd.block, sizeof row->block);
        row->address = *address;
        row->source = code;
        row->has_address = true;
        row->kernel = identity.kernel;
        row->is_internal = identity.is_known ? identity.is_internal : names_is_in_drivers_code(&labeller->names, code);
    }
    return entry->operations.count > before;
}

/* A conditional without a kernel says that the GPU may run more than the commands hold. */
static void end_graph_launch(struct labeller *labeller, const struct executable *executable, struct entry *entry)
{
    bool has_listed = (executable->may_have_conditions || executable->may_use_table) &&
                      add_conditionals(labeller, executable, entry);
    if (labeller->graphs.has_device_graphs || (executable->may_have_conditions && !has_listed))
        entry_add_operation(entry, OP_CONDITIONAL, (uint32_t)entry->commands.count);
}

void label_entry(struct labeller *labeller, struct entry *entry, bool ends_call)
{
    const struct call *call = entry->call;
    struct executable *executable =
        call && call->signature->role == ROLE_GRAPH && !call->row.kernel ? enter_graph(labeller, entry) : NULL;
    FOR_EACH(struct operation, operation, &entry->operations) {
        struct operations_row *row = &operation->row;
        if (row->op == OP_LAUNCH && !operation->is_void) {
            struct identity identity = identify(&labeller->names, row, entry, executable);
            row->kernel = identity.kernel;
            row->is_internal = identity.is_internal;
        } else if (row->op == OP_COPY || row->op == OP_UPLOAD || row->op == OP_FILL) {
            label_transfer(labeller, row, entry);
        } else if (row->op == OP_INVALIDATE && call &&
                   starts_with(text_string(labeller->front_end->tables, row->text), INSTRUCTION_CACHE)) {
            names_follow_invalidation(&labeller->names, call);
        }
    }
    if (!executable)
        return;
    executable_keep_kernels(executable, &labeller->front_end->described);
    if (ends_call && call_is(call, API_GRAPH_LAUNCH))
        end_graph_launch(labeller, executable, entry);
}
