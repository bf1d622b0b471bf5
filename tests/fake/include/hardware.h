/* Registers, GPFIFO entries, packets and methods: facts from NVIDIA's class headers for Hopper. */
#ifndef FAKE_HARDWARE_H
#define FAKE_HARDWARE_H

#include <stdint.h>

enum { USERMODE_SIZE = 0x10000, USERMODE_TIME = 0x80, USERMODE_DOORBELL = 0x90 };
enum { USERD_SIZE = 0x200, USERD_GP_GET = 0x88, USERD_GP_PUT = 0x8c };
enum { TOKEN_RUNLIST_SHIFT = 16, TOKEN_CHANNEL_MASK = 0xfff };

/* An entry of length 0 is a control entry, with an opcode in place of its high address bits. */
enum {
    ENTRY_ADDRESS_BITS = 40,
    ENTRY_OPCODE_SHIFT = 32,
    ENTRY_OPCODE_MASK = 0xff,
    ENTRY_LEVEL_SHIFT = 41,
    ENTRY_LENGTH_SHIFT = 42,
    ENTRY_LENGTH_MASK = 0x1fffff,
    ENTRY_BASE_SHIFT = 8,
    ENTRY_BASE_MASK = 0x1ffff,
};
enum { OPCODE_NOP = 0, OPCODE_SET_EXTENDED_BASE = 4 };
#define ENTRY_ADDRESS_MASK ((UINT64_C(1) << ENTRY_ADDRESS_BITS) - sizeof(uint32_t))

enum {
    PACKET_FORM_SHIFT = 29,
    PACKET_COUNT_SHIFT = 16,
    PACKET_COUNT_MASK = 0x1fff,
    PACKET_SUBCHANNEL_SHIFT = 13,
    PACKET_SUBCHANNEL_MASK = 7,
    PACKET_METHOD_MASK = 0xfff,
};
enum packet_form { INCREASING = 1, NON_INCREASING = 3, IMMEDIATE = 4, INCREASE_ONCE = 5 };
enum subchannel { SUBCHANNEL_HOST = 0, SUBCHANNEL_COMPUTE = 1, SUBCHANNEL_COPY = 4 };

enum host_method {
    SET_OBJECT = 0x00,
    HOST_NOP = 0x08,
    SEM_ADDR_LO = 0x5c,
    SEM_ADDR_HI = 0x60,
    SEM_PAYLOAD_LO = 0x64,
    SEM_EXECUTE = 0x6c,
    HOST_WFI = 0x78,
    HOST_METHODS_END = 0x100,
};
enum { SEM_ACQUIRE = 0, SEM_RELEASE = 1, SEM_ACQUIRE_CIRC_GEQ = 3, SEM_OPERATION_MASK = 7 };
enum { SEM_SWITCH_TSG = 1 << 12, SEM_TIMESTAMP = 1 << 25 };

enum compute_method {
    WAIT_FOR_IDLE = 0x110,
    INLINE_LINE_LENGTH_IN = 0x180,
    INLINE_OFFSET_OUT_UPPER = 0x188,
    INLINE_LAUNCH_DMA = 0x1b0,
    INLINE_LOAD_DATA = 0x1b4,
    SHARED_MEMORY_WINDOW_A = 0x2a0,
    SEND_PCAS_A = 0x2b4,
    SEND_SIGNALING_PCAS2_B = 0x2c0,
    LOCAL_MEMORY_WINDOW_A = 0x7b0,
    REPORT_SEMAPHORE_A = 0x1b00,
    REPORT_SEMAPHORE_C = 0x1b08,
    REPORT_SEMAPHORE_D = 0x1b0c,
};
enum { INLINE_PITCH_NO_MEMBAR = 0x41, REPORT_WITHOUT_FLUSH = 1 << 2, REPORT_ONE_WORD = 1 << 28 };
enum { PCAS_SCHEDULE = 2, PCAS_DECREMENT = 7, PCAS_PREFETCH_SCHEDULE = 0xa, PCAS_ACTION_MASK = 0xf };

enum copy_method {
    COPY_SEMAPHORE_A = 0x240,
    COPY_SEMAPHORE_PAYLOAD = 0x248,
    COPY_LAUNCH_DMA = 0x300,
    COPY_OFFSET_IN_UPPER = 0x400,
    COPY_OFFSET_OUT_UPPER = 0x408,
    COPY_PITCH_IN = 0x410,
    COPY_PITCH_OUT = 0x414,
    COPY_LINE_LENGTH_IN = 0x418,
    COPY_LINE_COUNT = 0x41c,
    COPY_REMAP_CONST_A = 0x700,
    COPY_REMAP_COMPONENTS = 0x708,
};
enum {
    DMA_TRANSFER_MASK = 3,
    DMA_NON_PIPELINED = 2,
    DMA_FLUSH = 1 << 2,
    DMA_RELEASE = 1 << 3,
    DMA_RELEASE_TIMESTAMP = 2 << 3,
    DMA_SOURCE_PITCH = 1 << 7,
    DMA_PITCH = 3 << 7,
    DMA_MULTI_LINE = 1 << 9,
    DMA_REMAP = 1 << 10,
};
enum { REMAP_X_FROM_CONST_A = 4, REMAP_SIZE_SHIFT = 16, REMAP_SIZE_MASK = 3 };

/* A semaphore released with a timestamp. */
struct report {
    uint32_t payload, unused;
    uint64_t time;
};

/* QMD V04_00, as indices of 32-bit words. */
enum {
    QMD_WORDS = 96,
    QMD_ADDRESS_SHIFT = 8,
    QMD_TYPE = 0,
    QMD_RELEASE_FLAGS = 10, /* 16 bits for each release */
    QMD_LINKS = 11,
    QMD_BANKS_VALID = 13,
    QMD_DEPENDENTS = 14,
    QMD_LOCAL_HIGH_SIZE = 17,
    QMD_VERSION = 18,
    QMD_RELEASES = 20, /* four words for each: the address and the payload, with their lower halves first */
    QMD_GRID = 32,
    QMD_BLOCK_XY = 36,
    QMD_BLOCK_Z = 37,
    QMD_PROGRAM = 38,
    QMD_ARRIVE_LATCH = 46,
    QMD_WAIT_LATCH = 47,
    QMD_BANK0 = 48,
    QMD_CLUSTER = 67, /* a byte for each axis */
    QMD_GROUP_XY = 69, /* a cooperative launch's sizes */
    QMD_GROUP_Z = 70,
};
enum {
    QMD_TYPE_SHIFT = 23,
    QMD_TYPE_MASK = 7,
    QMD_GRID_CTA = 2,
    QMD_GRID_OF_CLUSTERS = 3,
    QMD_GRID_COOPERATIVE = 4,
    QMD_GRID_COOPERATIVE_CLUSTERS = 5,
    QMD_V04_00 = 0x40,
    QMD_REGISTERS_SHIFT = 16
};
enum { QMD_COUNTER_MASK = 0xffff, QMD_REQUIRE_SCHEDULING = 1 << 30, QMD_SELF_COPY = 1 << 26 };
enum { QMD_PROGRAM_UPPER_MASK = 0x1ffffff };
enum { QMD_ARRIVES = 1 << 28, QMD_WAITS = 1 << 29 };
enum { QMD_RELEASE_COUNT = 3, RELEASE_ENABLE = 1, RELEASE_ONE_WORD = 2, RELEASE_SIZE_MASK = 6, RELEASE_ADD = 1 << 4 };
/* Each dependent has a bit that enables it, and then its action. */
enum { QMD_DEPENDENT_COUNT = 2, QMD_DEPENDENT_SHIFT = 16, QMD_DEPENDENT_BITS = 5 };
enum { DEPENDENT_SCHEDULE = 1, DEPENDENT_DECREMENT = 4 };
enum { QMD_BANK_ADDRESS_SHIFT = 6, QMD_BANK_UPPER_BITS = 19, QMD_BANK_SIZE_SHIFT = 4 };

/* Constant bank 0, in bytes. */
enum { BANK_BLOCK = 0, BANK_GRID = 12, BANK_SMS = 0x10c, BANK_PROGRAM = 0x118, BANK_ARGUMENTS = 0x210 };

/* The fake GPU cannot run machine code. A kernel without a tag takes these arguments and computes
 * `*cell = *cell * KERNEL_MULTIPLIER + value + threads`, so a lost, repeated or reordered launch
 * changes the result. The demo's kernel differs: it multiplies `floats` floats by `value`. And with
 * ONLY_COUNTS there, a kernel just adds its threads, as those that take one pointer do. */
struct kernel_arguments {
    uint64_t cell;
    uint32_t value, floats;
};
enum { KERNEL_MULTIPLIER = 31 };
#define ONLY_COUNTS UINT32_MAX
#define SCALE_KERNEL_NAME "_Z5scalePffi"

/* A kernel has a tag if one of its first instructions has it as its immediate operand. */
enum kernel_tag {
    TAG_READER = 0xfa4e000, /* the recorder's `pushtrace_read` */
    TAG_MIX,                /* this and the rest are in kernels/arrays.cu, and take `array_arguments` */
    TAG_GATHER,
    TAG_FOLLOW,
    TAG_CLOCK,
    TAG_SET,
    TAGS_END,
};
enum { INSTRUCTION_SIZE = 16, TAGGED_INSTRUCTIONS = 64 };

struct array_arguments {
    uint64_t target;
    uint32_t factor, count;
    uint64_t source;
};

#endif
