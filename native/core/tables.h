/* What a pass gives. src/pushtrace/trace/schema.py defines and describes the rows. */
#pragma once

#include "base/map.h"
#include "hw_names.h"
#include "schema.h"

/* The tables of one batch, which are emptied once they have been taken. Each has its name and its row. */
#define BATCH_TABLES(X)                      \
    X(calls, struct calls_row)               \
    X(candidates, struct calls_row)          \
    X(entries, struct entries_row)           \
    X(methods, struct methods_row)           \
    X(qmds, struct qmds_row)                 \
    X(operations, struct operations_row)     \
    X(writes, struct writes_row)             \
    X(signals, struct signals_row)           \
    X(edges, struct edges_row)               \
    X(late_waits, struct late_waits_row)     \
    X(dependencies, struct dependencies_row) \
    X(events, struct events_row)             \
    X(ioctls, struct ioctls_row)             \
    X(mapped, struct mapped_row)             \
    X(findings, struct findings_row)         \
    X(arguments, uint64_t)

/* The tables that last for the whole pass, and only grow. */
#define CATALOG_TABLES(X)                \
    X(texts, struct texts_row)           \
    X(signatures, struct signatures_row) \
    X(ranges, struct ranges_row)         \
    X(stacks, struct stacks_row)         \
    X(objects, struct objects_row)       \
    X(queries, struct queries_row)       \
    X(notes, struct notes_row)           \
    X(errors, struct errors_row)         \
    X(gpus, struct gpus_row)             \
    X(channels, struct channels_row)     \
    X(mappings, struct mappings_row)     \
    X(code, struct code_row)

/* An index into `texts`. Equal texts have the same one. */
typedef int32_t text_id;
enum { NO_TEXT = 0 };

struct tables {
#define MEMBER(name, row) VECTOR(row) name;
    BATCH_TABLES(MEMBER)
    CATALOG_TABLES(MEMBER)
#undef MEMBER
    byte_vector data;      /* of the batch */
    byte_vector text_data; /* of the catalog */
    struct summary_row summary;
    enum want want;
    struct map texts_by_hash;
    text_id method_names[METHOD_KEYS]; /* each is added on its first use */
    struct map layouts_by_hash; /* the first row and the count of each distinct layout in `methods` */
    struct map shared_commands, shared_qmds; /* for `tables_share` */
};

void tables_start(struct tables *tables, enum want want);
void tables_clear_batch(struct tables *tables);
void tables_free(struct tables *tables);
size_t tables_batch_bytes(const struct tables *tables);
/* The rows of the table with this name, and their size in bytes. False if there is no such table. */
bool tables_find(const struct tables *tables, const char *name, const void **rows, size_t *bytes);

/* The bytes may be empty or hold NULs, but must not lie in `text_data`. */
text_id text_intern(struct tables *tables, const void *bytes, size_t size);
text_id text_of(struct tables *tables, const char *text);
/* Ends with a NUL, and lasts until the next text is added. */
const char *text_string(const struct tables *tables, text_id text);

/* The place of these bytes in `data`. They are appended unless `known` has them from earlier in the batch. */
size_t tables_share(struct tables *tables, struct map *known, const void *bytes, size_t size);
/* Adds an entry's methods, unless the batch has the same rows already. Returns the first row. */
int32_t tables_add_layout(struct tables *tables, const struct methods_row *methods, size_t count);
