/* The kernel module's interface. Layouts and numbers are facts from NVIDIA's
 * open-gpu-kernel-modules. They are deliberately not shared with native/, so that a mistake
 * there cannot cancel out here. */
#ifndef FAKE_ABI_H
#define FAKE_ABI_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define RM_REQUEST(escape, size) _IOC(_IOC_READ | _IOC_WRITE, 'F', escape, size)

enum { KIB = 1 << 10, MIB = 1 << 20, PAGE = 4 * KIB, VIDEO_PAGE = 2 * MIB };

enum rm_escape {
    ESC_RM_ALLOC_MEMORY = 0x27,
    ESC_RM_FREE = 0x29,
    ESC_RM_CONTROL = 0x2a,
    ESC_RM_ALLOC = 0x2b,
    ESC_RM_VID_HEAP_CONTROL = 0x4a,
    ESC_RM_MAP_MEMORY = 0x4e,
    ESC_RM_UNMAP_MEMORY = 0x4f,
    ESC_RM_UPDATE_DEVICE_MAPPING_INFO = 0x5e,
    ESC_CARD_INFO = 0xc8,
    ESC_REGISTER_FD = 0xc9,
    ESC_CHECK_VERSION_STR = 0xd2,
};

enum rm_status {
    NV_OK = 0,
    NV_ERR_INSUFFICIENT_RESOURCES = 0x1a,
    NV_ERR_INVALID_ARGUMENT = 0x1f,
    NV_ERR_INVALID_CLASS = 0x22,
    NV_ERR_NO_MEMORY = 0x51,
    NV_ERR_NOT_SUPPORTED = 0x56,
    NV_ERR_OBJECT_NOT_FOUND = 0x57,
};

/* The classes that differ between generations are in config.h. */
enum rm_class {
    CLASS_HOST_MEMORY = 0x3e,
    CLASS_VIDEO_MEMORY = 0x40,
    CLASS_CLIENT = 0x41,
    CLASS_REGISTERED_MEMORY = 0x71,
    CLASS_DEVICE = 0x80,
    CLASS_IMPORTED_MEMORY = 0xfb,
    CLASS_SUBDEVICE = 0x2080,
    CLASS_DEBUGGER = 0x83de,
    CLASS_CONTEXT_SHARE = 0x9067,
    CLASS_ADDRESS_SPACE = 0x90f1,
    CLASS_CHANNEL_GROUP = 0xa06c,
};

#define CTRL_GPU_GET_ID_INFO_V2 0x205u
#define CTRL_GPU_GET_CLASSLIST_V2 0x800292u
#define CTRL_GPU_GET_NAME_STRING 0x20800110u
#define CTRL_GPU_GET_GID_INFO 0x2080014au
#define CTRL_TIMER_GET_CORRELATION 0x20800406u
#define CTRL_GR_GET_GPC_MASK 0x2080122au
#define CTRL_GR_GET_TPC_MASK 0x2080122bu
#define CTRL_FB_GET_INFO_V2 0x20801303u
#define CTRL_CE_GET_ALL_CAPS 0x20802a0au
#define CTRL_DEBUG_READ_MMU_FAULTS 0x83de0328u
#define CTRL_RESET_CHANNEL 0x906f0102u
#define CTRL_GPFIFO_SCHEDULE 0xa06c0101u
#define CTRL_GET_WORK_SUBMIT_TOKEN 0xc36f0108u

enum { ENGINE_GRAPHICS = 1, ENGINE_COPY2 = 0xb };
enum { MAP_ACCESS_READ_WRITE = 0, MAP_ACCESS_WRITE_ONLY = 2 };

struct rm_alloc {
    uint32_t client, parent, handle, class;
    void *params, *rights;
    uint32_t params_size, flags, status;
};

/* NVOS21, the older form. Only the recorder uses it. */
struct rm_short_alloc {
    uint32_t client, parent, handle, class;
    void *params;
    uint32_t params_size, status;
};

/* NVOS02 and a descriptor. With it, the GPU gets pages that the process already has. */
struct rm_alloc_memory {
    uint32_t client, parent, handle, class, flags;
    void *memory;
    uint64_t limit;
    uint32_t status, unused;
    int32_t fd;
};

enum { HEAP_FREE = 3, HEAP_HANDLE_PROVIDED = 1 };

/* NVOS32, as it is for a free. */
struct rm_heap {
    uint32_t client, parent, function, address_space, heap_number, status;
    uint64_t total_bytes, free_bytes;
    uint32_t owner, memory, flags, rest[33];
};

struct rm_free {
    uint32_t client, parent, handle, status;
};

struct rm_control {
    uint32_t client, handle, command, flags;
    void *params;
    uint32_t params_size, status;
};

struct rm_map {
    uint32_t client, device, memory;
    uint64_t offset, length, cookie;
    uint32_t status, flags;
    int32_t fd;
};

struct rm_unmap {
    uint32_t client, device, memory;
    uint64_t cookie;
    uint32_t status, flags;
};

struct rm_update_mapping {
    uint32_t client, device, memory;
    uint64_t old_cookie, new_cookie;
    uint32_t status;
};

struct device_params {
    uint32_t device_id, client_share, unused[12];
};

struct usermode_params {
    uint8_t bar1_mapping, privileged;
};

struct group_params {
    uint32_t error, ecc_error, address_space, engine, unused[3];
};

struct name_params {
    uint32_t flags;
    char name[128];
};

struct gid_params {
    uint32_t index, flags, length;
    uint8_t data[256];
};

struct id_params {
    uint32_t gpu_id, flags, device_id, unused[5];
};

struct gpc_params {
    uint64_t route[2];
    uint32_t mask;
};

struct tpc_params {
    uint64_t route[2];
    uint32_t gpc, mask;
};

/* The list is shorter before release 580. */
struct memory_info_params {
    uint32_t count;
    struct {
        uint32_t index, data;
    } list[128];
};
enum { MEMORY_INFO_FREE_KIB = 0x16 };

struct copy_caps_params {
    uint16_t caps[64];
    uint64_t present;
};

struct correlation_params {
    uint8_t cpu_clock, count;
    struct {
        uint64_t cpu, gpu;
    } samples[16];
};
enum { CPU_CLOCK_TSC = 2 };

struct version_query {
    uint32_t command, reply;
    char version[64];
};

struct card {
    uint32_t valid, domain;
    uint8_t bus, slot;
    uint32_t unused, gpu_id, unused_too[9], minor, name[3];
};
enum { MAX_CARDS = 32 };

/* What RM writes to a channel's error notifier when it stops the channel. */
struct notification {
    uint32_t time[2], error;
    uint16_t engine;
    _Atomic uint16_t status;
};
enum { ERROR_MMU_FAULT = 31, ERROR_CHANNEL_RESET = 43, NOTIFICATION_FAILED = 0xffff };

/* The faults of a context's kernels, as its debugger object gives them. */
struct mmu_faults {
    struct {
        uint64_t address;
        uint32_t type, access;
    } list[4];
    uint32_t count;
};
enum { FAULT_PTE = 2, ACCESS_WRITE = 1 };

/* These two grew between releases. Only their first members are spelled out, as release 580 has them. */
struct memory_params {
    uint32_t owner, type, flags, unused[13];
    uint64_t size, alignment, offset, limit;
};

struct channel_params {
    uint32_t error, ring_memory;
    uint64_t ring_address;
    uint32_t ring_entries, flags, context_share, address_space, userd_memory[8];
    uint64_t userd_offset[8];
};

_Static_assert(sizeof(struct rm_alloc) == 48, "NVOS64_PARAMETERS");
_Static_assert(sizeof(struct rm_map) == 56, "NVOS33_PARAMETERS and a descriptor");
_Static_assert(sizeof(struct device_params) == 56, "NV0080_ALLOC_PARAMETERS");
_Static_assert(sizeof(struct card) == 72 && offsetof(struct card, minor) == 56, "nv_ioctl_card_info_t");
_Static_assert(offsetof(struct memory_params, size) == 64, "NV_MEMORY_ALLOCATION_PARAMS");
_Static_assert(offsetof(struct channel_params, userd_offset) == 64, "NV_CHANNEL_ALLOC_PARAMS");

/* The bits of FAKE_MOVED_MEMBERS. Each puts a new member of 8 bytes ahead of one that is read. */
enum { MOVED_CHANNEL = 1, MOVED_USERD_OFFSET = 2, MOVED_UVM_TAIL = 4, NEW_MEMBER_SIZE = 8 };

/* Where a channel's parameters have their first members, hUserdMemory and userdOffset. */
struct channel_layout {
    size_t head, userd_memory, userd_offset;
};

static inline struct channel_layout channel_layout(unsigned release, uint64_t moved)
{
    size_t head = moved & MOVED_CHANNEL ? NEW_MEMBER_SIZE : 0, gap = moved & MOVED_USERD_OFFSET ? NEW_MEMBER_SIZE : 0;

    /* Release 610 put hHandleVASpace at 32. */
    return (struct channel_layout){head, head + (release >= 610 ? 36 : 32), head + gap + (release >= 610 ? 72 : 64)};
}

static inline void channel_params_write(uint8_t *bytes, const struct channel_params *params, struct channel_layout at)
{
    memcpy(bytes + at.head, params, offsetof(struct channel_params, userd_memory));
    memcpy(bytes + at.userd_memory, params->userd_memory, sizeof params->userd_memory);
    memcpy(bytes + at.userd_offset, params->userd_offset, sizeof params->userd_offset);
}

static inline struct channel_params channel_params_read(const uint8_t *bytes, struct channel_layout at)
{
    struct channel_params params;

    memcpy(&params, bytes + at.head, offsetof(struct channel_params, userd_memory));
    memcpy(params.userd_memory, bytes + at.userd_memory, sizeof params.userd_memory);
    memcpy(params.userd_offset, bytes + at.userd_offset, sizeof params.userd_offset);
    return params;
}

static inline size_t group_params_size(unsigned release)
{
    return release >= 615 ? 28 : 20;
}

static inline size_t name_params_size(unsigned release)
{
    return release >= 595 ? 68 : 132;
}

static inline size_t memory_params_size(unsigned release)
{
    return release >= 545 ? 128 : 120;
}

static inline size_t channel_params_size(unsigned release)
{
    return release >= 610 ? 376 : release >= 570 ? 368 : release >= 535 ? 360 : 304;
}

static inline size_t memory_info_params_size(unsigned release)
{
    return release >= 580 ? sizeof(struct memory_info_params) : 460;
}

static inline size_t class_list_params_size(unsigned release)
{
    return release >= 580 ? 804 : 404;
}

static inline size_t address_space_params_size(unsigned release)
{
    return release >= 580 ? 56 : 48;
}

enum uvm_command {
    UVM_REGISTER_GPU_VASPACE = 25,
    UVM_UNREGISTER_GPU_VASPACE = 26,
    UVM_REGISTER_CHANNEL = 27,
    UVM_UNREGISTER_CHANNEL = 28,
    UVM_MAP_EXTERNAL_ALLOCATION = 33,
    UVM_FREE = 34,
    UVM_REGISTER_GPU = 37,
    UVM_VALIDATE_VA_RANGE = 72,
    UVM_CREATE_EXTERNAL_RANGE = 73,
    UVM_MM_INITIALIZE = 75,
    UVM_INITIALIZE = 0x30000001,
};

struct uvm_layout {
    size_t size, status_offset;
};

enum { UVM_LARGEST_PARAMS = 9264 + NEW_MEMBER_SIZE };

/* A UVM request carries no size, so both sides must know it. Size 0 is an unknown command. */
static inline struct uvm_layout uvm_layout(unsigned long command, unsigned release, uint64_t moved)
{
    typedef struct uvm_layout layout;
    size_t map_size = (release >= 550 ? 9264 : 1200) + (moved & MOVED_UVM_TAIL ? NEW_MEMBER_SIZE : 0);

    switch (command) {
    case UVM_REGISTER_GPU_VASPACE: return (layout){32, 28};
    case UVM_UNREGISTER_GPU_VASPACE: return (layout){20, 16};
    case UVM_REGISTER_CHANNEL: return (layout){56, 48};
    case UVM_UNREGISTER_CHANNEL: return release >= 590 ? (layout){12, 8} : (layout){28, 24};
    case UVM_MAP_EXTERNAL_ALLOCATION: return (layout){map_size, map_size - sizeof(uint32_t)};
    case UVM_FREE: return release >= 590 ? (layout){16, 8} : (layout){24, 16};
    case UVM_REGISTER_GPU: return (layout){40, 36};
    case UVM_VALIDATE_VA_RANGE:
    case UVM_CREATE_EXTERNAL_RANGE: return (layout){24, 16};
    case UVM_MM_INITIALIZE: return (layout){8, 4};
    case UVM_INITIALIZE: return (layout){16, 8};
    default: return (layout){0, 0};
    }
}

enum { UUID_SIZE = 16 };

/* How the commands that register a channel, an address space or a GPU begin. The last two have only the UUID. */
struct uvm_registration {
    uint8_t uuid[UUID_SIZE];
    int32_t control_fd;
    uint32_t client, channel;
};

/* UVM_MAP_EXTERNAL_ALLOCATION begins and ends with these; an array of varying size lies between. */
struct uvm_range {
    uint64_t base, length, offset;
};

struct uvm_map_tail {
    int32_t control_fd;
    uint32_t client, memory, status;
};

#endif
