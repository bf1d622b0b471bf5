#include "gpu/code.h"

#include <string.h>

#include "control.h"
#include "file/sink.h"
#include "gpu/mappings.h"
#include "gpu/methods.h"

enum {
    COPY_SUBCHANNEL = 4,
    CODE_ALIGNMENT = 128,
    LARGEST_UPLOAD = 4 << 20, /* libcuda stages 1 MiB at a time */
    /* Without `record --code`. A larger load is of a whole module, such as NCCL's, and would use up all the rest. */
    MOST_OF_ONE_LOAD = 4 << 20,
    MOST_IN_ALL = 32 << 20,
};

struct copy {
    uint32_t src[2], dst[2], bytes; /* the upper half comes first */
};

static _Atomic uint32_t open_transfers, open_context_creations;
static _Atomic uint64_t bytes_of_this_load;
static uint64_t bytes_kept; /* under the GPU lock */

static _Atomic uint32_t *count_of(const struct signature *signature)
{
    if (signature->kind == API_COPY || signature->kind == API_GRAPH_LAUNCH)
        return &open_transfers;
    if (signature->hook == HOOK_CREATES_CONTEXT || signature->hook == HOOK_RETAINS_CONTEXT)
        return &open_context_creations;
    return NULL;
}

void code_call_begins(const struct signature *signature, enum api_role role)
{
    _Atomic uint32_t *open = count_of(signature);
    if (open)
        ++*open;
    else if (role != ROLE_WORK)
        atomic_store_explicit(&bytes_of_this_load, 0, memory_order_relaxed);
}

void code_call_ends(const struct signature *signature)
{
    _Atomic uint32_t *open = count_of(signature);
    if (open)
        --*open;
}

void code_forget(void)
{
    open_transfers = open_context_creations = 0;
    bytes_of_this_load = bytes_kept = 0;
}

bool code_may_be_uploaded(uint16_t entry_flags)
{
    bool is_setup = entry_flags & RECORD_KEPT;
    if (settings.code)
        return is_setup || !open_transfers;
    return is_setup && !open_transfers && !open_context_creations;
}

static bool is_within_bounds(uint32_t bytes)
{
    return settings.code || ((bytes_of_this_load += bytes) <= MOST_OF_ONE_LOAD && bytes_kept + bytes <= MOST_IN_ALL);
}

static uint64_t address_of(const uint32_t halves[2])
{
    return (uint64_t)halves[0] << 32 | halves[1];
}

static bool is_plain_copy(uint32_t launch)
{
    uint32_t layout = launch & (COPY_BOTH_PITCH | COPY_MULTI_LINE_OR_REMAP | COPY_EITHER_PHYSICAL);
    return (launch & COPY_TRANSFER_MASK) && layout == COPY_BOTH_PITCH;
}

static void keep(const struct entry_record *entry, const struct copy *copy)
{
    struct range source = {address_of(copy->src), copy->bytes};
    uint64_t dst = address_of(copy->dst);
    if (!source.start || !copy->bytes || copy->bytes > LARGEST_UPLOAD || (dst | copy->bytes) % CODE_ALIGNMENT)
        return;
    /* A source in video memory is no upload, and live readers would wait for a record that is left unfinished. */
    uint32_t word;
    if (!mappings_read(&word, (struct range){source.start, sizeof word}) || !is_within_bounds(copy->bytes))
        return;
    struct code_record *record = sink_reserve(sizeof *record + copy->bytes);
    if (!record || !mappings_read(record->bytes, source))
        return;
    record->record.flags = entry->record.flags & RECORD_KEPT;
    record->entry = entry->number;
    record->address = dst;
    sink_commit(&record->record, RECORD_CODE);
    bytes_kept += copy->bytes;
}

static void follow_method(const struct entry_record *entry, struct copy *copy, uint32_t method, uint32_t value)
{
    if (method == COPY_OFFSET_IN_UPPER || method == COPY_OFFSET_IN_LOWER)
        copy->src[method == COPY_OFFSET_IN_LOWER] = value;
    else if (method == COPY_OFFSET_OUT_UPPER || method == COPY_OFFSET_OUT_LOWER)
        copy->dst[method == COPY_OFFSET_OUT_LOWER] = value;
    else if (method == COPY_LINE_LENGTH_IN)
        copy->bytes = value;
    else if (method == COPY_LAUNCH_DMA && is_plain_copy(value))
        keep(entry, copy);
}

static uint32_t word_at(const struct entry_record *entry, size_t index)
{
    uint32_t word;
    memcpy(&word, entry->commands + index * sizeof word, sizeof word);
    return word;
}

/* libcuda spells out a whole copy in one segment, so nothing is carried from entry to entry. */
void code_keep_uploads(const struct entry_record *entry, size_t command_bytes)
{
    struct copy copy = {0};
    size_t words = command_bytes / sizeof(uint32_t);
    for (size_t next = 0; next < words;) {
        uint32_t header = word_at(entry, next++);
        uint32_t form = header >> 29, subchannel = header >> 13 & 7, method = header & 0xfff;
        bool has_data = form == FORM_INCREMENTING || form == FORM_NON_INCREMENTING || form == FORM_INCREMENTING_ONCE;
        size_t count = has_data ? smaller(header >> 16 & 0x1fff, words - next) : 0;
        if (form == FORM_INCREMENTING && subchannel == COPY_SUBCHANNEL)
            for (uint32_t i = 0; i < count; i++)
                follow_method(entry, &copy, (method + i) * sizeof header, word_at(entry, next + i));
        next += count;
    }
}
