/* Bare commands, after one word that chooses the architecture, how they are cut, and what is mapped. */
#include "tables.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < WORD)
        return 0;
    const uint8_t *commands = data + WORD, choices = data[1];
    size = (size - WORD) / WORD * WORD;
    size_t cut = WORD * (load_number(data + 2, 2) % (size / WORD + 1));
    uint32_t want = choices & 8 ? ~(uint32_t)WANT_DATA : UINT32_MAX;
    struct pass *pass = core_open_bare(architectures[data[0] % architectures_count].name, want);
    if (choices & 1) {
        core_map(pass, 0x200000000, 0x10000000);
        core_write(pass, 0x200000000 + cut, commands, cut);
        core_unmap(pass, 0x200000000 + size, cut);
    }
    if (choices & 2) {
        core_add_file(pass, "first", commands, cut);
        core_add_file(pass, "second", commands + cut, size - cut);
        while (core_run_files(pass, 1))
            take_batch(pass);
    } else {
        core_feed(pass, 1, commands, cut);
        take_batch(pass);
        core_feed(pass, choices & 4 ? 2 : 1, commands + cut, size - cut);
    }
    REQUIRE(core_finish(pass, true) == 0);
    take_batch(pass);
    core_close(pass);
    return 0;
}
