/*
 * The reader's core: one pass over a recording's records, or over bare commands, that gives tables in batches.
 * src/pushtrace/trace/core.py binds this interface, and trace/schema.py describes the tables.
 *
 * All input is untrusted. A pass belongs to one thread at a time. A function that returns a signed number returns
 * CORE_NO_MEMORY if memory ran out, and the pass may then only be closed.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define CORE_API __attribute__((visibility("default")))
#else
#define CORE_API
#endif

enum { CORE_NO_MEMORY = -1 };
/* Places in a segment are counted in 32 bits. */
#define CORE_LARGEST_SEGMENT ((size_t)1 << 30)

struct pass;

/* Of the schema.py that the core was built from. */
CORE_API uint32_t core_schema_checksum(void);

/* What `core_find_records` found. */
struct found_records {
    size_t count;
    size_t end;     /* of the whole records, with their padding */
    size_t claimed; /* the size that the next record claims, or 0 */
    bool is_damaged; /* no record can have that size */
    bool has_unwritten; /* before `end` lie zeros or unfinished records */
};

/* Finds the whole records at the start of `data`. `starts` is NULL, or has room for `size / 8` offsets. */
CORE_API void core_find_records(const uint8_t *data, size_t size, uint64_t *starts, struct found_records *found);

/*
 * Groups `count` keys, numbering the groups in order of appearance, and returns how many there are. Key `i` is the
 * bytes of `data` from `bounds[i]` up to `bounds[i + 1]`; or if `bounds` is NULL, the keys divide `size` equally.
 * `groups` gets each key's group, and `firsts`, which has room for as many, each group's first key. A bound that is
 * out of order or past `size` counts as a lack of memory.
 */
CORE_API int64_t core_group_keys(const uint8_t *data, size_t size, const uint64_t *bounds, size_t count,
                                 int64_t *firsts, int64_t *groups);

/* A pass that only checks a file's records against its own counts (records/counts.h). NULL if memory ran out. */
CORE_API struct pass *core_open_counts(const uint8_t *header);
/* Takes whole records. Returns the offset of the first that cannot be right, or `size`. */
CORE_API int64_t core_count_records(struct pass *pass, const uint8_t *data, size_t size);
/* Why the counts show damage, or NULL. After `core_finish` it also covers what is missing at the end. */
CORE_API const char *core_counted_damage(const struct pass *pass);

/*
 * A pass over one process's records. `header` is the file's first 128 bytes, and `want` a set of `Want` flags.
 * At most `most_held` calls and events wait behind a call whose entries have not come. NULL if memory ran out.
 */
CORE_API struct pass *core_open_recording(const uint8_t *header, uint32_t want, size_t most_held);
/*
 * Reads whole records until the batch holds `batch_bytes`, and returns how many bytes it has used. At a record that
 * makes no sense it sets the summary's `damage`. From then on it uses all bytes, and reads none.
 */
CORE_API int64_t core_read_records(struct pass *pass, const uint8_t *data, size_t size, size_t batch_bytes);

/*
 * For a file that is still being written: gives all rows so far, and lets the pass go on. A call that may still get
 * entries is given with those that it has, if any, and again later with the rest. It is marked as contested.
 */
CORE_API int64_t core_catch_up(struct pass *pass);
/* After `core_catch_up`: takes the record of a call again, which had not returned when it was read, and has now. */
CORE_API int64_t core_complete_call(struct pass *pass, const uint8_t *record, size_t size);

/* A pass over commands without a recording. NULL if there is no such architecture, or memory ran out. */
CORE_API struct pass *core_open_bare(const char *architecture, uint32_t want);
/* Declares a mapping. From the first on, an address outside all of them is a finding. */
CORE_API int64_t core_map(struct pass *pass, uint64_t start, uint64_t size);
CORE_API int64_t core_unmap(struct pass *pass, uint64_t start, uint64_t size);
/*
 * Supplies what the CPU has put in memory, such as a QMD or a semaphore's value. The methods of the channels that
 * there are by then also show a QMD that lies in it.
 */
CORE_API int64_t core_write(struct pass *pass, uint64_t address, const uint8_t *data, size_t size);
/* Runs a channel's next segment: whole words, at most CORE_LARGEST_SEGMENT bytes. Channels are numbered from 0 up. */
CORE_API int64_t core_feed(struct pass *pass, int64_t channel, const uint8_t *data, size_t size);
/* Adds a whole channel, numbered from 1, with the same limits. Its data must last until the pass is closed. */
CORE_API int64_t core_add_file(struct pass *pass, const char *name, const uint8_t *data, size_t size);
/* Runs the files until the batch holds `batch_bytes`. Returns 1 if there may be more, and otherwise 0. */
CORE_API int64_t core_run_files(struct pass *pass, size_t batch_bytes);

struct packet_counts {
    uint64_t unnamed_methods; /* with the reserved headers */
    uint64_t no_op_words;     /* NOPs, and headers with a count of 0 */
    uint64_t missing_words;   /* of the latest packet */
};

/* The totals so far of all channels of a pass over bare commands. */
CORE_API void core_count_packets(const struct pass *pass, struct packet_counts *counts);

/* Gives all that is held back, and reports the waits that never ended. `has_exited` is about a recorded process. */
CORE_API int64_t core_finish(struct pass *pass, bool has_exited);
/* Brings the summary up to date. Call it before taking the tables. */
CORE_API int64_t core_summarise(struct pass *pass);
/* A table's rows, by its name in tables.h, and their size in bytes. They last until the next call that changes the
 * pass. */
CORE_API const void *core_table(const struct pass *pass, const char *name, size_t *bytes);
/* Empties the tables of the batch, and leaves those of the catalog. */
CORE_API void core_clear_batch(struct pass *pass);
CORE_API void core_close(struct pass *pass);
