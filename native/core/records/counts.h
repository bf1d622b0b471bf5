/*
 * Finds damage without checksums, from the numbers of calls and entries and the header's count of calls.
 *
 * This serves files of version 1 and files that are not packed. A process can exit while each of its threads is in
 * the middle of one record, so that much may be missing from a sound file.
 */
#pragma once

#include "base/map.h"
#include "records/framing.h"

struct counts {
    uint32_t version;
    uint64_t header_calls;
    bool claims_all; /* the header says that the file holds the whole process */
    bool entries_may_jump;
    bool is_before_window;
    bool knows_next_entry, knows_first_call;
    uint64_t next_entry;
    uint64_t entries_begun;       /* by the calls' account */
    uint64_t first_call;          /* from this number on, all calls should be there */
    uint64_t call_count, call_sum; /* of those calls, and of their numbers */
    number_vector edge_calls;     /* the calls of a flight recorder's window, until `first_call` is known */
    struct map edge_threads;
    struct map last_calls; /* of each thread that was seen */
    struct map_slot *latest; /* of `last_calls`: the last that was put, or NULL */
    uint64_t zero_bytes, largest_record, unfinished;
    byte_vector damage; /* the reason, with a NUL, once damage is found */
};

void counts_start(struct counts *counts, const struct file_header *header);
void counts_free(struct counts *counts);
/* Takes whole records. Returns the offset of the first that cannot be right, or `size`. */
size_t counts_add(struct counts *counts, const uint8_t *data, size_t size);
/* Sets `damage` if more is missing than threads can have left unwritten. */
void counts_finish(struct counts *counts);
