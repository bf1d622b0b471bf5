/* The methods and QMD fields that the recorder reads or writes: Hopper's classes CBC0 and C8B5, and QMD V04_00. */
#pragma once

#include "base/base.h"

enum { HOPPER_COMPUTE_A = 0xcbc0, HOPPER_DMA_COPY_A = 0xc8b5 };

enum packet_form { FORM_INCREMENTING = 1, FORM_NON_INCREMENTING = 3, FORM_IMMEDIATE = 4, FORM_INCREMENTING_ONCE = 5 };

static inline uint32_t packet_header(enum packet_form form, uint32_t subchannel, uint32_t offset, uint32_t count)
{
    return (uint32_t)form << 29 | count << 16 | subchannel << 13 | offset >> 2;
}

enum host_method { HOST_SET_OBJECT = 0, HOST_SEM_EXECUTE = 0x6c, FIRST_ENGINE_METHOD = 0x100 };

enum compute_method {
    COMPUTE_LINE_LENGTH_IN = 0x180, /* then the count of lines, and the address's upper and lower half */
    COMPUTE_LAUNCH_DMA = 0x1b0,
    COMPUTE_LOAD_INLINE_DATA = 0x1b4,
    COMPUTE_SEND_PCAS_A = 0x2b4,
    COMPUTE_SEND_SIGNALING_PCAS2_B = 0x2c0,
    COMPUTE_REPORT_SEMAPHORE_A = 0x1b00, /* then the address's lower half, and the payload */
    COMPUTE_REPORT_SEMAPHORE_D = 0x1b0c,
    COMPUTE_FIRST_MACRO_CALL = 0x3800,
};

enum copy_method {
    COPY_SEMAPHORE_A = 0x240, /* then the address's lower half, and the payload */
    COPY_LAUNCH_DMA = 0x300,
    COPY_OFFSET_IN_UPPER = 0x400,
    COPY_OFFSET_IN_LOWER = 0x404,
    COPY_OFFSET_OUT_UPPER = 0x408,
    COPY_OFFSET_OUT_LOWER = 0x40c,
    COPY_LINE_LENGTH_IN = 0x418,
};

enum {
    INLINE_PITCH_WITHOUT_BARRIER = 0x41,
    PCAS_ACTION_MASK = 0xf,
    PCAS_INVALIDATE_COPY_SCHEDULE = 3,
    PCAS_PREFETCH_SCHEDULE = 0xa,
    REPORT_TIMESTAMP_WITHOUT_FLUSH = 4,
    COPY_TRANSFER_MASK = 3,
    COPY_SEMAPHORE_MASK = 3 << 3,
    COPY_TIMESTAMP = 2 << 3,
    COPY_BOTH_PITCH = 3 << 7,
    COPY_MULTI_LINE_OR_REMAP = 3 << 9,
    COPY_EITHER_PHYSICAL = 3 << 12,
};

/* Indexes of words, and bits in them. */
enum {
    QMD_WORDS = 96,
    QMD_ADDRESS_SHIFT = 8,
    QMD_FLAGS_WORD = 0,
    QMD_TYPE_SHIFT = 23,
    QMD_TYPE_MASK = 7,
    QMD_GRID_CTA = 2,
    QMD_LAST_GRID_TYPE = 5,
    QMD_REQUIRE_SCHEDULING_PCAS = 1 << 30,
    QMD_RELEASE_WORD = 11,
    QMD_RELEASE_2_MASK = 0xffff,
    QMD_RELEASE_2_TIMESTAMP = 1, /* enabled, of four words, with no barrier */
    QMD_DEPENDENT_0_ENABLE = 1 << 16,
    QMD_DEPENDENT_1_ENABLE = 1 << 21,
    QMD_SELF_COPY_ON_COMPLETION = 1 << 26,
    QMD_DEPENDENT_POINTER_WORD = 14,
    QMD_VERSION_WORD = 18,
    QMD_VERSION_MASK = 0xff,
    QMD_V04_00 = 0x40,
    QMD_RELEASE_2_ADDRESS_WORD = 28, /* the lower half; then the upper half, and two words of payload */
    QMD_GRID_WORD = 32,
};

/* What a release of four words writes. */
struct timestamp_slot {
    _Alignas(16) uint32_t payload;
    uint32_t unused;
    uint64_t gpu_ns;
};
