/* A driver call, and its entry point as the recording describes it. Old files thus need no table of ours. */
#pragma once

#include "format.h"
#include "tables.h"

/* The arguments that the core looks at. A signature may lack any of them. */
enum argument {
    ARGUMENT_GRID_X,
    ARGUMENT_GRID_Y,
    ARGUMENT_GRID_Z,
    ARGUMENT_BLOCK_X,
    ARGUMENT_BLOCK_Y,
    ARGUMENT_BLOCK_Z,
    ARGUMENT_DST,
    ARGUMENT_DST_HOST,
    ARGUMENT_DST_DEVICE,
    ARGUMENT_SRC,
    ARGUMENT_SRC_HOST,
    ARGUMENT_SRC_DEVICE,
    ARGUMENT_BYTES,
    ARGUMENT_COUNT,
    ARGUMENT_ADDRESS,
    ARGUMENT_PITCH,
    ARGUMENT_HEIGHT,
    ARGUMENT_EVENT,
    ARGUMENT_GRAPH,
    ARGUMENT_EXECUTABLE,
    ARGUMENT_ORIGINAL,
    ARGUMENT_CHILD,
    ARGUMENT_FLAGS,
    ARGUMENT_KERNEL, /* these two are found by their type, and the others by their name */
    ARGUMENT_STREAM,
    KNOWN_ARGUMENTS,
};

/* What a call means to the core, beyond its kind. It is worked out once, from the entry point's name. */
enum role {
    ROLE_NONE,
    ROLE_ALLOCATES_VIDEO,
    ROLE_ALLOCATES_HOST,
    ROLE_ALLOCATES_MANAGED,
    ROLE_ALLOCATES_EITHER, /* only the driver's mapping tells which kind */
    ROLE_FREES,
    ROLE_MAKES_CONTEXT,
    ROLE_WAITS_FOR_CONTEXT,
    ROLE_WAITS_FOR_STREAM,
    ROLE_WAITS_FOR_EVENT,
    ROLE_WAITS_FOR_VALUE,
    ROLE_CREATES_STREAM,
    ROLE_DESTROYS_STREAM,
    ROLE_RECORDS_EVENT,
    ROLE_DESTROYS_EVENT,
    ROLE_BEGINS_CAPTURE,
    ROLE_ENDS_CAPTURE,
    ROLE_GRAPH,
    ROLE_LOOKS_UP_KERNEL,
    ROLE_RETURNS_DATA, /* a copy that returns only once the GPU has done its commands */
};

struct signature {
    int32_t row;
    char *name;
    char *plain_name; /* cuMemAlloc for cuMemAlloc_v2: without the suffixes for versions and per-thread streams */
    enum api_kind kind;
    enum role role;
    bool never_sends_work; /* it sends semaphores at most */
    bool implies_stream;   /* it has no stream among its arguments because it always uses the default one */
    bool has_text;
    uint64_t default_stream;
    VECTOR(bool) is_signed;           /* for each argument that is a number */
    int32_t indexes[KNOWN_ARGUMENTS]; /* among those, or NONE */
};

/* From an API record's kind and text. NULL if that makes no sense. */
struct signature *signature_parse(struct tables *tables, uint32_t kind, const uint8_t *text, size_t size);
void signature_free(struct signature *signature);

enum { PER_THREAD_STREAM = 2 }; /* CU_STREAM_PER_THREAD, which stream 0 means in a _ptsz or _ptds entry point */
#define NEVER UINT64_MAX

struct entry;

struct call {
    struct calls_row row;
    const struct signature *signature;
    /* The numbers of the entries that appeared, from any thread, while it ran. The end is 0 if none did,
       and NEVER if the call did not return. */
    uint64_t entries_begin, entries_end;
    struct entry *first_entry, *last_entry; /* those that it is known to have sent */
    bool is_emitted;
    size_t references;
    uint64_t arguments[];
};

/* Sets the row's stream and its key, from the arguments. */
void call_find_stream(struct call *call);
void call_release(struct call *call);

static inline struct call *call_retain(struct call *call)
{
    call->references++;
    return call;
}

/* 0 if it is not recorded. */
static inline uint64_t call_argument(const struct call *call, enum argument argument)
{
    int32_t index = call->signature->indexes[argument];
    return index == NONE ? 0 : call->arguments[index];
}

static inline bool call_succeeded(const struct call *call)
{
    return call->row.has_returned && call->row.result == 0;
}

static inline bool call_is(const struct call *call, enum api_kind kind)
{
    return call && call->signature->kind == kind;
}

static inline bool call_moves_data(const struct call *call)
{
    return call_is(call, API_COPY) || call_is(call, API_MEMSET);
}

/* The kernel that a call launches, loads or looks up. */
text_id call_kernel(const struct call *call);

/* A grid and a block. */
struct sizes {
    int64_t grid[3], block[3];
};

/* False if the call's arguments do not have them. */
bool call_sizes(const struct call *call, struct sizes *sizes);
struct sizes sizes_of(const int64_t grid[3], const int64_t block[3]);

static inline bool sizes_equal(const struct sizes *a, const struct sizes *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}
