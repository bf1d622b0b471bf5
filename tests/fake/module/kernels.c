/* What kernels compute. The GPU learns which one to run from its code alone, whoever has sent it. */
#include <string.h>

#include "module.h"

/* As native/recorder/freeze/reader.h describes it. */
union piece {
    struct {
        uint64_t address;
        uint32_t bytes, offset;
    };
    struct {
        uint64_t hash, set_bits;
    };
};

/* 0 if it has none. */
static uint32_t tag_of(unsigned gpu, uint64_t code)
{
    uint64_t size = uvm_contiguous(gpu, code, TAGGED_INSTRUCTIONS * INSTRUCTION_SIZE);
    const uint32_t *words = uvm_translate(gpu, code, size);

    for (size_t i = 0; words && i < size / sizeof *words && words[i]; i += INSTRUCTION_SIZE / sizeof *words)
        if (words[i + 1] >= TAG_READER && words[i + 1] < TAGS_END)
            return words[i + 1];
    return 0;
}

static uint64_t mixed(uint64_t word)
{
    word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
    return word ^ word >> 31;
}

static void read_piece(unsigned gpu, union piece *piece, uint64_t table, bool copies)
{
    const uint64_t *words = uvm_translate(gpu, piece->address, piece->bytes);
    void *copy = copies ? uvm_translate(gpu, table + piece->offset, piece->bytes) : NULL;
    uint64_t hash = 0, set_bits = 0;

    if (words && copy)
        memcpy(copy, words, piece->bytes);
    for (size_t i = 0; words && i < piece->bytes / sizeof *words; i++) {
        hash += mixed(words[i] + i * sizeof *words * UINT64_C(0x9e3779b97f4a7c15));
        set_bits |= words[i];
    }
    piece->hash = hash;
    piece->set_bits = set_bits;
}

static void run_reader(unsigned gpu, uint64_t bank, uint32_t blocks)
{
    const struct {
        uint64_t table, copies;
    } *arguments = uvm_translate(gpu, bank + BANK_ARGUMENTS, sizeof *arguments);
    union piece *pieces = arguments ? uvm_translate(gpu, arguments->table, blocks * sizeof *pieces) : NULL;

    for (size_t i = 0; pieces && i < blocks; i++)
        read_piece(gpu, &pieces[i], arguments->table, arguments->copies);
}

static uint32_t word_at(unsigned gpu, uint64_t array, uint32_t index)
{
    const uint32_t *word = uvm_translate(gpu, array + index * sizeof *word, sizeof *word);

    return word ? *word : 0;
}

static void run_on_arrays(unsigned gpu, uint64_t bank, enum kernel_tag tag)
{
    const struct array_arguments *arguments = uvm_translate(gpu, bank + BANK_ARGUMENTS, sizeof *arguments);
    uint32_t *target = arguments ? uvm_translate(gpu, arguments->target, arguments->count * sizeof *target) : NULL;
    unsigned long faults = uvm_faults;

    if (!target)
        return;

    uint64_t source = arguments->source;
    if (tag == TAG_FOLLOW)
        source = (uint64_t)word_at(gpu, source, 1) << 32 | word_at(gpu, source, 0);
    for (uint32_t i = 0; i < arguments->count && uvm_faults == faults; i++) {
        uint32_t term = tag == TAG_CLOCK ? (uint32_t)gpu_time() : word_at(gpu, source, tag == TAG_GATHER ? target[i] : i);

        target[i] = (tag == TAG_SET ? 0 : target[i] * arguments->factor) + term + tag;
    }
}

static void scale(unsigned gpu, const struct kernel_arguments *arguments)
{
    float factor, *values = uvm_translate(gpu, arguments->cell, arguments->floats * sizeof *values);

    memcpy(&factor, &arguments->value, sizeof factor);
    for (size_t i = 0; values && i < arguments->floats; i++)
        values[i] *= factor;
}

static void run_untagged(unsigned gpu, uint64_t bank, uint32_t threads)
{
    const struct kernel_arguments *arguments = uvm_translate(gpu, bank + BANK_ARGUMENTS, sizeof *arguments);
    uint32_t *cell = arguments ? uvm_translate(gpu, arguments->cell, sizeof *cell) : NULL;

    if (cell && arguments->floats == ONLY_COUNTS)
        *cell += threads;
    else if (cell && arguments->floats)
        scale(gpu, arguments);
    else if (cell)
        *cell = *cell * KERNEL_MULTIPLIER + arguments->value + threads;
}

void kernels_run(unsigned gpu, uint64_t code, uint64_t bank, uint32_t blocks, uint32_t threads)
{
    uint32_t tag = tag_of(gpu, code);

    if (tag == TAG_READER)
        run_reader(gpu, bank, blocks);
    else if (tag)
        run_on_arrays(gpu, bank, tag);
    else
        run_untagged(gpu, bank, threads);
}
