/* The recording's layout. docs/format.md explains it, and trace/layout.py mirrors it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define FILE_MAGIC "\x89PUSH\r\n\x1a"
#define FILE_SUFFIX ".pushtrace"

enum { FORMAT_VERSION = 1, RECORD_ALIGNMENT = 8, RECORD_MAX_SIZE = 16 << 20 };

enum file_flag {
    FILE_EXITED = 1 << 0,      /* the process reached exit with its relay drained */
    FILE_USED_DRIVER = 1 << 1, /* it made an NVIDIA ioctl */
    FILE_FULL = 1 << 2,        /* the file could not grow, so `end` overshoots it */
    FILE_TRAP = 1 << 3,
    FILE_RELAY = 1 << 4,
    FILE_PACKED = 1 << 5, /* this and the next two are set by the Python side */
    FILE_TRIMMED = 1 << 6,
    FILE_REDACTED = 1 << 7,
};

struct file_header {
    char magic[8];
    uint32_t version;
    uint32_t size;
    _Atomic uint32_t flags;
    uint32_t pid;
    uint64_t start_ticks;
    uint64_t start_monotonic_ns;
    uint64_t start_realtime_ns;
    _Atomic double ns_per_tick;
    _Atomic uint64_t lost; /* entries and other records that should be here and are not */

    /* Every call moves these two, so they have a cache line to themselves. */
    _Atomic uint64_t end;
    _Atomic uint64_t calls;
    uint64_t reserved[6];
};

enum record_type {
    RECORD_UNFINISHED,
    RECORD_FACT, /* text: key=value */
    RECORD_NOTE, /* text */
    RECORD_GPU,
    RECORD_CHANNEL,
    RECORD_API,
    RECORD_KERNEL,
    RECORD_CALL,
    RECORD_ENTRY,
    RECORD_EMPTY_DOORBELL,
    RECORD_IOCTL,
    RECORD_PACK, /* written by the Python side */
};

struct record {
    uint32_t size; /* with this header, without the padding that aligns the next record */
    _Atomic uint16_t type;
    uint16_t flags;
};

enum { NOTE_WARNING = 1 << 0 };

struct gpu_record {
    struct record record;
    uint64_t index;
    char name[];
};

enum { CHANNEL_MAX_ENGINES = 4 };

struct channel_record {
    struct record record;
    uint64_t ring_address;
    uint32_t number;
    uint32_t gpu;
    uint32_t token;
    uint32_t ring_entries;
    uint32_t client;
    uint32_t handle;
    uint32_t host_class;
    uint32_t reserved;
    uint32_t engine_classes[CHANNEL_MAX_ENGINES];
};

enum api_kind {
    API_OTHER,
    API_QUERY, /* never submits */
    API_WAIT,
    API_LAUNCH,
    API_GRAPH_LAUNCH,
    API_COPY,
    API_MEMSET,
};

struct api_record {
    struct record record;
    uint32_t id;
    uint32_t kind;
    char text[]; /* the name, NUL, the signature */
};

struct kernel_record {
    struct record record;
    uint64_t handle;
    uint64_t same_as; /* unless 0, the handle whose name this one has */
    char name[];
};

/* Committed when the call begins and completed in place, so one that never returns is seen too. */
struct call_record {
    struct record record;
    uint64_t number;
    uint64_t begin_ticks;
    _Atomic uint64_t end_ticks; /* written last; 0 until the call returns */
    uint64_t first_entry;       /* the entries that appeared, from any thread, while it ran */
    uint32_t entry_count;
    uint32_t thread;
    int32_t result;
    uint16_t api;
    uint16_t depth;
    uint64_t arguments[]; /* then the text argument, if the signature has one */
};

enum entry_flag {
    ENTRY_UNREADABLE = 1 << 0,    /* its segment was not mapped for the CPU */
    ENTRY_FETCHED_EARLY = 1 << 1, /* a busy channel had taken it before it was copied */
};

struct entry_record {
    struct record record;
    uint64_t number;
    uint64_t entry;
    uint64_t address;
    uint64_t ticks;
    uint64_t doorbell; /* this, `call` and `thread` are 0 unless the doorbell was trapped */
    uint64_t call;
    uint32_t thread;
    uint32_t channel;
    uint8_t commands[];
};

struct empty_doorbell_record {
    struct record record;
    uint64_t ticks;
    uint64_t call;
    uint32_t thread;
    uint32_t gpu;
    uint32_t token;
    uint32_t reserved;
};

enum ioctl_flag {
    IOCTL_UVM = 1 << 0,
    IOCTL_HAS_STATUS = 1 << 1,
    IOCTL_SIZE_ASSUMED = 1 << 2, /* the size is an older release's: this one is not in the table */
};

/* Completed in place, like a call. */
struct ioctl_record {
    struct record record;
    uint64_t begin_ticks;
    _Atomic uint64_t end_ticks;
    uint64_t call;
    uint32_t thread;
    uint32_t request;
    int32_t result; /* the return value, or minus errno */
    uint32_t status;
    uint32_t arguments_size;
    uint32_t reserved;
    uint8_t bytes[]; /* the argument structure, then the parameters that it points to */
};

_Static_assert(sizeof(struct file_header) == 128, "the format is frozen");
_Static_assert(sizeof(struct channel_record) == 64, "the format is frozen");
_Static_assert(sizeof(struct call_record) == 56, "the format is frozen");
_Static_assert(sizeof(struct entry_record) == 64, "the format is frozen");
_Static_assert(sizeof(struct empty_doorbell_record) == 40, "the format is frozen");
_Static_assert(sizeof(struct ioctl_record) == 56, "the format is frozen");
