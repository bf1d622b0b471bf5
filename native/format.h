/* The recording's layout. docs/format.md explains it. After a change, run `python -m tools.layout`. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define FILE_MAGIC "\x89PUSH\r\n\x1a"
#define FILE_SUFFIX ".pushtrace"

enum { FORMAT_VERSION = 2, RECORD_ALIGNMENT = 8, RECORD_MAX_SIZE = 16 << 20 };

enum file_flag {
    FILE_EXITED = 1 << 0,      /* the process reached exit with its relay drained */
    FILE_USED_DRIVER = 1 << 1, /* it made an NVIDIA ioctl */
    FILE_FULL = 1 << 2,        /* recording stopped before the process did, so `end` may overshoot the file */
    FILE_TRAP = 1 << 3,
    FILE_RELAY = 1 << 4,
    FILE_PACKED = 1 << 5, /* this and the next two are set by the Python side */
    FILE_TRIMMED = 1 << 6,
    FILE_REDACTED = 1 << 7,
    FILE_WATCH = 1 << 8,
    FILE_PAUSED = 1 << 9,   /* recording was paused at some time */
    FILE_DROPPED = 1 << 10, /* the flight recorder dropped old records; set by the Python side */
    /* These three come with FILE_FULL, and say why. */
    FILE_AT_MAX_SIZE = 1 << 11, /* the file reached `record --max-size` */
    FILE_AT_RESERVE = 1 << 12,  /* more would have used the free space that is left to the program */
    FILE_FAULTED = 1 << 13,     /* the file was truncated, or its file system refused a page */
    FILE_SALVAGED = 1 << 14,    /* a copy of the sound part of a damaged file; set by the Python side */
    FILE_CHOSEN_RANKS = 1 << 15, /* of a copy that is meant to hold only some ranks; set by the Python side */
    FILE_GPU_FAILED = 1 << 16,   /* a call returned a sticky error, or the driver stopped a channel */
    FILE_KEEPS_RESOURCES = 1 << 17, /* though it leaves calls out, it has those that made its streams and memory */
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

    /*
     * A flight recorder's file, if ring_bytes is not 0. Position P of the stream of records is at
     * RING_OFFSET + P % ring_bytes, from `oldest` up to `end`. Records that must outlive the ring are
     * moved, in order, to the `kept_bytes` that follow it. One store changes both members.
     */
    struct ring_state {
        _Alignas(16) uint64_t oldest;
        uint64_t kept_bytes;
    } ring;
    uint64_t ring_bytes;
    uint64_t ring_size; /* as the user asked for it; the ring has room to spare beyond that */
    /* Every time that the GPU had written by this moment is in the file. It is 0 in an older one. */
    _Atomic uint64_t sampled_ticks;
    uint32_t reserved;
    uint32_t checksum; /* in a packed file, the CRC-32 of the bytes before it; otherwise 0 */
};

enum { RING_OFFSET = 4096 };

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
    RECORD_PACK, /* written by the Python side, like the types from 64 up */
    RECORD_MARK,
    RECORD_PAUSE,
    RECORD_STACK,
    RECORD_CALL_SITE,
    RECORD_PROGRESS,
    RECORD_CODE,
    RECORD_OBJECT,
    RECORD_TIMES,
    RECORD_QUERIES,
    RECORD_ERROR,
    RECORD_WINDOW = 64,
    RECORD_INDEX, /* this and the rest make up the index that older packed files have, which readers step over */
    RECORD_INDEX_POINTER,
    RECORD_CHECKPOINT,
    RECORD_BINDINGS,
    RECORD_STREAM_CHANNEL,
};

/* For calls and entries. The lower flags of a record depend on its type. */
enum record_flag {
    RECORD_UNCHOSEN = 1 << 13,     /* set by the Python side: set-up that a trimmed file's calls need */
    RECORD_WHILE_PAUSED = 1 << 14, /* written only because it is set-up that later commands may need */
    RECORD_KEPT = 1 << 15,         /* such set-up: the flight recorder does not drop it */
};

/* The flight recorder keeps these, and records of any other type only if they have RECORD_KEPT. */
#define LASTING_RECORD_TYPES                                                                                  \
    (1u << RECORD_FACT | 1u << RECORD_NOTE | 1u << RECORD_GPU | 1u << RECORD_CHANNEL | 1u << RECORD_API | \
     1u << RECORD_KERNEL | 1u << RECORD_STACK | 1u << RECORD_OBJECT | 1u << RECORD_ERROR)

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

enum call_flag {
    CALL_HAS_POLLS = 1 << 0, /* a struct polls follows the arguments */
};

/* A run of like polls is one call, with the first one's beginning and the last one's end and result. */
struct polls {
    uint64_t count;
    uint64_t ticks; /* spent inside them */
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
    ENTRY_UNSEEN_RIVAL = 1 << 2,  /* a call that is not in the file was open too, and may have sent it */
    ENTRY_HAS_PROGRESS = 1 << 3,  /* a struct progress follows the commands, unaligned */
    ENTRY_HAS_TIMES = 1 << 4,     /* its times record comes later, though other entries may lie between */
};

/* The counter that libcuda has each channel release after each submission, as the GPU last wrote it. */
struct progress {
    uint64_t gpu_ns; /* when it did, on the GPU's clock; 0 if no counter could be read */
    uint32_t value;
    uint32_t submitted; /* the value that the channel's newest entry, this one included, will release */
};

struct entry_record {
    struct record record;
    uint64_t number;
    uint64_t entry;
    uint64_t address;
    uint64_t ticks;
    uint64_t doorbell; /* 0 in relay */
    uint64_t call;     /* with `thread`, known only if that is not 0 */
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

/* Compressed records follow. */
struct pack_record {
    struct record record;
    uint64_t expanded_size;
};

/* The last record of an older packed file. */
struct index_pointer_record {
    struct record record;
    uint64_t index_offset;
};

enum mark_kind { MARK_INSTANT, MARK_PUSH, MARK_POP, MARK_START, MARK_END };

/* A mark's flags hold the number of its NVTX domain. The default domain is 0, and `pushtrace.step` has its own. */
enum { MARK_DOMAIN_MASK = (1 << 12) - 1 };
enum { MARK_STEP_DOMAIN = 256 };

struct mark_record {
    struct record record;
    uint64_t ticks;
    uint64_t id; /* pairs a start with its end; for a push or pop, its depth in the thread and domain */
    uint32_t thread;
    uint32_t kind;
    char text[];
};

struct pause_record {
    struct record record;
    uint64_t ticks;
    uint64_t paused; /* 0 when recording resumes */
};

/*
 * Frames, innermost first, each as four fields that end in NUL: "python", file, line, function; or
 * "native", object file, the return address less that object's load bias in hex, nearest exported symbol.
 */
struct stack_record {
    struct record record;
    uint64_t id;
    char frames[];
};

/* An object file that native frames name: its path, NUL, and its GNU build id. It comes before them. */
struct object_record {
    struct record record;
    char text[];
};

/* Comes before its call's record, and after its stack's. */
struct call_site_record {
    struct record record;
    uint64_t call;
    uint64_t stack;
};

/* For a channel whose counter has moved since its last entry. */
struct progress_record {
    struct record record;
    uint64_t ticks;
    struct progress progress;
    uint32_t channel;
    uint32_t reserved;
};

/* What the copy engine was about to upload, for `record --code`. It comes after its entry. */
struct code_record {
    struct record record;
    uint64_t entry;
    uint64_t address;
    uint8_t bytes[];
};

enum stamp_kind {
    STAMP_PASSED = 1, /* an engine had done the methods before this place */
    STAMP_TRANSFER,   /* the same, and a copy or a fill follows */
    STAMP_SIGNAL,     /* the same, and the signals that start a graph follow */
    STAMP_KERNEL,     /* a QMD's kernel had ended */
};

struct stamp {
    uint64_t gpu_ns;  /* on the GPU's clock; 0 until it is known */
    uint32_t subject; /* a place in the entry's commands, in bytes, or a QMD's address divided by 256 */
    uint32_t kind;
};

/* The timestamps that were added to an entry on its way to the GPU. It is completed in place as they come. */
struct times_record {
    struct record record;
    uint64_t entry;
    uint64_t ticks; /* this and the next are one moment, near the stamps */
    uint64_t gpu_ns;
    struct stamp stamps[];
};

/* Calls of one function, on any thread, that were counted and have no records. It may still grow in place. */
struct queries_record {
    struct record record;
    uint64_t calls;
    uint64_t failures;
    uint32_t api;
    int32_t error; /* the result of one of the failures */
};

/* Each says what the members of an error record hold. The others are 0. */
enum error_source {
    ERROR_CALL = 1,  /* value: the call's number, or 0 if it has no record; code: its result; detail: its thread */
    ERROR_RESET,     /* gpu and channel: libcuda asked the kernel module to reset it */
    ERROR_NOTIFIER,  /* gpu and channel; value: the notifier's timestamp, as it is; code: the Xid; detail: the engine */
    ERROR_MMU_FAULT, /* gpu, and channel if known; value: the address; code: the type; detail: the access, or ~0 */
    ERROR_QUERY,     /* gpu: we asked for a context's MMU faults; code: RM's status; detail: how many there were */
};

/* One thing that the driver said about a failure on the GPU. */
struct error_record {
    struct record record;
    uint64_t ticks;
    uint64_t value;
    uint32_t source;
    uint32_t gpu;
    uint32_t channel;
    uint32_t code;
    uint32_t detail;
    uint32_t reserved;
    char text[]; /* the name of a call's function */
};

/* Where a flight recorder's window starts. Only kept set-up comes before it. */
struct window_record {
    struct record record;
    uint64_t first_sure_entry; /* the first that no dropped call can have sent */
};

_Static_assert(sizeof(struct file_header) == 128, "the format is frozen");
_Static_assert(sizeof(struct channel_record) == 64, "the format is frozen");
_Static_assert(sizeof(struct call_record) == 56, "the format is frozen");
_Static_assert(sizeof(struct entry_record) == 64, "the format is frozen");
_Static_assert(sizeof(struct empty_doorbell_record) == 40, "the format is frozen");
_Static_assert(sizeof(struct ioctl_record) == 56, "the format is frozen");
