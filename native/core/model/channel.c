#include "model/channel.h"

#include <ctype.h>
#include <stdio.h>

#include "model/engines.h"
#include "model/inline_writes.h"

enum { MOST_RECENT_BYTES = 16 << 20, SET_OBJECT_CLASS_MASK = 0xFFFF };

void channel_start(struct channel *channel, uint32_t host_class, const uint32_t *engine_classes, size_t count)
{
    *channel = (struct channel){0};
    packets_start(&channel->packets, host_class, engine_classes, count);
    const struct binding *compute = &channel->packets.subchannels[COMPUTE_SUBCHANNEL];
    channel->architecture = compute->is_assumed ? NULL : compute->architecture;
}

void channel_free(struct channel *channel)
{
    free(channel->write_data.at);
    memory_clear(&channel->recent);
}

void channel_resync(struct channel *channel)
{
    packets_resync(&channel->packets);
    memset(channel->registers, 0, sizeof channel->registers);
    memset(channel->is_set, 0, sizeof channel->is_set);
    memory_clear(&channel->recent);
    channel->write.is_open = false;
    channel->spare_bytes = channel->inline_qmd_words = 0;
    channel->write_is_lost = channel->is_after_gap = true;
}

struct step *channel_add_step(struct channel *channel, enum step_kind kind)
{
    return vector_add(&channel->entry->steps, (struct step){kind, channel->packets.packet, .lines = 1,
                                                            .dst_pitch = NONE, .src_pitch = NONE, .is_linear = true});
}

void channel_add_unresolved(struct channel *channel, const char *what)
{
    struct step *step = channel_add_step(channel, STEP_OPERATION);
    step->plain.op = OP_UNRESOLVED;
    step->plain.text = text_of(channel->tables, what);
}

void channel_add_flaw(struct channel *channel, uint32_t position, enum rule rule, enum verdict verdict,
                      size_t message_at)
{
    struct entry *entry = channel->entry;
    vector_add(&entry->flaws, (struct flaw){position, rule, verdict, message_at, entry->messages.count - message_at});
}

void channel_add_pointer(struct channel *channel, uint64_t address, const struct binding *binding)
{
    struct entry *entry = channel->entry;
    vector_add(&entry->pointers,
               (struct qmd_pointer){address, entry->method_count - 1, (uint32_t)entry->steps.count, binding->number});
}

text_id reduction_text(struct tables *tables, struct reduction reduction)
{
    if (!reduction.field)
        return NO_TEXT;
    char text[64];
    enum name value = value_name(reduction.field, reduction.number);
    const char *name = value ? name_texts[value] : "";
    if (starts_with(name, "RED_"))
        name += strlen("RED_");
    else if (name[0] == 'I' && !starts_with(name, "IN"))
        name++;
    bool is_signed = (texts_equal(name, "MIN") || texts_equal(name, "MAX")) &&
                     (reduction.sign == NAME_SIGNED || reduction.sign == NAME_SIGNED_32);
    if (value)
        snprintf(text, sizeof text, "%s%s", is_signed ? "signed " : "", name);
    else
        snprintf(text, sizeof text, "%u", reduction.number);
    for (char *letter = text; *letter; letter++)
        *letter = (char)tolower(*letter);
    return text_of(tables, text);
}

static text_id name_of(struct tables *tables, const struct method *method, enum form form)
{
    if (!method->spec)
        return control_name(form) ? text_of(tables, control_name(form)) : NO_TEXT;
    text_id *known = &tables->method_names[method->spec->key];
    if (!*known || method->spec->stride)
        *known = text_of(tables, method_name_at(method->spec, method->offset).text);
    return *known;
}

static void list_method(struct channel *channel, const struct method *method)
{
    const struct packets *packets = &channel->packets;
    enum form form = packets->header.form;
    text_id name = name_of(channel->tables, method, form);
    vector_reserve(&channel->entry->methods, 1);
    struct methods_row *row = &channel->entry->methods.at[channel->entry->methods.count++];
    memset(row, 0, sizeof *row);
    row->packet = (int32_t)packets->packet;
    row->start = (int32_t)method->start;
    row->bytes = (int32_t)method->size;
    row->subchannel = method->binding ? (int32_t)packets->header.subchannel : NONE;
    row->offset = method->binding ? (int32_t)method->offset : NONE;
    row->class_number = method->binding ? method->binding->number : NONE;
    row->name = name;
    row->immediate = form == FORM_IMMD_DATA_METHOD ? (int32_t)packets->header.operand : NONE;
    row->form = packets->is_continued ? NO_FORM : (uint8_t)form;
    row->category = (uint8_t)(method->spec ? method->spec->category : name ? CATEGORY_SETUP : CATEGORY_UNKNOWN);
    if (channel->tables->want & WANT_COMPARED && !(method->spec && method->spec->is_volatile))
        bytes_append(&channel->entry->compared, method->data, method->size);
}

static void note_unknown_method(struct channel *channel, const struct method *method)
{
    const struct binding *binding = method->binding;
    uint32_t position = channel->packets.packet;
    const struct flaw *last = channel->entry->flaws.count ? vector_last(&channel->entry->flaws) : NULL;
    if (last && last->position == position && last->rule == RULE_METHOD)
        return;
    char number[16];
    snprintf(number, sizeof number, "0x%x", (unsigned)binding->number);
    const char *name = class_name((uint32_t)binding->number) ? class_name((uint32_t)binding->number) : number;
    if (binding->number == NONE)
        CHANNEL_FLAW(channel, position, RULE_METHOD, VERDICT_WRONG,
                     "method 0x%x goes to subchannel %u, which has no class", method->offset,
                     channel->packets.header.subchannel);
    else if (binding->table)
        CHANNEL_FLAW(channel, position, RULE_METHOD, VERDICT_WRONG, "%s has no method 0x%x", name, method->offset);
    else
        CHANNEL_FLAW(channel, position, RULE_METHOD, VERDICT_UNSEEN, "pushtrace has no table of the methods of %s",
                     name);
}

static void check_class(struct channel *channel, int32_t number)
{
    const char *name = class_name((uint32_t)number);
    /* A class that is newer than the tables still has the low byte of its kind. */
    bool has_kind = class_is(number, CLASS_HOST) || class_is(number, CLASS_COMPUTE) || class_is(number, CLASS_COPY) ||
                    class_is(number, CLASS_INLINE_TO_MEMORY) || class_is(number, CLASS_3D);
    if (!name && !binding_of(number).table)
        CHANNEL_FLAW(channel, channel->packets.packet, RULE_VALUE, has_kind ? VERDICT_UNSEEN : VERDICT_WRONG,
                     "SET_OBJECT names 0x%04x, which is no class that pushtrace knows", (unsigned)number);
    else if (has_kind && channel->architecture && !architecture_has_class(channel->architecture, (uint32_t)number))
        CHANNEL_FLAW(channel, channel->packets.packet, RULE_VALUE, VERDICT_WRONG,
                     "SET_OBJECT names %s, but %c%s has no class %04X", name ? name : "a class",
                     toupper(channel->architecture->name[0]), channel->architecture->name + 1, (unsigned)number);
}

static void check_word(struct channel *channel, const struct method *method, uint32_t word)
{
    const struct method_spec *spec = method->spec;
    uint32_t position = channel->packets.packet;
    /* A method without fields is not described, and a semaphore's low bits are judged as its alignment. */
    bool is_judged = spec->field_count && spec->key != METHOD_SEM_ADDR_LO && spec->key != METHOD_SEMAPHOREB;
    if (is_judged && word & spec->unknown_bits)
        CHANNEL_FLAW(channel, position, RULE_VALUE, VERDICT_WRONG, "%s sets bits 0x%x, which none of its fields has",
                     method_name_at(spec, method->offset).text, word & spec->unknown_bits);
    for (size_t i = 0; spec->has_closed_field && i < spec->field_count; i++) {
        const struct field *field = &spec->fields[i];
        if (field->is_closed && !value_name(field, field_number(field, word)))
            CHANNEL_FLAW(channel, position, RULE_VALUE, VERDICT_WRONG,
                         "%s has %s = %u, which the class does not define", method_name_at(spec, method->offset).text,
                         name_texts[field->name], field_number(field, word));
    }
    if (spec->key == METHOD_SET_OBJECT)
        check_class(channel, (int32_t)(word & SET_OBJECT_CLASS_MASK));
}

static void take_method(struct channel *channel, const struct method *method)
{
    const struct method_spec *spec = method->spec;
    bool is_immediate = channel->packets.header.form == FORM_IMMD_DATA_METHOD;
    if (spec && spec->key == METHOD_LOAD_INLINE_DATA) {
        inline_load(channel, method, is_immediate);
        return;
    }
    channel_count(channel, spec ? spec->category : CATEGORY_UNKNOWN, is_immediate ? 0 : method->size);
    if (!spec) {
        note_unknown_method(channel, method);
        return;
    }
    bool checks = channel->tables->want & WANT_FINDINGS || channel->is_after_gap;
    for (const uint8_t *at = method->data; at < method->data + method->size; at += WORD) {
        if (checks && spec->key != METHOD_LOAD_INLINE_QMD_DATA)
            check_word(channel, method, load_word(at));
        engines_take_word(channel, method, load_word(at));
    }
}

/* Returns false if what follows the header cannot be read. */
static bool take_header(struct channel *channel)
{
    const struct packets *packets = &channel->packets;
    const struct header *header = &packets->header;
    uint32_t rest = packets->size - packets->packet;
    channel->last_packet_bytes = rest;
    if (header->form == FORM_RESERVED) {
        CHANNEL_FLAW(channel, packets->packet, RULE_PACKET, VERDICT_WRONG,
                     "0x%08x is no packet header, so the %s bytes after it were not read", header->word,
                     with_commas(rest - WORD).text);
        channel_count(channel, CATEGORY_UNKNOWN, rest);
        return false;
    }
    if (header->spare_bits)
        CHANNEL_FLAW(channel, packets->packet, RULE_PACKET, VERDICT_WRONG, "header 0x%08x sets reserved bits 0x%x",
                     header->word, header->spare_bits);
    enum category category = CATEGORY_SETUP;
    if (header->count || header->form == FORM_IMMD_DATA_METHOD) {
        const struct method_spec *spec = method_at(packets_binding(packets, header->offset)->table, header->offset);
        category = spec ? spec->category : CATEGORY_UNKNOWN;
    }
    channel_count(channel, category, header->form == FORM_END_PB_SEGMENT ? rest : WORD);
    return true;
}

/* It notes only the writes that reach into the addresses from `first` to `last`. */
static void find_shown_qmds(struct entry *entry, struct memory *recent, uint64_t first, uint64_t last)
{
    const struct qmd_pointer *pointer = entry->pointers.at;
    size_t pointers_left = entry->pointers.count;
    entry->has_shown = true;
    for (size_t done = 0; done <= entry->steps.count; done++) {
        for (; pointers_left && pointer->steps_before == done; pointer++, pointers_left--) {
            struct qmd qmd;
            size_t known = memory_read(recent, pointer->address, qmd.data, sizeof qmd.data);
            if (!qmd_read_sizes(&qmd, known, pointer->compute_class))
                continue;
            struct shown_qmd shown = {pointer->method, qmd_version(&qmd), qmd.runs_kernel,
                                      .sizes = sizes_of(qmd.grid, qmd.block)};
            memcpy(vector_add(&entry->shown, shown)->data, qmd.data, qmd.layout->size);
        }
        const struct step *step = done < entry->steps.count ? &entry->steps.at[done] : NULL;
        if (step && step->kind == STEP_WRITE && step->is_linear && step->lines == 1 && step->address <= last &&
            end_of(step->address, step->size) > first)
            memory_write(recent, step->address, write_data(entry, step), step->size);
    }
}

void entry_find_shown_qmds(struct entry *entry)
{
    if (entry->has_shown || !entry->pointers.count)
        return;
    uint64_t first = UINT64_MAX, last = 0;
    FOR_EACH(const struct qmd_pointer, pointer, &entry->pointers) {
        first = smaller(first, pointer->address);
        last = larger(last, end_of(pointer->address, LARGE_QMD_BYTES - 1));
    }
    struct memory recent = {0};
    find_shown_qmds(entry, &recent, first, last);
    memory_clear(&recent);
}

static void follow_recent_writes(struct channel *channel, struct entry *entry)
{
    bool is_listed = channel->tables->want & WANT_METHODS;
    bool goes_on = channel->is_bare ? is_listed : packets_pending_words(&channel->packets) != 0;
    if (goes_on || channel->recent.bytes)
        find_shown_qmds(entry, &channel->recent, 0, UINT64_MAX);
    else if (is_listed)
        entry_find_shown_qmds(entry);
    if (channel->recent.bytes > (goes_on ? MOST_RECENT_BYTES : 0))
        memory_clear(&channel->recent);
}

/* A segment that makes no sense after a gap may be the rest of a packet, so nothing is blamed on it. */
static void mark_unreadable(struct channel *channel, struct entry *entry)
{
    channel_resync(channel);
    entry->steps.count = entry->flaws.count = entry->pointers.count = entry->signal_count = 0;
    memset(entry->row.category_bytes, 0, sizeof entry->row.category_bytes);
    channel_count(channel, CATEGORY_UNKNOWN, entry->commands.count);
    channel->packets.packet = 0;
    channel_add_unresolved(channel, "a packet that began in missing commands");
}

void channel_read(struct channel *channel, struct entry *entry, struct tables *tables)
{
    struct packets *packets = &channel->packets;
    bool is_readable = true;
    channel->entry = entry;
    channel->tables = tables;
    channel->last_packet_bytes = (uint32_t)entry->commands.count;
    packets_begin(packets, entry->commands.at, (uint32_t)entry->commands.count);
    for (;;) {
        for (struct method method; packets_next_method(packets, &method);) {
            entry->method_count++;
            channel->counts.unnamed_methods += !method.spec && !control_name(packets->header.form);
            if (tables->want & WANT_METHODS)
                list_method(channel, &method);
            if (is_readable && method.binding)
                take_method(channel, &method);
        }
        if (!packets_next_header(packets))
            break;
        channel->counts.no_op_words += !packets->header.count && !packets->header_is_method;
        /* After a reserved header the methods are still listed, but they are only a guess. */
        is_readable = is_readable && take_header(channel);
    }
    channel->counts.missing_words = packets_pending_words(packets);
    if (!is_readable)
        packets_resync(packets);
    inline_end_segment(channel);
    if (channel->is_after_gap && entry->commands.count) {
        channel->is_after_gap = channel->write_is_lost = false;
        if (entry->flaws.count)
            mark_unreadable(channel, entry);
    }
    follow_recent_writes(channel, entry);
}

text_id channel_unfinished(const struct channel *channel, struct tables *tables)
{
    char text[128];
    uint32_t words = packets_pending_words(&channel->packets);
    if (words)
        snprintf(text, sizeof text, "the last packet lacks %s of its %s words", with_commas(words).text,
                 with_commas(channel->packets.header.count).text);
    else if (channel->write.is_open)
        snprintf(text, sizeof text, "the last inline write lacks %s bytes", with_commas(channel->write.missing).text);
    else
        return NO_TEXT;
    return text_of(tables, text);
}
