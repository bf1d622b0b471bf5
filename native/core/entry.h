/*
 * One segment of commands on its way through the core: a GPFIFO entry's, or a part of a bare file. The
 * engines turn its methods into steps, the front end turns those into operations, and it then becomes rows.
 */
#pragma once

#include "call.h"
#include "hw/qmd.h"

/* Which segment. A bare file is a channel of its own, and has no entries or calls. */
struct origin {
    int64_t channel;
    int64_t entry, call; /* their numbers, or NONE */
    int64_t start;       /* of the segment in its bare file */
    int32_t signature;
};

enum step_kind { STEP_WRITE, STEP_TRANSFER, STEP_SIGNAL, STEP_OPERATION, STEP_WAIT_FOR_IDLE };

/* One thing that the commands ask for, with its operands taken from the engine's registers. */
struct step {
    enum step_kind kind;
    uint32_t position;
    uint64_t address; /* of a destination, or of the QMD that is signalled */
    uint64_t size;
    int64_t lines, dst_pitch, src_pitch; /* a pitch is NONE for one line, and in tiled memory */
    bool is_linear; /* no address is physical or tiled, so the bytes that it touches are known */
    bool is_code;   /* the next thing that the segment does is to invalidate the instruction cache */
    /* For a write or a signal: how to read the QMDs that it is about. */
    int32_t compute_class;
    uint32_t most_shared_bytes; /* for a signal only */
    const struct architecture *architecture;
    union {
        struct {
            size_t data_at;
            bool is_joined;        /* its data came in several packets, and lies in `joined` */
            uint32_t command_bytes; /* how many of this segment's bytes are its data */
            uint32_t first_method, end_method;
            enum category category; /* the front end sets it */
        } write;
        struct {
            enum engine engine;
            bool has_source, has_value; /* without a source it is a fill */
            uint64_t source, value;
            uint32_t element_bytes;
        } transfer;
        enum qmd_action action;
        /* An operation that needs nothing of memory: a semaphore, an invalidation, a macro or an unresolved one. */
        struct {
            enum op op;
            enum releaser releaser;
            enum condition condition;
            bool has_timestamp;
            uint64_t value;
            text_id text;
        } plain;
    };
};

/* A method that names a QMD, which is shown with it if recent commands wrote that QMD. */
struct qmd_pointer {
    uint64_t address;
    uint32_t method, steps_before;
    int32_t compute_class;
};

struct shown_qmd {
    uint32_t method;
    uint8_t version;
    bool runs_kernel;
    struct sizes sizes;
    uint8_t data[LARGE_QMD_BYTES];
};

/* What is wrong with the commands themselves, whatever memory holds. */
struct flaw {
    uint32_t position;
    enum rule rule;
    enum verdict verdict;
    size_t message_at, message_size; /* in `messages` */
};

struct operation {
    struct operations_row row; /* its offsets are into `details` */
    bool is_void;              /* it turned out to come from stale memory */
};

/* What the copy engine uploaded for this entry, which `record --code` kept. */
struct uploaded_code {
    uint64_t address;
    size_t at, size; /* in `joined` */
};

/* A stamp of format.h, on the host's clock. */
struct timestamp {
    int64_t ns; /* NONE if the GPU had not written it */
    uint32_t subject, kind;
};

#define ENTRY_VECTORS(X)                     \
    X(methods, struct methods_row)           \
    X(timestamps, struct timestamp)          \
    X(steps, struct step)                    \
    X(pointers, struct qmd_pointer)          \
    X(shown, struct shown_qmd)               \
    X(flaws, struct flaw)                    \
    X(operations, struct operation)          \
    X(uploads, struct uploaded_code)         \
    X(dependencies, struct dependencies_row) \
    X(edges, struct edges_row)               \
    X(candidates, struct call *)             \
    X(addresses, uint64_t) /* those that it copies from or to */

struct entry {
    struct entries_row row;
    struct origin origin;
    struct call *call;
    struct entry *next; /* of its call, or in the pool */
    uint64_t serial;    /* changes when it is used again, so a late reference can tell that it is gone */
    uint32_t method_count, signal_count;
    size_t held_bytes; /* what the timeline counted for it */
    bool has_shown;
    byte_vector commands, joined, messages, details;
    byte_vector compared; /* with WANT_COMPARED: the words of the methods that are not volatile */
#define MEMBER(name, type) VECTOR(type) name;
    ENTRY_VECTORS(MEMBER)
#undef MEMBER
};

/* Entries are used again with their buffers, and their own memory lasts until the pool is freed. */
struct entry_pool {
    struct entry *unused;
    VECTOR(struct entry *) all;
    uint64_t serials;
};

struct entry *entry_take(struct entry_pool *pool, const uint8_t *commands, size_t size);
void entry_give_back(struct entry_pool *pool, struct entry *entry);
void entry_pool_free(struct entry_pool *pool);

static inline const uint8_t *write_data(const struct entry *entry, const struct step *step)
{
    return (step->write.is_joined ? entry->joined.at : entry->commands.at) + step->write.data_at;
}

/* From the first byte of a write or transfer to its last. */
uint64_t step_span(const struct step *step, int64_t pitch);
/* An operation with no value in any column that can lack one. */
struct operations_row blank_operation(enum op op, uint32_t position);
struct operations_row *entry_add_operation(struct entry *entry, enum op op, uint32_t position);
/* Gives a write's category to the LOAD_INLINE_DATA among the entry's methods from `first` up to `end`. */
void entry_set_inline_category(struct entry *entry, const struct tables *tables, uint32_t first, uint32_t end,
                               enum category category);
/* Roughly how much memory it holds. */
size_t entry_bytes(const struct entry *entry);
/* Adds its rows to the batch. `call` is its call's row, or NONE. */
void entry_emit(struct entry *entry, struct tables *tables, int32_t call);
/* Adds a call's row to `calls`, or to `candidates`, with its arguments. Returns the row. */
struct calls_row *call_emit(const struct call *call, struct tables *tables, bool is_candidate);
