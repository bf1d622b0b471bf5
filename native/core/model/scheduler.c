#include "model/scheduler.h"

#include <inttypes.h>
#include <stdio.h>

#include "model/audit.h"
#include "model/channel.h"
#include "model/findings.h"
#include "model/node_table.h"

/* A few bytes of commands can start a long chain again and again, so one entry's work has limits. */
enum { MOST_COMPLETIONS = 1 << 18, MOST_DETAIL_BYTES = 256 << 20 };

static const char is_a_queue[] = "is a queue, whose work the GPU reads from memory";

struct operations_row unresolved_qmd(struct tables *tables, uint32_t position, uint64_t address, const char *predicate)
{
    char message[160];
    snprintf(message, sizeof message, "the QMD at 0x%" PRIx64 " %s", address, predicate);
    struct operations_row row = blank_operation(OP_UNRESOLVED, position);
    row.text = text_of(tables, message);
    row.address = address;
    row.has_address = true;
    return row;
}

static void fail(struct front_end *front_end, uint64_t address, enum verdict verdict, const char *predicate)
{
    struct operations_row row = unresolved_qmd(front_end->tables, front_end->position, address, predicate);
    vector_add(&front_end->entry->operations, (struct operation){.row = row});
    /* Redaction blanks what it cannot prove to be a QMD, and a trimmed recording may hold a stale one. */
    if (front_end->is_redacted || front_end->semaphores.has_gaps)
        verdict = VERDICT_UNSEEN;
    REPORT(front_end->tables, verdict, RULE_QMD, front_end->entry->origin, front_end->position, &address, "%s",
           text_string(front_end->tables, row.text));
    if (address && front_end->tables->want & WANT_FINDINGS)
        audit_reach(front_end, "a QMD", address, 1, front_end->position);
}

static bool read_qmd(struct front_end *front_end, struct placed_qmd *placed, int32_t compute_class)
{
    uint8_t data[LARGE_QMD_BYTES];
    size_t known = memory_read(&front_end->memory, placed->address, data, sizeof data);
    if (qmd_read(&placed->qmd, data, known, compute_class))
        return true;
    /* Where commands are missing or blanked, the bytes may be stale, so no version is assumed. */
    if (placed->architecture && !front_end->is_redacted && !front_end->semaphores.has_gaps &&
        qmd_read_without_version(&placed->qmd, data, known, placed->architecture->usual_qmd)) {
        REPORT(front_end->tables, VERDICT_WRONG, RULE_QMD, front_end->entry->origin, front_end->position,
               &placed->address, "the QMD at 0x%" PRIx64 " holds no version, and was read as %s", placed->address,
               placed->qmd.layout->name);
        return true;
    }
    memset(data + known, 0, sizeof data - known);
    if (!placed->address)
        fail(front_end, 0, VERDICT_WRONG, "is a null pointer");
    else if (known < SMALL_QMD_BYTES || qmd_read(&placed->qmd, data, sizeof data, compute_class))
        fail(front_end, placed->address, VERDICT_UNSEEN,
             known ? "was not written by the recorded commands in full" : "was not written by the recorded commands");
    else
        fail(front_end, placed->address, VERDICT_WRONG, "holds no version of QMD that the compute class takes");
    return false;
}

/* Returns whether the QMD is now to run. */
static bool apply(struct front_end *front_end, const struct placed_qmd *placed, enum qmd_action action)
{
    struct annotation *state = front_end_annotate(front_end, placed->address);
    int64_t counter = placed->qmd.counter;
    bool is_held_back = false;
    switch (action) {
    case ACTION_ARM:
    case ACTION_ARM_ONLY:
        is_held_back = action == ACTION_ARM_ONLY || placed->qmd.needs_scheduling;
        break;
    case ACTION_SCHEDULE:
        counter = state->is_armed ? state->counter : counter;
        break;
    case ACTION_DECREMENT:
    case ACTION_INCREMENT:
        counter = state->counter + (action == ACTION_INCREMENT ? 1 : -1);
        if (state->is_armed && counter >= 0)
            break;
        fail(front_end, placed->address, VERDICT_UNSEEN,
             "has its dependence counter changed, but no command left it waiting");
        return false;
    case ACTION_INCREMENT_PUT:
        fail(front_end, placed->address, VERDICT_UNSEEN, is_a_queue);
        return false;
    default:
        return false;
    }
    state->counter = counter;
    state->is_armed = counter || is_held_back;
    return !state->is_armed;
}

/* The run of a QMD whose completion acts on another. It is all 0 for a method. */
struct cause {
    uint64_t address;
    int64_t run;
};

static int64_t next_run(struct front_end *front_end, struct annotation *state)
{
    return state->next_run ? state->next_run : (state->next_run = ++front_end->qmd_runs);
}

/* Adds the QMD to those that are ready, if the action lets it run. */
static void act(struct front_end *front_end, const struct step *signal, struct qmd_dependent target, struct cause after,
                struct moment when)
{
    vector_reserve(&front_end->ready, 1);
    struct placed_qmd *placed = &front_end->ready.at[front_end->ready.count];
    placed->address = target.address;
    placed->after = after.address;
    placed->architecture = signal->architecture;
    placed->most_shared_bytes = signal->most_shared_bytes;
    if (target.action == ACTION_NOTHING || !read_qmd(front_end, placed, signal->compute_class))
        return;
    bool runs = apply(front_end, placed, target.action);
    struct annotation *state = front_end_annotate(front_end, target.address);
    /* A channel arms a QMD before it sends anything that starts it. */
    bool arms = target.action == ACTION_ARM || target.action == ACTION_ARM_ONLY;
    placed->ready = arms ? when : moment_after(state->ready, when);
    state->ready = runs || arms ? (struct moment){0} : placed->ready;
    placed->run = next_run(front_end, state);
    front_end_add_edge(front_end, after.run, placed->run);
    if (!runs)
        return;
    state->next_run = 0;
    if (state->started_by == front_end->signals)
        fail(front_end, target.address, VERDICT_WRONG, "is started again by the chain that it is in");
    else
        front_end->ready.count++;
    state->started_by = front_end->signals;
}

uint64_t kernel_address(const struct front_end *front_end, const struct placed_qmd *placed)
{
    uint32_t offset = placed->architecture && placed->qmd.has_bank ? placed->architecture->own_address_offset : 0;
    const struct range *bank = offset ? range_at(&front_end->memory.extents, placed->qmd.bank) : NULL;
    uint64_t own = extent_size(bank) > offset
                       ? load_number((const uint8_t *)bank->pointer + offset, extent_size(bank) - offset)
                       : 0;
    return own >> 32 && own % CODE_ALIGNMENT == 0 ? own : placed->qmd.program;
}

static void add_arguments(struct front_end *front_end, struct operations_row *launch, uint64_t start)
{
    const struct annotation *annotation = map_pointer(&front_end->annotations, start);
    bool has_size = annotation && annotation->starts_arguments;
    uint64_t size = has_size ? annotation->argument_bytes : extent_size(range_at(&front_end->memory.extents, start));
    byte_vector *details = &front_end->entry->details;
    if (!has_size && !size)
        return;
    launch->bytes = (int64_t)size;
    if (front_end->tables->want & (WANT_DATA | WANT_ARGUMENTS) && !front_end->is_redacted &&
        details->count + size <= MOST_DETAIL_BYTES && memory_append(&front_end->memory, start, size, details) == size)
        launch->arguments_at = (int64_t)(details->count - size);
}

static void add_bank(struct front_end *front_end, struct operations_row *launch, uint64_t bank, uint64_t head_bytes)
{
    byte_vector *details = &front_end->entry->details;
    uint64_t size = head_bytes + (launch->bytes == NONE ? 0 : (uint64_t)launch->bytes);
    if (!front_end->is_redacted && details->count + size <= MOST_DETAIL_BYTES &&
        memory_append(&front_end->memory, bank, size, details) == size)
        launch->content_at = (int64_t)(details->count - size);
}

static void add_launch(struct front_end *front_end, const struct placed_qmd *placed)
{
    const struct qmd *qmd = &placed->qmd;
    struct operations_row *launch = entry_add_operation(front_end->entry, OP_LAUNCH, front_end->position);
    memcpy(launch->grid, qmd->grid, sizeof launch->grid);
    memcpy(launch->block, qmd->block, sizeof launch->block);
    memcpy(launch->cluster, qmd->cluster, sizeof launch->cluster);
    launch->shared_bytes = (int32_t)qmd->shared_bytes;
    launch->registers = (int32_t)qmd->registers;
    launch->address = placed->address;
    launch->source = kernel_address(front_end, placed);
    launch->program = qmd->program;
    launch->after = placed->after;
    launch->qmd_run = placed->run;
    launch->qmd_version = qmd_version(qmd);
    launch->has_address = launch->has_source = true;
    if (front_end->tables->want & (WANT_DATA | WANT_COMPARED))
        launch->qmd_at = (int64_t)bytes_append(&front_end->entry->details, qmd->data, qmd->layout->size);
    if (!qmd->has_bank || !placed->architecture)
        return;
    add_arguments(front_end, launch, qmd->bank + placed->architecture->arguments_offset);
    if (front_end->tables->want & WANT_REPLAY)
        add_bank(front_end, launch, qmd->bank, placed->architecture->arguments_offset);
}

/* Returns when its dependents could start. */
static struct moment complete(struct front_end *front_end, const struct placed_qmd *placed)
{
    const struct qmd *qmd = &placed->qmd;
    if (front_end->tables->want & WANT_FINDINGS)
        audit_qmd(front_end, placed);
    if (qmd->runs_kernel)
        add_launch(front_end, placed);
    struct operations_row *launch = qmd->runs_kernel ? &vector_last(&front_end->entry->operations)->row : NULL;
    struct moment done = times_run_qmd(&front_end->times, launch, placed->ready);
    if (qmd->is_queue)
        fail(front_end, placed->address, VERDICT_UNSEEN, is_a_queue);
    if (qmd->has_more_sub_tasks)
        fail(front_end, placed->address, VERDICT_UNSEEN, "has more than one sub-task, and only the first was read");
    if (qmd->has_unnamed_dependent)
        fail(front_end, placed->address, VERDICT_UNSEEN,
             "enables its second dependent, for which NVIDIA's headers name no pointer in this version");
    for (const struct qmd_release *each = qmd->releases; each < qmd->releases + qmd->release_count; each++) {
        struct operations_row *release = front_end_release(front_end, each->address, each->value, each->size,
                                                           reduction_text(front_end->tables, each->reduction));
        release->releaser = RELEASER_QMD;
        release->qmd_run = placed->run;
        release->has_timestamp = each->has_timestamp;
    }
    if (qmd->rearms) {
        struct annotation *state = front_end_annotate(front_end, placed->address);
        state->is_armed = true;
        state->counter = qmd->counter;
    }
    return done;
}

/* Does what the driver's kernel does with its node table, if this is that kernel. `launch` is its operation. */
static void follow_table(struct front_end *front_end, const struct step *signal, size_t ready_index, size_t launch,
                         struct moment done)
{
    const struct placed_qmd *placed = &front_end->ready.at[ready_index];
    struct cause after = {placed->address, placed->run};
    int64_t call = front_end->entry->origin.call;
    struct table_arguments arguments;
    struct table_target target;
    if (!placed->architecture ||
        !table_read_arguments(&front_end->memory, &placed->qmd, placed->architecture->arguments_offset, &arguments))
        return;
    for (uint32_t edge = 0; edge < arguments.edge_count && front_end->completions++ < MOST_COMPLETIONS; edge++) {
        if (!table_read_target(&front_end->memory, &arguments, edge, &target))
            continue;
        if (launch < front_end->entry->operations.count)
            front_end->entry->operations.at[launch].row.follows_node_table = true;
        /* A first launch may upload the QMD later, and a recording may hold only a part of an earlier launch. */
        struct annotation *state = front_end_annotate(front_end, target.qmd);
        struct followed_edges *edges = &state->edges;
        if (edges->call != call || edges->count >= target.waits)
            *edges = (struct followed_edges){.call = call};
        edges->latest = moment_after(edges->latest, done);
        if (++edges->count == target.waits)
            act(front_end, signal, (struct qmd_dependent){target.qmd, ACTION_SCHEDULE}, after, edges->latest);
        else
            front_end_add_edge(front_end, after.run, next_run(front_end, state));
    }
}

void scheduler_signal(struct front_end *front_end, const struct step *signal)
{
    qmd_vector *ready = &front_end->ready;
    ready->count = 0;
    front_end->signals++;
    act(front_end, signal, (struct qmd_dependent){signal->address, signal->action}, (struct cause){0},
        times_of_signal(&front_end->times, signal->position));
    /* The vector grows, and so moves, while it is read. */
    for (size_t i = 0; i < ready->count; i++) {
        if (front_end->completions++ >= MOST_COMPLETIONS) {
            fail(front_end, ready->at[i].address, VERDICT_UNSEEN,
                 "is not followed: its entry has started too many QMDs already");
            return;
        }
        size_t launch = front_end->entry->operations.count;
        struct moment done = complete(front_end, &ready->at[i]);
        for (size_t k = 0; k < ready->at[i].qmd.dependent_count; k++)
            act(front_end, signal, ready->at[i].qmd.dependents[k], (struct cause){ready->at[i].address, ready->at[i].run},
                times_of_dependent(&ready->at[i].qmd, ready->at[i].qmd.dependents[k].action, done));
        follow_table(front_end, signal, i, launch, done);
    }
}
