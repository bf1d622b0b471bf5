#include "records/counts.h"

#define FIND_DAMAGE(counts, ...) (bytes_format(&(counts)->damage, __VA_ARGS__), bytes_append(&(counts)->damage, "", 1))

void counts_start(struct counts *counts, const struct file_header *header)
{
    uint32_t flags = header->flags;
    bool claims_all = (flags & (FILE_EXITED | FILE_FULL | FILE_TRIMMED)) == FILE_EXITED;
    bool has_window = flags & FILE_DROPPED;
    *counts = (struct counts){
        .version = header->version,
        .header_calls = header->calls,
        .claims_all = claims_all,
        .entries_may_jump = !claims_all || flags & FILE_PAUSED || header->lost,
        .is_before_window = has_window,
        .knows_next_entry = !has_window,
        .knows_first_call = !has_window,
        .first_call = 1,
    };
}

void counts_free(struct counts *counts)
{
    free(counts->edge_calls.at);
    free(counts->damage.at);
    map_clear(&counts->edge_threads);
    map_clear(&counts->last_calls);
}

static bool is_in_place(const struct counts *counts, uint16_t type)
{
    if (type == RECORD_PACK || (type >= RECORD_INDEX && type <= RECORD_STREAM_CHANNEL))
        return false;
    return counts->version > 1 || type <= RECORD_CODE || type == RECORD_WINDOW;
}

static void count_call(struct counts *counts, uint64_t number)
{
    if (number >= counts->first_call) {
        counts->call_count++;
        counts->call_sum += number;
    }
}

/* A thread's second call in the window took its number after the window began, so no later call was dropped. */
static void pass_edge(struct counts *counts, const struct call_record *call)
{
    vector_add(&counts->edge_calls, call->number);
    if (call->record.flags & RECORD_KEPT || !call->thread || !map_put(&counts->edge_threads, call->thread)->number++)
        return;
    counts->first_call = call->number;
    counts->knows_first_call = true;
    FOR_EACH(const uint64_t, number, &counts->edge_calls)
        count_call(counts, *number);
}

static struct map_slot *note_thread(struct counts *counts, uint64_t thread)
{
    if (!counts->latest || counts->latest->key != thread)
        counts->latest = map_put(&counts->last_calls, thread);
    return counts->latest;
}

static void add_call(struct counts *counts, const struct call_record *call)
{
    counts->entries_begun = larger(counts->entries_begun, call->first_entry);
    note_thread(counts, call->thread)->number = call->number;
    if (counts->knows_first_call)
        count_call(counts, call->number);
    else
        pass_edge(counts, call);
}

static void add_entry(struct counts *counts, uint64_t number)
{
    uint64_t expected = counts->knows_next_entry ? counts->next_entry : number;
    if (counts->entries_may_jump ? number < expected : number != expected)
        FIND_DAMAGE(counts, "entry %s is where entry %s should be", with_commas(number).text,
                    with_commas(expected).text);
    counts->knows_next_entry = true;
    counts->next_entry = end_of(number, 1);
}

static void add_record(struct counts *counts, const struct record_view *record)
{
    struct call_record call;
    struct entry_record entry;
    struct mark_record mark;
    struct ioctl_record ioctl;
    if (!is_in_place(counts, record->type))
        FIND_DAMAGE(counts, "a record of type %u is out of place", record->type);
    else if (record->type == RECORD_CALL && !counts->is_before_window && RECORD_READ(record, &call))
        add_call(counts, &call);
    else if (record->type == RECORD_ENTRY && !counts->is_before_window && RECORD_READ(record, &entry))
        add_entry(counts, entry.number);
    else if (record->type == RECORD_MARK && RECORD_READ(record, &mark))
        note_thread(counts, mark.thread);
    else if (record->type == RECORD_IOCTL && RECORD_READ(record, &ioctl))
        note_thread(counts, ioctl.thread);
    counts->is_before_window &= record->type != RECORD_WINDOW;
    counts->unfinished += record->type == RECORD_UNFINISHED;
}

size_t counts_add(struct counts *counts, const uint8_t *data, size_t size)
{
    size_t position = 0, used = 0;
    struct record_view record;
    while (next_record(data, size, &position, &record) == FRAMING_RECORD) {
        size_t start = (size_t)(record.bytes - data);
        add_record(counts, &record);
        if (counts->damage.count)
            return start;
        used += position - start;
        counts->largest_record = larger(counts->largest_record, position - start);
    }
    counts->zero_bytes += size - smaller(used, size);
    return size;
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The sum of the lowest `count` among the threads' last calls. */
static uint64_t sum_of_last_calls(struct counts *counts, uint64_t count)
{
    number_vector *numbers = &counts->edge_calls;
    numbers->count = 0;
    FOR_EACH_SLOT(slot, &counts->last_calls)
        vector_add(numbers, slot->number);
    if (numbers->count)
        qsort(numbers->at, numbers->count, sizeof *numbers->at, compare_numbers);
    uint64_t sum = 0;
    for (size_t i = 0; i < smaller(count, numbers->count); i++)
        sum += numbers->at[i];
    return sum;
}

/* A call that was never written must be the last that its thread began. The sums are modulo 2^64. */
static void check_calls(struct counts *counts, uint64_t threads)
{
    uint64_t first = counts->first_call, last = counts->header_calls, count = last < first ? 0 : last - first + 1;
    uint64_t sum = count % 2 ? count * (first + count / 2) : count / 2 * (first + last);
    uint64_t missing = count - counts->call_count, missing_sum = sum - counts->call_sum;
    if (missing > threads || (missing && (int64_t)missing_sum <= (int64_t)sum_of_last_calls(counts, missing)))
        FIND_DAMAGE(counts, "it has %s calls where its header counts %s", with_commas(counts->call_count).text,
                    with_commas(count).text);
    else if (!missing && missing_sum)
        FIND_DAMAGE(counts, "a call has the wrong number");
}

void counts_finish(struct counts *counts)
{
    uint64_t threads = larger(counts->last_calls.count, 1);
    uint64_t missing_entries = counts->entries_begun - smaller(counts->next_entry, counts->entries_begun);
    if (!counts->claims_all)
        return;
    if (counts->is_before_window)
        FIND_DAMAGE(counts, "the flight recorder's window is missing");
    else if (counts->zero_bytes > product(threads, counts->largest_record))
        FIND_DAMAGE(counts, "%s bytes of its records are zeros", with_commas(counts->zero_bytes).text);
    else if (counts->knows_first_call)
        check_calls(counts, threads);
    if (!counts->damage.count && !counts->entries_may_jump && counts->knows_next_entry &&
        missing_entries > counts->unfinished)
        FIND_DAMAGE(counts, "its last %s entries are missing", with_commas(missing_entries).text);
}
