#include "tables.h"

void tables_start(struct tables *tables, enum want want)
{
    /* These refer to data and to operations that a comparison leaves out. */
    const unsigned not_compared = WANT_ARGUMENTS | WANT_REPLAY | WANT_EDGES;
    unsigned excluded = want & WANT_DATA ? WANT_COMPARED : want & WANT_COMPARED ? not_compared : 0;
    tables->want = want & ~excluded;
    vector_add(&tables->texts, (struct texts_row){0});
    vector_add(&tables->text_data, 0);
    vector_add(&tables->ranges, (struct ranges_row){.parent = NONE});
}

void tables_clear_batch(struct tables *tables)
{
#define EMPTY(name, row) tables->name.count = 0;
    BATCH_TABLES(EMPTY)
    tables->data.count = 0;
    map_clear(&tables->layouts_by_hash);
    map_clear(&tables->shared_commands);
    map_clear(&tables->shared_qmds);
}

void tables_free(struct tables *tables)
{
    tables_clear_batch(tables);
#define FREE(name, row) free(tables->name.at);
    BATCH_TABLES(FREE)
    CATALOG_TABLES(FREE)
    free(tables->data.at);
    free(tables->text_data.at);
    map_clear(&tables->texts_by_hash);
}

size_t tables_batch_bytes(const struct tables *tables)
{
#define PLUS_BYTES(name, row) +tables->name.count * sizeof(row)
    return tables->data.count BATCH_TABLES(PLUS_BYTES);
}

bool tables_find(const struct tables *tables, const char *name, const void **rows, size_t *bytes)
{
#define DESCRIBE(table, row) {#table, tables->table.at, tables->table.count * sizeof(row)},
    const struct {
        const char *name;
        const void *rows;
        size_t bytes;
    } all[] = {{"summary", &tables->summary, sizeof tables->summary},
               BATCH_TABLES(DESCRIBE) CATALOG_TABLES(DESCRIBE) DESCRIBE(data, uint8_t) DESCRIBE(text_data, uint8_t)};
    for (size_t i = 0; i < COUNT(all); i++)
        if (texts_equal(all[i].name, name)) {
            *rows = all[i].rows;
            *bytes = all[i].bytes;
            return true;
        }
    return false;
}

text_id text_intern(struct tables *tables, const void *bytes, size_t size)
{
    /* Texts with the same hash take the keys that follow it. */
    struct map_slot *slot;
    for (uint64_t key = hash_bytes(bytes, size); (slot = map_put(&tables->texts_by_hash, key))->number; key++) {
        const struct texts_row *known = &tables->texts.at[slot->number];
        if ((size_t)known->bytes == size && (!size || memcmp(tables->text_data.at + known->start, bytes, size) == 0))
            return (text_id)slot->number;
    }
    size_t start = bytes_append(&tables->text_data, bytes, size);
    vector_add(&tables->text_data, 0);
    vector_add(&tables->texts, (struct texts_row){(int64_t)start, (int64_t)size});
    slot->number = tables->texts.count - 1;
    return (text_id)slot->number;
}

text_id text_of(struct tables *tables, const char *text)
{
    return text_intern(tables, text, strlen(text));
}

const char *text_string(const struct tables *tables, text_id text)
{
    return (const char *)tables->text_data.at + tables->texts.at[text].start;
}

size_t tables_share(struct tables *tables, struct map *known, const void *bytes, size_t size)
{
    /* A slot holds the place plus 1, or 0. Other bytes with the same hash take the slot over. */
    struct map_slot *slot = map_put(known, hash_bytes(bytes, size));
    size_t at = slot->number - 1;
    if (!slot->number || size > tables->data.count - at || memcmp(tables->data.at + at, bytes, size) != 0)
        slot->number = bytes_append(&tables->data, bytes, size) + 1;
    return slot->number - 1;
}

/* Rows are compared as bytes, so whoever makes them must zero their padding. */
int32_t tables_add_layout(struct tables *tables, const struct methods_row *methods, size_t count)
{
    if (!count)
        return 0;
    struct map_slot *slot = map_put(&tables->layouts_by_hash, hash_bytes(methods, count * sizeof *methods));
    size_t first = slot->number >> 32;
    if ((uint32_t)slot->number == count && memcmp(tables->methods.at + first, methods, count * sizeof *methods) == 0)
        return (int32_t)first;
    first = tables->methods.count;
    vector_extend(&tables->methods, methods, count);
    slot->number = (uint64_t)first << 32 | count;
    return (int32_t)first;
}
