/*
 * The few facts about NVIDIA's interfaces that capture needs: numbers and member offsets, from
 * open-gpu-kernel-modules (nvos.h, nv_escape.h, alloc_channel.h) and open-gpu-doc (dev_pbdma, dev_ram).
 * Only the leading members of each structure are declared. Where a member has moved between releases,
 * parameter_sizes.h chooses its place.
 */
#pragma once

#include "base/base.h"

enum {
    NV_IOCTL_MAGIC = 'F',
    NV_ESC_RM_ALLOC_MEMORY = 0x27,
    NV_ESC_RM_FREE = 0x29,
    NV_ESC_RM_CONTROL = 0x2a,
    NV_ESC_RM_ALLOC = 0x2b,
    NV_ESC_RM_VID_HEAP_CONTROL = 0x4a,
    NV_ESC_RM_MAP_MEMORY = 0x4e,
    NV_ESC_RM_UNMAP_MEMORY = 0x4f,
    NV_ESC_RM_MAP_MEMORY_DMA = 0x57,
    NV_ESC_CHECK_VERSION_STR = 0xd2,
    NV_ESC_IOCTL_XFER_CMD = 0xd3,

    UVM_UNREGISTER_GPU_VASPACE = 26,
    UVM_REGISTER_CHANNEL = 27,
    UVM_MAP_EXTERNAL_ALLOCATION = 33,
    UVM_FREE = 34,
    UVM_UNREGISTER_GPU = 38,
    UVM_CREATE_EXTERNAL_RANGE = 73,
    UVM_LAST_PLAIN_COMMAND = 2047,
    UVM_INITIALIZE = 0x30000001,
    UVM_DEINITIALIZE = 0x30000002,

    NV2080_CTRL_CMD_GPU_GET_NAME_STRING = 0x20800110,
    NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN = 0xc36f0108,
    NV906F_CTRL_CMD_RESET_CHANNEL = 0x906f0102,
    NV906F_CTRL_CMD_GET_MMU_FAULT_INFO = 0x906f0106,
    NV83DE_CTRL_CMD_READ_MMU_FAULT_INFO = 0x83de0328,

    NV01_ROOT_CLIENT = 0x0041,
    NV01_DEVICE_0 = 0x0080,
    GT200_DEBUGGER = 0x83de,
    HOPPER_CHANNEL_GPFIFO_A = 0xc86f,

    NVOS32_FUNCTION_FREE = 3,
    NV_OK = 0,
    NV_MAX_DEVICES = 32,
    NV_MAX_SUBDEVICES = 8,

    USERMODE_BYTES = 64 << 10,
    USERMODE_DOORBELL = 0x90,
    USERD_BYTES = 512,
    USERD_GP_GET = 0x88,
    USERD_GP_PUT = 0x8c,
};

/* A class's low byte is its family and its high byte its generation, so GPUs to come match too. */
static inline bool class_is(uint32_t number, uint32_t family)
{
    enum { FIRST_WITH_DOORBELL = 0xc300, LAST_CLASS = 0xffff };
    return number >= FIRST_WITH_DOORBELL && number <= LAST_CLASS && (number & 0xff) == family;
}

enum class_family { USERMODE_FAMILY = 0x61, CHANNEL_FAMILY = 0x6f };

/* A GPFIFO entry: a pushbuffer segment's place and length or, with length 0, a control operation. */
enum { GP_OPCODE_SET_PB_SEGMENT_EXTENDED_BASE = 4, GP_ENTRY_MOST_BYTES = 0x1fffff * sizeof(uint32_t) };

static inline uint64_t gp_entry_address(uint64_t entry)
{
    return entry & 0xfffffffffc;
}

static inline size_t gp_entry_bytes(uint64_t entry)
{
    return (entry >> 42 & 0x1fffff) * sizeof(uint32_t);
}

/* Whether it is fetched only after all before it has run, or only for some subdevices. */
static inline bool gp_entry_is_conditional(uint64_t entry)
{
    return entry >> 63 || entry & 1;
}

/* The same entry, for commands at another place below 2^40. */
static inline uint64_t gp_entry_moved(uint64_t entry, struct range commands)
{
    return (entry & (uint64_t)3 << 40) | commands.start | commands.length / sizeof(uint32_t) << 42;
}

static inline uint32_t gp_entry_opcode(uint64_t entry)
{
    return entry >> 32 & 0xff;
}

static inline uint64_t gp_entry_extended_base(uint64_t entry)
{
    return (entry >> 8 & 0x1ffff) << 40;
}

union rm_arguments {
    struct { /* nv_ioctl_xfer_t, which wraps an escape */
        uint32_t escape, size;
        uint64_t pointer;
    } transfer;
    struct { /* NVOS00 */
        uint32_t client, parent, object, status;
    } free;
    struct { /* NVOS21 and NVOS64; the status is the last member, and has moved */
        uint32_t client, parent, object, class_number;
        uint64_t parameters;
        uint32_t tail[6];
    } alloc;
    struct { /* NVOS02 */
        uint32_t client, parent, object, class_number, flags;
        uint64_t memory, limit;
        uint32_t status;
    } alloc_memory;
    struct { /* NVOS54 */
        uint32_t client, object, command, flags;
        uint64_t parameters;
        uint32_t parameters_size, status;
    } control;
    struct { /* NVOS33, with the descriptor to be mapped */
        uint32_t client, device, memory;
        uint64_t offset, length, cookie;
        uint32_t status, flags;
        int32_t fd;
    } map;
    struct { /* NVOS34 */
        uint32_t client, device, memory;
        uint64_t address;
        uint32_t status;
    } unmap;
    struct { /* NVOS32, as it is for a free */
        uint32_t client, parent, function, address_space, heap_number, status;
        uint64_t total_bytes, free_bytes;
        uint32_t owner, memory;
    } heap;
    struct { /* NVOS46 */
        uint32_t client, device, address_space, memory;
    } map_dma;
};

/* nv_ioctl_rm_api_version_t, which every release shares. */
struct version_query {
    uint32_t command, reply;
    char version[64];
};

enum { NV_RM_API_VERSION_CMD_QUERY = '2' };

/* Release 610 put a member into NV_CHANNEL_ALLOC_PARAMS, ahead of those that say where USERD is. */
enum channel_layout { CHANNEL_LAYOUT_515, CHANNEL_LAYOUT_610, CHANNEL_LAYOUTS };

struct channel_parameters {
    uint32_t error_notifier, unused_buffer;
    uint64_t ring_address;
    uint32_t ring_entries, flags, context_share, address_space;
    union {
        struct {
            uint32_t userd_memory[NV_MAX_SUBDEVICES];
            uint64_t userd_offset[NV_MAX_SUBDEVICES];
        } since_515;
        struct {
            uint32_t handle_address_space, userd_memory[NV_MAX_SUBDEVICES];
            uint64_t userd_offset[NV_MAX_SUBDEVICES];
        } since_610;
    };
};

_Static_assert(offsetof(struct channel_parameters, since_515.userd_offset) == 64, "NV_CHANNEL_ALLOC_PARAMS");
_Static_assert(offsetof(struct channel_parameters, since_610.userd_offset) == 72, "NV_CHANNEL_ALLOC_PARAMS");

struct gpu_name_parameters {
    uint32_t encoding; /* 0 is ASCII */
    char name[64];
};

/* NvNotification. RM writes one at the start of a channel's error notifier when it stops the channel. */
struct notification {
    uint64_t time;
    uint32_t xid;
    uint16_t engine, status;
};

enum { NOTIFICATION_FAILED = 0xffff, XID_GRAPHICS_EXCEPTION = 13, XID_MMU_FAULT = 31, XID_CHANNEL_RESET = 43 };
enum { XID_CHANNEL_REMOVED = 45 };

/* NV83DE_CTRL_DEBUG_READ_MMU_FAULT_INFO_PARAMS. RM refuses a control whose parameters have another size. */
struct context_faults {
    struct {
        uint64_t address;
        uint32_t type, access;
    } at[4];
    uint32_t count;
};

/* NV906F_CTRL_GET_MMU_FAULT_INFO_PARAMS */
struct channel_fault {
    uint32_t address_high, address_low, type;
    char description[32];
};

/* One GPU in one of UVM's address spaces. */
struct uvm_space {
    uint8_t uuid[16];
    int node;
};

/* How UVM_REGISTER_CHANNEL's parameters start. Those that unregister a GPU start with its UUID too. */
struct uvm_channel_head {
    uint8_t uuid[16];
    uint32_t control_node, client, channel;
};

/* How UVM_MAP_EXTERNAL_ALLOCATION's parameters start and end. The list of GPUs between them has grown. */
struct uvm_map_head {
    uint64_t base, length, offset;
    uint8_t uuid[16];
    uint32_t mapping_type;
};

struct uvm_map_tail {
    uint64_t gpu_count;
    int32_t control_node;
    uint32_t client, memory, status;
};
