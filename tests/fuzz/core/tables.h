/* What the targets share: taking a batch, and checking that each of its rows refers to rows that exist. */
#pragma once

#include "listing/methods.h"
#include "pass.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline bool is_run(int64_t first, int64_t count, size_t rows)
{
    return first >= 0 && count >= 0 && (uint64_t)(first + count) <= rows;
}

static inline bool is_row_or_none(int64_t row, size_t rows)
{
    return row == NONE || is_run(row, 1, rows);
}

static inline void check_entry(const struct tables *tables, const struct entries_row *entry)
{
    REQUIRE(is_row_or_none(entry->call, tables->calls.count));
    REQUIRE(is_run(entry->first_candidate, entry->candidate_count, tables->candidates.count));
    REQUIRE(is_run(entry->first_operation, entry->operation_count, tables->operations.count));
    REQUIRE(is_run(entry->first_method, entry->method_count, tables->methods.count));
    REQUIRE(entry->data_at == NONE || is_run(entry->data_at, entry->bytes, tables->data.count));
    for (int32_t i = 0; i < entry->method_count; i++) {
        const struct methods_row *method = &tables->methods.at[entry->first_method + i];
        REQUIRE(is_run(method->start, method->bytes, (size_t)entry->bytes));
    }
    int64_t bytes = 0;
    for (size_t i = 0; i < COUNT(entry->category_bytes); i++)
        bytes += entry->category_bytes[i];
    REQUIRE(bytes == entry->bytes || !(tables->want & WANT_OPERATIONS));
}

static inline void list_methods(const struct tables *tables, bool is_json)
{
#define ROWS(name) tables->name.at, tables->name.count * sizeof *tables->name.at
    const struct method_tables listed = {ROWS(entries), ROWS(methods), ROWS(qmds), ROWS(data)};
    struct listing *listing = core_open_listing(is_json);
    const char *text;
    for (size_t entry = 0; core_begin_listing(listing, &listed, entry, "{"); entry++)
        for (int64_t size; (size = core_continue_listing(listing, &text));)
            REQUIRE(size > 0 && text[size - 1] == '\n' && !memchr(text, 0, (size_t)size));
    core_close_listing(listing);
}

static inline void take_batch(struct pass *pass)
{
    const struct tables *tables = &pass->tables;
    REQUIRE(core_summarise(pass) == 0);
    FOR_EACH(const struct calls_row, call, &tables->calls) {
        REQUIRE(is_run(call->first_entry, call->entry_count, tables->entries.count));
        REQUIRE(is_run(call->signature, 1, tables->signatures.count) && is_run(call->range, 1, tables->ranges.count));
        REQUIRE(is_run(call->kernel, 1, tables->texts.count) && is_row_or_none(call->stack, tables->stacks.count));
    }
    FOR_EACH(const struct entries_row, entry, &tables->entries)
        check_entry(tables, entry);
    FOR_EACH(const struct operations_row, operation, &tables->operations) {
        REQUIRE(is_run(operation->entry, 1, tables->entries.count));
        REQUIRE(is_row_or_none(operation->mapping, tables->mappings.count));
        REQUIRE(is_row_or_none(operation->code, tables->code.count));
        REQUIRE(operation->qmd_at == NONE ||
                is_run(operation->qmd_at, qmd_layouts[operation->qmd_version].size, tables->data.count));
        REQUIRE(operation->arguments_at == NONE ||
                is_run(operation->arguments_at, operation->bytes, tables->data.count));
    }
    FOR_EACH(const struct edges_row, edge, &tables->edges) {
        REQUIRE(is_run(edge->entry, 1, tables->entries.count));
        REQUIRE(is_run(0, edge->operation, (size_t)tables->entries.at[edge->entry].operation_count));
    }
    FOR_EACH(const struct errors_row, error, &tables->errors)
        REQUIRE(is_run(error->text, 1, tables->texts.count));
    FOR_EACH(const struct findings_row, finding, &tables->findings)
        REQUIRE(is_run(finding->message_at, finding->message_bytes, tables->data.count));
    list_methods(tables, false);
    list_methods(tables, true);
    core_clear_batch(pass);
}
