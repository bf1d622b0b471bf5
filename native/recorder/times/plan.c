#include "times/plan.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/methods.h"

struct reader {
    struct plan *plan;
    struct channel_state *state;
    struct nodes *nodes;
    uint32_t packet;          /* where the current one starts */
    struct registers before;  /* as they were there, if the packet is one that edits may come before */
    uint32_t pointer;         /* the QMD that the next signal is for */
    uint32_t pointer_packet;  /* where that was named, or NOWHERE if another packet has come since */
    struct edit *inline_edit; /* the stamp before the last inline write, until another edit follows it */
    enum engine engine;       /* of the latest work */
    bool has_work, has_signals;
    bool owes_stamp;    /* work has begun since the last stamp */
    bool owes_if_alone; /* the same for an inline write */
    bool is_launching;  /* the last stamp is for signals, and serves those that follow */
    bool ends_submission, is_unusual;
};

enum { NOWHERE = -1 };

static struct edit *add_edit(struct reader *reader, enum edit_kind kind, uint32_t position)
{
    struct plan *plan = reader->plan;
    if (plan->edit_count == MOST_EDITS) {
        reader->is_unusual = true;
        plan->edit_count = 0;
    }
    struct edit *edit = &plan->edits[plan->edit_count++];
    *edit = (struct edit){.position = position, .kind = (uint8_t)kind};
    return edit;
}

static struct edit *add_stamp(struct reader *reader, enum engine engine, enum stamp_kind kind, uint32_t position)
{
    struct edit *edit = add_edit(reader, EDIT_STAMP, position);
    edit->engine = (uint8_t)engine;
    edit->stamp_kind = (uint8_t)kind;
    memcpy(edit->restored, reader->before.semaphore[engine], sizeof reader->before.semaphore[engine]);
    return edit;
}

/* Ends the latest work with a stamp, before a packet that may wait or is for the other engine. */
static void close_work(struct reader *reader, uint32_t position)
{
    if (reader->owes_stamp || reader->owes_if_alone)
        add_stamp(reader, reader->engine, STAMP_PASSED, position)->needs_no_signals = !reader->owes_stamp;
    reader->owes_stamp = reader->owes_if_alone = reader->is_launching = false;
}

static void begin_work(struct reader *reader, enum engine engine, uint32_t position)
{
    if (engine != reader->engine)
        close_work(reader, position);
    reader->engine = engine;
    reader->has_work = true;
}

static void begin_copy(struct reader *reader)
{
    begin_work(reader, ENGINE_COPY, reader->packet);
    add_stamp(reader, ENGINE_COPY, STAMP_TRANSFER, reader->packet);
    reader->owes_stamp = true;
}

static void begin_inline_write(struct reader *reader)
{
    begin_work(reader, ENGINE_COMPUTE, reader->packet);
    reader->inline_edit = add_stamp(reader, ENGINE_COMPUTE, STAMP_TRANSFER, reader->packet);
    reader->inline_edit->needs_no_signals = true;
    reader->owes_if_alone = true;
}

/* libcuda fills memory with a macro that feeds an inline write. */
static void call_macro(struct reader *reader)
{
    if (!reader->inline_edit)
        return;
    reader->inline_edit->needs_no_signals = false;
    reader->inline_edit = NULL;
    reader->owes_stamp = true;
    reader->is_launching = false;
}

static bool can_be_stamped(const uint32_t *qmd)
{
    const uint32_t *release = &qmd[QMD_RELEASE_2_ADDRESS_WORD], *grid = &qmd[QMD_GRID_WORD];
    uint32_t type = qmd[QMD_FLAGS_WORD] >> QMD_TYPE_SHIFT & QMD_TYPE_MASK;
    return type >= QMD_GRID_CTA && type <= QMD_LAST_GRID_TYPE && grid[0] &&
           !((qmd[QMD_RELEASE_WORD] & QMD_RELEASE_2_MASK) | release[0] | release[1] | release[2] | release[3]);
}

static void upload_qmd(struct reader *reader, struct qmd_node *node, const uint32_t *qmd)
{
    bool is_known = (qmd[QMD_VERSION_WORD] & QMD_VERSION_MASK) == QMD_V04_00;
    uint32_t links = is_known ? qmd[QMD_RELEASE_WORD] : 0;
    bool was_resident = node->is_resident;
    node->is_resident = links & QMD_SELF_COPY_ON_COMPLETION && qmd[QMD_FLAGS_WORD] & QMD_REQUIRE_SCHEDULING_PCAS;
    /* One that arms itself again could write its slot at any later time, so only a slot of its own will do. */
    node->can_be_stamped =
        is_known && can_be_stamped(qmd) && (node->is_resident || !(links & QMD_SELF_COPY_ON_COMPLETION));
    node->dependents[0] = links & QMD_DEPENDENT_0_ENABLE ? qmd[QMD_DEPENDENT_POINTER_WORD] : 0;
    node->dependents[1] = links & QMD_DEPENDENT_1_ENABLE ? qmd[QMD_DEPENDENT_POINTER_WORD + 1] : 0;
    node->table_next = nodes_take_link(reader->nodes, reader->nodes->pointers[node - reader->nodes->at]);
    node->upload = reader->plan->segment;
    node->span_epoch = 0;
    node->edit =
        (uint32_t)(add_edit(reader, EDIT_NOTHING, (uint32_t)(qmd - reader->plan->words)) - reader->plan->edits);
    if (was_resident || node->is_resident) {
        reader->nodes->epoch++;
        reader->plan->uploads_graph = true;
    }
}

static void load_inline_data(struct reader *reader, const uint32_t *data, uint32_t count)
{
    const uint32_t *write = reader->state->registers.inline_write;
    uint64_t address = (uint64_t)write[2] << 32 | write[3], pointer = address >> QMD_ADDRESS_SHIFT;
    uint64_t offset = address - (pointer << QMD_ADDRESS_SHIFT), release = QMD_RELEASE_2_ADDRESS_WORD * sizeof *data;
    bool is_qmd = !offset && count == QMD_WORDS && write[0] == QMD_WORDS * sizeof *data && write[1] == 1;
    bool covers_release = offset < release + sizeof(struct timestamp_slot) && offset + write[0] > release;
    bool adds = is_qmd && (data[QMD_VERSION_WORD] & QMD_VERSION_MASK) == QMD_V04_00;
    struct qmd_node *node =
        covers_release && !(pointer >> 32) ? nodes_find(reader->nodes, (uint32_t)pointer, adds) : NULL;
    reader->inline_edit = NULL;
    nodes_read_table(reader->nodes, data, count);
    if (node && is_qmd)
        upload_qmd(reader, node, data);
    else if (node)
        node->can_be_stamped = false;
}

static bool leads_to_graph(struct reader *reader, const struct qmd_node *node)
{
    for (size_t i = 0; i < COUNT(node->dependents); i++) {
        const struct qmd_node *next =
            node->dependents[i] ? nodes_find(reader->nodes, node->dependents[i], false) : NULL;
        if (next && next->is_resident)
            return true;
    }
    return node->is_resident;
}

static void signal_qmd(struct reader *reader, uint32_t action)
{
    struct plan *plan = reader->plan;
    struct qmd_node *node = nodes_find(reader->nodes, reader->pointer, false);
    reader->has_signals = true;
    reader->is_unusual |= reader->pointer_packet == (uint32_t)NOWHERE;
    if (!node || reader->is_unusual)
        return;
    begin_work(reader, ENGINE_COMPUTE, reader->pointer_packet);
    bool arms = action == PCAS_PREFETCH_SCHEDULE || action == PCAS_INVALIDATE_COPY_SCHEDULE;
    bool is_here = node->upload == plan->segment, is_stamped = arms && node->can_be_stamped;
    uint32_t index = (uint32_t)(node - reader->nodes->at);
    if (is_here && is_stamped && plan->edits[node->edit].kind == EDIT_NOTHING) {
        plan->edits[node->edit].kind = node->is_resident ? EDIT_RESIDENT_QMD : EDIT_QMD;
        plan->edits[node->edit].node = index;
    }
    if (arms && node->is_resident)
        return;
    if (is_stamped && !is_here) {
        struct edit *edit = add_edit(reader, EDIT_QMD_IN_MEMORY, reader->pointer_packet);
        edit->node = index;
        memcpy(edit->restored, reader->before.inline_write, sizeof reader->before.inline_write);
    }
    bool starts_graph = leads_to_graph(reader, node), is_first = starts_graph && !plan->signal_count;
    if (starts_graph) {
        reader->is_unusual |= plan->signal_count == MOST_SIGNALS;
        plan->signalled[plan->signal_count++ % MOST_SIGNALS] = node;
    }
    /* A graph's first nodes run while its later signals are still being sent. */
    if (is_first || ((starts_graph || (is_stamped && !is_here)) && !reader->is_launching)) {
        add_stamp(reader, ENGINE_COMPUTE, STAMP_SIGNAL, reader->pointer_packet)->starts_graph = is_first;
        reader->is_launching = true;
    }
    reader->owes_stamp |= is_stamped && !reader->is_launching;
}

static void keep(uint32_t *registers, size_t count, uint32_t first_offset, uint32_t offset, uint32_t value)
{
    if ((offset - first_offset) / sizeof value < count)
        registers[(offset - first_offset) / sizeof value] = value;
}

static void compute_method(struct reader *reader, uint32_t offset, const uint32_t *data, uint32_t count)
{
    struct registers *registers = &reader->state->registers;
    uint32_t value = data[count - 1];
    keep(registers->inline_write, COUNT(registers->inline_write), COMPUTE_LINE_LENGTH_IN, offset, value);
    keep(registers->semaphore[ENGINE_COMPUTE], COUNT(*registers->semaphore), COMPUTE_REPORT_SEMAPHORE_A, offset, value);
    reader->ends_submission = offset == COMPUTE_REPORT_SEMAPHORE_D;
    if (offset == COMPUTE_SEND_PCAS_A) {
        reader->pointer = value;
        reader->pointer_packet = reader->packet;
        return;
    }
    if (offset == COMPUTE_LAUNCH_DMA)
        begin_inline_write(reader);
    else if (offset == COMPUTE_LOAD_INLINE_DATA)
        load_inline_data(reader, data, count);
    else if (offset == COMPUTE_SEND_SIGNALING_PCAS2_B)
        signal_qmd(reader, value & PCAS_ACTION_MASK);
    else if (offset >= COMPUTE_FIRST_MACRO_CALL)
        call_macro(reader);
    reader->pointer_packet = (uint32_t)NOWHERE;
}

static void copy_method(struct reader *reader, uint32_t offset, uint32_t value)
{
    struct registers *registers = &reader->state->registers;
    keep(registers->semaphore[ENGINE_COPY], COUNT(*registers->semaphore), COPY_SEMAPHORE_A, offset, value);
    reader->ends_submission = offset == COPY_LAUNCH_DMA && value & COPY_SEMAPHORE_MASK;
    if (offset == COPY_LAUNCH_DMA && value & COPY_TRANSFER_MASK)
        begin_copy(reader);
}

static void host_method(struct reader *reader, uint32_t subchannel, uint32_t offset, uint32_t value)
{
    static const uint32_t classes[ENGINES] = {HOPPER_COMPUTE_A, HOPPER_DMA_COPY_A};
    close_work(reader, reader->packet);
    reader->ends_submission = offset == HOST_SEM_EXECUTE;
    reader->is_unusual |= offset == HOST_SET_OBJECT;
    for (size_t engine = 0; offset == HOST_SET_OBJECT && engine < ENGINES; engine++)
        if ((uint16_t)value == classes[engine])
            reader->state->subchannels[engine] = (uint8_t)(subchannel + 1);
        else if (reader->state->subchannels[engine] == subchannel + 1)
            reader->state->subchannels[engine] = 0;
}

static void take_method(struct reader *reader, uint32_t subchannel, uint32_t offset, const uint32_t *data,
                        uint32_t count)
{
    const uint8_t *subchannels = reader->state->subchannels;
    if (offset >= FIRST_ENGINE_METHOD && subchannel + 1 == subchannels[ENGINE_COMPUTE]) {
        compute_method(reader, offset, data, count);
        return;
    }
    reader->pointer_packet = (uint32_t)NOWHERE;
    if (offset < FIRST_ENGINE_METHOD)
        host_method(reader, subchannel, offset, data[count - 1]);
    else if (subchannel + 1 == subchannels[ENGINE_COPY])
        copy_method(reader, offset, data[count - 1]);
    else
        reader->is_unusual = true;
}

/* Returns where the next packet starts, which may be past the segment's end. */
static size_t take_packet(struct reader *reader)
{
    const uint32_t *data = &reader->plan->words[reader->packet + 1], header = data[-1];
    uint32_t form = header >> 29, count = header >> 16 & 0x1fff, subchannel = header >> 13 & 7;
    uint32_t offset = (header & 0xfff) << 2;
    size_t end = reader->packet + 1 + (form == FORM_IMMEDIATE ? 0 : count);
    if (end > reader->plan->word_count || !header)
        return end;
    reader->before = reader->state->registers;
    if (form == FORM_IMMEDIATE) {
        take_method(reader, subchannel, offset, &count, 1);
    } else if (form == FORM_INCREMENTING) {
        for (uint32_t i = 0; i < count; i++)
            take_method(reader, subchannel, offset + 4 * i, &data[i], 1);
    } else if (form == FORM_NON_INCREMENTING || form == FORM_INCREMENTING_ONCE) {
        uint32_t first = form == FORM_INCREMENTING_ONCE && count;
        if (first)
            take_method(reader, subchannel, offset, data, 1);
        if (count > first)
            take_method(reader, subchannel, offset + 4 * first, data + first, count - first);
    } else {
        reader->is_unusual = true;
        reader->ends_submission = false;
        return reader->plan->word_count;
    }
    return end;
}

static void count_stamps(struct reader *reader)
{
    struct plan *plan = reader->plan;
    for (struct edit *edit = plan->edits; edit < plan->edits + plan->edit_count; edit++) {
        reader->is_unusual |= edit > plan->edits && edit->position < edit[-1].position;
        if (edit->needs_no_signals && reader->has_signals)
            edit->kind = EDIT_NOTHING;
        plan->may_reuse_slots |= edit->kind == EDIT_QMD_IN_MEMORY;
        plan->stamp_count += edit->kind == EDIT_STAMP || edit->kind == EDIT_QMD || edit->kind == EDIT_QMD_IN_MEMORY;
    }
}

/* A first launch uploads the nodes that it runs, and the table that starts some of them may not have been read yet. */
static struct node_span span_of_launch(struct plan *plan, struct nodes *nodes)
{
    size_t count = smaller(plan->signal_count, MOST_SIGNALS);
    for (const struct edit *edit = plan->edits; edit < plan->edits + plan->edit_count && count < MOST_SIGNALS; edit++)
        if (edit->kind == EDIT_RESIDENT_QMD)
            plan->signalled[count++] = &nodes->at[edit->node];
    return nodes_reach(nodes, plan->signalled, count);
}

void plan_segment(struct plan *plan, struct channel_state *state, struct nodes *nodes, const uint32_t *words,
                  size_t count)
{
    struct reader reader = {plan, state, nodes, .pointer_packet = (uint32_t)NOWHERE,
                            .is_unusual = state->is_in_submission};
    plan->words = words;
    plan->word_count = count;
    plan->segment++;
    plan->uploads_graph = plan->may_reuse_slots = false;
    plan->edit_count = plan->stamp_count = plan->signal_count = 0;
    size_t position = state->owed_words;
    for (; position < count; position = take_packet(&reader))
        reader.packet = (uint32_t)position;
    state->owed_words = (uint32_t)(position - count);
    state->is_in_submission = state->owed_words || !reader.ends_submission;
    /* The last stamp shows that the GPU has read all of the copy. */
    reader.before = state->registers;
    add_stamp(&reader, reader.engine, STAMP_PASSED, (uint32_t)count);
    count_stamps(&reader);
    plan->may_reuse_slots |= reader.is_unusual && reader.has_signals;
    plan->can_apply = reader.has_work && !reader.is_unusual && !state->is_in_submission;
    plan->head = plan->signal_count ? plan->signalled[0] : NULL;
    plan->span = plan->head ? span_of_launch(plan, nodes) : (struct node_span){0};
}
