/* Commands, shaped like those that libcuda sends to Hopper. The other generations get the same. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum { KERNEL_REGISTERS = 16, KERNEL_LOCAL_BYTES = 0x240, QMD_OFFSET = 0x400 };

/* Who sent an entry, as the operands of host NOPs. log.py reads it back. */
struct tag {
    char magic[8];
    uint64_t stream;
    uint32_t thread, ordinal;
    char api[32]; /* empty outside any exported function */
};

_Thread_local struct call current_call;

static uint32_t upper(uint64_t address)
{
    return (uint32_t)(address >> 32);
}

static uint32_t lower(uint64_t address)
{
    return (uint32_t)address;
}

static void push(struct submission *submission, enum packet_form form, enum subchannel subchannel,
                 unsigned method, const void *data, size_t size)
{
    size_t count = round_up(size, sizeof(uint32_t)) / sizeof(uint32_t);

    if ((size_t)(submission->end - submission->start + 1) + count > LARGEST_SUBMISSION / sizeof(uint32_t))
        fake_die("a submission is too large");
    *submission->end++ = (uint32_t)form << PACKET_FORM_SHIFT | (uint32_t)count << PACKET_COUNT_SHIFT |
                         (uint32_t)subchannel << PACKET_SUBCHANNEL_SHIFT |
                         method / (uint32_t)sizeof(uint32_t);
    submission->end[count - 1] = 0;
    memcpy(submission->end, data, size);
    submission->end += count;
}

void push_packet(struct submission *submission, enum subchannel subchannel, unsigned method,
                 const uint32_t *values, size_t count)
{
    push(submission, INCREASING, subchannel, method, values, count * sizeof *values);
}

void push_tag(struct submission *submission)
{
    struct tag tag = {"FAKETAG", submission->label, (uint32_t)gettid(), current_call.ordinal, ""};

    snprintf(tag.api, sizeof tag.api, "%s", current_call.api ? current_call.api : "");
    push(submission, NON_INCREASING, SUBCHANNEL_HOST, HOST_NOP, &tag, sizeof tag);
}

void push_inline(struct submission *submission, uint64_t to, const void *data, size_t size)
{
    const size_t largest = PACKET_COUNT_MASK * sizeof(uint32_t);

    PUSH(submission, SUBCHANNEL_COMPUTE, INLINE_OFFSET_OUT_UPPER, upper(to), lower(to));
    PUSH(submission, SUBCHANNEL_COMPUTE, INLINE_LINE_LENGTH_IN, (uint32_t)size, 1);
    PUSH(submission, SUBCHANNEL_COMPUTE, INLINE_LAUNCH_DMA, INLINE_PITCH_NO_MEMBAR);
    for (size_t done = 0; done < size; done += largest)
        push(submission, NON_INCREASING, SUBCHANNEL_COMPUTE, INLINE_LOAD_DATA, (const uint8_t *)data + done,
             size - done < largest ? size - done : largest);
    /* The last cut wins, which for a launch is in the middle of its QMD. */
    if (fake_config()->split_packets && size > sizeof(uint32_t) && size <= largest)
        submission->cut = submission->end - (size / sizeof(uint32_t) + 1) / 2;
}

void push_copy(struct submission *submission, uint64_t to, uint64_t from, size_t size)
{
    PUSH(submission, SUBCHANNEL_COPY, COPY_OFFSET_IN_UPPER, upper(from), lower(from), upper(to), lower(to));
    PUSH(submission, SUBCHANNEL_COPY, COPY_LINE_LENGTH_IN, (uint32_t)size);
    PUSH(submission, SUBCHANNEL_COPY, COPY_LAUNCH_DMA, DMA_NON_PIPELINED | DMA_PITCH);
}

void push_pattern(struct submission *submission, uint32_t value, size_t width)
{
    PUSH(submission, SUBCHANNEL_COPY, COPY_REMAP_CONST_A, value);
    PUSH(submission, SUBCHANNEL_COPY, COPY_REMAP_COMPONENTS,
         REMAP_X_FROM_CONST_A | (uint32_t)(width - 1) << REMAP_SIZE_SHIFT);
}

void push_fill(struct submission *submission, uint64_t to, uint32_t value, size_t width, size_t count)
{
    push_pattern(submission, value, width);
    PUSH(submission, SUBCHANNEL_COPY, COPY_OFFSET_OUT_UPPER, upper(to), lower(to));
    PUSH(submission, SUBCHANNEL_COPY, COPY_LINE_LENGTH_IN, (uint32_t)count);
    PUSH(submission, SUBCHANNEL_COPY, COPY_LAUNCH_DMA, DMA_NON_PIPELINED | DMA_FLUSH | DMA_PITCH | DMA_REMAP);
}

void push_lines(struct submission *submission, const CUDA_MEMCPY2D *lines, uint32_t flags)
{
    uint64_t to = lines->target.device, from = lines->source.device;

    PUSH(submission, SUBCHANNEL_COPY, COPY_OFFSET_IN_UPPER, upper(from), lower(from), upper(to), lower(to),
         (uint32_t)lines->source.pitch, (uint32_t)lines->target.pitch, (uint32_t)lines->width, (uint32_t)lines->height);
    PUSH(submission, SUBCHANNEL_COPY, COPY_LAUNCH_DMA, DMA_NON_PIPELINED | DMA_MULTI_LINE | flags);
}

void push_semaphore(struct submission *submission, uint64_t address, uint32_t value, uint32_t operation)
{
    PUSH(submission, SUBCHANNEL_HOST, SEM_ADDR_LO, lower(address), upper(address), value, 0,
         operation == SEM_RELEASE ? operation : operation | SEM_SWITCH_TSG);
}

void push_progress(struct submission *submission, uint32_t number)
{
    uint64_t address = submission->channel->progress;

    if (submission->channel->copy_only) {
        PUSH(submission, SUBCHANNEL_COPY, COPY_SEMAPHORE_A, upper(address), lower(address), number);
        PUSH(submission, SUBCHANNEL_COPY, COPY_LAUNCH_DMA, DMA_FLUSH | DMA_RELEASE_TIMESTAMP);
    } else {
        PUSH(submission, SUBCHANNEL_COMPUTE, REPORT_SEMAPHORE_A, upper(address), lower(address), number, 0);
    }
}

uint32_t qmd_pointer(uint64_t area)
{
    return (uint32_t)((area + QMD_OFFSET) >> QMD_ADDRESS_SHIFT);
}

void push_qmd(struct submission *submission, uint64_t area, const struct node *node, uint32_t qmd[QMD_WORDS])
{
    const CUlaunchConfig *shape = &node->shape;
    uint64_t shifted = area >> QMD_BANK_ADDRESS_SHIFT;
    uint32_t bank_size = (uint32_t)round_up(BANK_ARGUMENTS + node->argument_bytes, 16) >> QMD_BANK_SIZE_SHIFT;
    uint8_t bank[BANK_ARGUMENTS] = {0};

    qmd[QMD_TYPE] |= QMD_GRID_CTA << QMD_TYPE_SHIFT;
    qmd[QMD_BANKS_VALID] = 1;
    qmd[QMD_LOCAL_HIGH_SIZE] = KERNEL_LOCAL_BYTES;
    qmd[QMD_VERSION] = QMD_V04_00;
    memcpy(&qmd[QMD_GRID], shape->grid, sizeof shape->grid);
    qmd[QMD_BLOCK_XY] = shape->block[0] | shape->block[1] << 16;
    qmd[QMD_BLOCK_Z] = shape->block[2] | KERNEL_REGISTERS << QMD_REGISTERS_SHIFT;
    memcpy(&qmd[QMD_PROGRAM], &node->program, sizeof node->program);
    qmd[QMD_BANK0] = lower(shifted);
    qmd[QMD_BANK0 + 1] = upper(shifted) | bank_size << QMD_BANK_UPPER_BITS;

    memcpy(bank + BANK_BLOCK, shape->block, sizeof shape->block);
    memcpy(bank + BANK_GRID, shape->grid, sizeof shape->grid);
    memcpy(bank + BANK_SMS, &(uint32_t){SMS}, sizeof(uint32_t));
    memcpy(bank + BANK_PROGRAM, &node->program, sizeof node->program);
    push_inline(submission, area, bank, sizeof bank);
    push_inline(submission, area + BANK_ARGUMENTS, &node->arguments, node->argument_bytes);
    push_inline(submission, area + QMD_OFFSET, qmd, QMD_WORDS * sizeof *qmd);
}

void push_signal(struct submission *submission, uint64_t area, uint32_t action)
{
    PUSH(submission, SUBCHANNEL_COMPUTE, SEND_PCAS_A, qmd_pointer(area));
    PUSH(submission, SUBCHANNEL_COMPUTE, SEND_SIGNALING_PCAS2_B, action);
}
