#include "pass.h"

uint32_t core_schema_checksum(void)
{
    return SCHEMA_CHECKSUM;
}

void core_find_records(const uint8_t *data, size_t size, uint64_t *starts, struct found_records *found)
{
    size_t position = 0, count = 0, written = 0;
    struct record_view record;
    enum framing framing;
    for (; (framing = next_record(data, size, &position, &record)) == FRAMING_RECORD; count++) {
        size_t start = (size_t)(record.bytes - data);
        if (starts)
            starts[count] = start;
        written += record.type == RECORD_UNFINISHED ? 0 : position - start;
    }
    *found = (struct found_records){count, position, record.size, framing == FRAMING_DAMAGE, written != position};
}

struct pass *core_open_counts(const uint8_t *header)
{
    struct pass *pass = calloc(1, sizeof *pass);
    struct file_header aligned;
    memcpy(&aligned, header, sizeof aligned);
    if (pass) {
        pass->kind = PASS_COUNTS;
        counts_start(&pass->counts, &aligned);
    }
    return pass;
}

int64_t core_count_records(struct pass *pass, const uint8_t *data, size_t size)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    return (int64_t)counts_add(&pass->counts, data, size);
}

const char *core_counted_damage(const struct pass *pass)
{
    return pass->counts.damage.count ? (const char *)pass->counts.damage.at : NULL;
}

struct pass *core_open_recording(const uint8_t *header, uint32_t want, size_t most_held)
{
    struct pass *const volatile pass = calloc(1, sizeof *pass);
    if (!pass)
        return NULL;
    CATCH_NO_MEMORY(pass, NULL)
    struct file_header aligned;
    memcpy(&aligned, header, sizeof aligned);
    tables_start(&pass->tables, (enum want)want);
    scan_start(&pass->scan, &pass->tables, &aligned, most_held);
    return pass;
}

int64_t core_read_records(struct pass *pass, const uint8_t *data, size_t size, size_t batch_bytes)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    size_t position = 0;
    struct record_view record;
    while (!pass->tables.summary.damage && tables_batch_bytes(&pass->tables) < batch_bytes)
        if (next_record(data, size, &position, &record) != FRAMING_RECORD || !scan_record(&pass->scan, &record))
            return (int64_t)size;
    return (int64_t)(pass->tables.summary.damage ? size : smaller(position, size));
}

int64_t core_catch_up(struct pass *pass)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    scan_catch_up(&pass->scan);
    return 0;
}

int64_t core_complete_call(struct pass *pass, const uint8_t *record, size_t size)
{
    scan_complete_call(&pass->scan, &(struct record_view){.bytes = record, .size = size});
    return 0;
}

static const struct architecture *architecture_named(const char *name)
{
    for (size_t i = 0; i < architectures_count; i++)
        if (texts_equal(architectures[i].name, name))
            return &architectures[i];
    return NULL;
}

struct pass *core_open_bare(const char *architecture, uint32_t want)
{
    struct pass *const volatile pass = architecture_named(architecture) ? calloc(1, sizeof *pass) : NULL;
    if (!pass)
        return NULL;
    CATCH_NO_MEMORY(pass, NULL)
    pass->kind = PASS_BARE;
    tables_start(&pass->tables, (enum want)want);
    bare_start(&pass->bare, &pass->tables, architecture_named(architecture));
    return pass;
}

int64_t core_map(struct pass *pass, uint64_t start, uint64_t size)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    address_map_declare(&pass->bare.front_end.addresses, start, size);
    return 0;
}

int64_t core_unmap(struct pass *pass, uint64_t start, uint64_t size)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    front_end_forget(&pass->bare.front_end, address_map_unmap(&pass->bare.front_end.addresses, start, size));
    return 0;
}

int64_t core_write(struct pass *pass, uint64_t address, const uint8_t *data, size_t size)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    front_end_load(&pass->bare.front_end, address, data, size);
    if (pass->tables.want & WANT_METHODS)
        FOR_EACH(struct bare_channel *, each, &pass->bare.channels)
            memory_write(&(*each)->channel.recent, address, data, size);
    return 0;
}

static size_t whole_words(size_t size)
{
    return smaller(size, CORE_LARGEST_SEGMENT) / WORD * WORD;
}

int64_t core_feed(struct pass *pass, int64_t channel, const uint8_t *data, size_t size)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    bare_feed(&pass->bare, channel, data, whole_words(size));
    return 0;
}

int64_t core_add_file(struct pass *pass, const char *name, const uint8_t *data, size_t size)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    bare_add_file(&pass->bare, name, data, whole_words(size));
    return 0;
}

int64_t core_run_files(struct pass *pass, size_t batch_bytes)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    while (tables_batch_bytes(&pass->tables) < batch_bytes)
        if (!bare_run_files(&pass->bare))
            return 0;
    return 1;
}

void core_count_packets(const struct pass *pass, struct packet_counts *counts)
{
    *counts = (struct packet_counts){0};
    FOR_EACH(struct bare_channel *const, each, &pass->bare.channels) {
        counts->unnamed_methods += (*each)->channel.counts.unnamed_methods;
        counts->no_op_words += (*each)->channel.counts.no_op_words;
        counts->missing_words += (*each)->channel.counts.missing_words;
    }
}

int64_t core_finish(struct pass *pass, bool has_exited)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    if (pass->kind == PASS_BARE)
        bare_finish(&pass->bare);
    else if (pass->kind == PASS_COUNTS)
        counts_finish(&pass->counts);
    else
        scan_finish(&pass->scan, has_exited && !pass->tables.summary.damage);
    return 0;
}

int64_t core_summarise(struct pass *pass)
{
    CATCH_NO_MEMORY(pass, CORE_NO_MEMORY)
    struct summary_row *summary = &pass->tables.summary;
    if (pass->kind == PASS_BARE) {
        summary->knows_mappings = address_map_is_complete(&pass->bare.front_end.addresses);
        summary->unfinished = bare_unfinished(&pass->bare);
        summary->first_pending_entry = pass->bare.segments;
    } else {
        summary->knows_mappings = address_map_is_complete(&pass->scan.model.front_end.addresses);
        if (pass->tables.want & WANT_REPLAY)
            address_map_list(&pass->scan.model.front_end.addresses);
        summary->first_pending_entry = timeline_first_pending_entry(&pass->scan.timeline);
        summary->has_overdue_calls = pass->scan.timeline.overdue.count != 0;
    }
    return 0;
}

const void *core_table(const struct pass *pass, const char *name, size_t *bytes)
{
    const void *rows = NULL;
    *bytes = 0;
    tables_find(&pass->tables, name, &rows, bytes);
    return rows;
}

void core_clear_batch(struct pass *pass)
{
    tables_clear_batch(&pass->tables);
}

void core_close(struct pass *pass)
{
    if (pass->kind == PASS_COUNTS)
        counts_free(&pass->counts);
    else if (pass->kind == PASS_BARE && !pass->is_broken)
        bare_free(&pass->bare);
    else if (!pass->is_broken)
        scan_free(&pass->scan);
    tables_free(&pass->tables);
    free(pass);
}
