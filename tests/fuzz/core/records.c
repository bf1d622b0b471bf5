/* An unpacked file: its header, and then records. The header's last bytes, which are spare, steer the pass. */
#include "tables.h"

enum { HEADER_BYTES = sizeof(struct file_header) };

static void count(const uint8_t *header, const uint8_t *records, size_t size)
{
    struct pass *pass = core_open_counts(header);
    REQUIRE(core_count_records(pass, records, size) <= (int64_t)size);
    if (!core_counted_damage(pass))
        core_finish(pass, true);
    REQUIRE(!core_counted_damage(pass) || strlen(core_counted_damage(pass)));
    core_close(pass);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < HEADER_BYTES)
        return 0;
    const uint8_t *records = data + HEADER_BYTES, *spare = records - 4;
    struct found_records found;
    core_find_records(records, size - HEADER_BYTES, NULL, &found);
    size = smaller(size - HEADER_BYTES, found.end);
    count(data, records, size);
    uint32_t want = ~(spare[0] | (uint32_t)(spare[3] >> 1) << 8);
    struct pass *pass = core_open_recording(data, want, (uint8_t)~spare[1]);
    for (size_t used = 0; used < size; take_batch(pass)) {
        int64_t more = core_read_records(pass, records + used, size - used, 1 + 64 * (size_t)(uint8_t)~spare[2]);
        REQUIRE(more > 0);
        used += (size_t)more;
        if (spare[3] & 1) {
            core_catch_up(pass);
            core_complete_call(pass, records + used % (size + 1), size - used % (size + 1));
        }
    }
    REQUIRE(core_finish(pass, size % 16) == 0);
    take_batch(pass);
    core_close(pass);
    return 0;
}
