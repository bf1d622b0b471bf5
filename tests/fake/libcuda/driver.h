/* The inside of the fake libcuda. */
#ifndef FAKE_DRIVER_H
#define FAKE_DRIVER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "abi.h"
#include "config.h"
#include "cuda_api.h"
#include "hardware.h"

enum { MAX_CONTEXTS = 4, CONTEXT_SPAN = 1024 * MIB, MAX_ALLOCATIONS = 256, USERMODES = 2, SMS = 132 };
enum { PUSHBUFFER_SIZE = 512 * KIB, LARGEST_SUBMISSION = 128 * KIB, STAGING_SIZE = MIB };

/* CPU and GPU addresses are equal, as they are under the real libcuda. */
struct allocation {
    uint32_t handle;
    uint32_t mapped_through; /* 0 if the CPU has no mapping */
    uint64_t address, size, cookie;
};

struct device {
    unsigned index;
    uint8_t uuid[UUID_SIZE];
    uint32_t handle, subdevice, address_space; /* all 0 while it is closed */
    struct allocation usermodes[USERMODES];    /* the last one is rung */
    struct context *primary;
    unsigned primary_users;
    unsigned contexts; /* UVM has its address space while there are any */
};

struct channel {
    pthread_mutex_t lock;
    struct context *context;
    bool copy_only;
    uint32_t handle, group, token;
    const struct allocation *memory; /* holds the ring and USERD */
    uint64_t ring, userd, pushbuffer, progress, launch_area;
    uint64_t pushbuffer_used, extended_base;
    uint32_t put;
    _Atomic uint32_t submitted; /* each submission ends by releasing its number at `progress` */
    _Atomic uint64_t *written;  /* a copy of the ring, for the log */
    uint32_t *slot_owners;      /* the submission that last used each slot of the ring */
};

/* A point in a channel's work. */
struct event {
    const struct channel *channel;
    uint32_t number;
};

struct stream {
    struct channel *channel;
    bool is_default;
    _Atomic uint32_t last;
    struct event awaited; /* leads the next submission */
    struct graph *capture;
};

struct context {
    struct device *device;
    uint64_t base, used;
    struct allocation allocations[MAX_ALLOCATIONS];
    size_t allocation_count;
    struct allocation *pushbuffer, *notifier, *staging, *code, *graphs;
    uint64_t graphs_used;
    pthread_mutex_t staging_lock;
    uint32_t share, groups[RUNLISTS];
    struct channel channels[MAX_CHANNELS]; /* compute channels first */
    size_t channel_count;
    struct stream legacy_stream, per_thread_stream;
    _Atomic unsigned stream_count;
};

enum { MAX_NODES = 2000 };

struct graph {
    uint64_t address; /* 0 until it is uploaded */
    uint32_t launches;
    size_t count;
    struct node {
        CUlaunchConfig shape;
        uint64_t program;
        union {
            struct kernel_arguments plain;
            struct array_arguments arrays;
            uint64_t reader[2];
        } arguments;
        size_t argument_bytes;
    } nodes[MAX_NODES];
};

/* One doorbell's worth of commands, built in place in the pushbuffer with the channel locked. */
struct submission {
    struct channel *channel;
    struct stream *stream; /* NULL unless the channel is the stream's own */
    uint64_t label;        /* the handle of the stream that the work is for */
    uint32_t *start, *end;
    uint32_t *cut; /* a place inside a packet, where FAKE_SPLIT_PACKETS begins a second entry */
};

struct call {
    const char *api;
    uint32_t ordinal; /* how many times this thread called that function before */
};

extern _Thread_local struct call current_call;
extern _Thread_local struct context *current_context;
extern _Thread_local void (*wait_hook)(void);
extern _Thread_local bool splits_next_submission;

static inline void leave_call(const struct call *outer)
{
    current_call = *outer;
}

/* Opens each exported function that can submit, so that its entries carry its name. */
#define ENTER() \
    static _Thread_local uint32_t ordinal_; \
    const struct call outer_ __attribute__((cleanup(leave_call))) = current_call; \
    current_call = (struct call){__func__, ordinal_++}

static inline void *pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* client.c */
uint32_t client_open(void);
void client_close(void);
uint32_t rm_allocate(uint32_t parent, uint32_t class, void *params, size_t size);
uint32_t rm_register(const struct device *device, void *memory, size_t size);
void rm_control(uint32_t handle, uint32_t command, void *params, size_t size);
void rm_free(uint32_t parent, uint32_t handle);
void rm_map(struct allocation *allocation, uint32_t through, int gpu, int protection);
void rm_free_from_heap(uint32_t parent, uint32_t handle, uint32_t flags);
void rm_unmap(struct allocation *allocation);
void uvm_call(enum uvm_command command, const void *head, size_t head_size);
/* `channel` is 0 for a command about the GPU or its address space. */
void uvm_call_for(enum uvm_command command, const struct device *device, uint32_t channel);
void uvm_map(const struct allocation *allocation);

/* context.c */
struct device *device_at(CUdevice index);
void device_open(struct device *device);
struct context *context_create(struct device *device);
void context_forget(struct context *context);
void context_wait(const struct context *context);
struct allocation *allocation_create(struct context *context, uint32_t class, uint64_t size, bool mapped);
uint32_t memory_allocate(const struct device *device, uint32_t class, uint64_t size);
void allocation_destroy(struct context *context, struct allocation *allocation);
void reserve(uint64_t address, uint64_t size);
void channel_open(struct channel *channel);
void channel_close(struct channel *channel);

/* teardown.c */
void context_destroy(struct context *context);

/* submit.c */
struct submission submission_begin_for(const struct stream *stream, struct channel *channel);
struct submission submission_begin_in(struct stream *stream);
struct event submission_end(struct submission *submission);
uint64_t submission_hand_over(struct submission *submission);
uint64_t entry_for(const uint32_t *start, const uint32_t *end);
bool event_is_done(struct event event);
CUresult context_error(const struct context *context);
void event_wait(struct event event);

/* commands.c */
void push_packet(struct submission *submission, enum subchannel subchannel, unsigned method,
                 const uint32_t *values, size_t count);
void push_tag(struct submission *submission);
void push_inline(struct submission *submission, uint64_t to, const void *data, size_t size);
void push_copy(struct submission *submission, uint64_t to, uint64_t from, size_t size);
void push_pattern(struct submission *submission, uint32_t value, size_t width);
void push_fill(struct submission *submission, uint64_t to, uint32_t value, size_t width, size_t count);
/* `flags` are added to those of LAUNCH_DMA. */
void push_lines(struct submission *submission, const CUDA_MEMCPY2D *lines, uint32_t flags);
void push_semaphore(struct submission *submission, uint64_t address, uint32_t value, uint32_t operation);
void push_progress(struct submission *submission, uint32_t number);
/* An area holds a kernel's constant bank, and then its QMD. `qmd` has its links and releases, and gets the rest. */
void push_qmd(struct submission *submission, uint64_t area, const struct node *node, uint32_t qmd[QMD_WORDS]);
void push_signal(struct submission *submission, uint64_t area, uint32_t action);
uint32_t qmd_pointer(uint64_t area);

#define PUSH(submission, subchannel, method, ...) \
    push_packet(submission, subchannel, method, (const uint32_t[]){__VA_ARGS__}, \
                COUNT(((const uint32_t[]){__VA_ARGS__})))

/* cupti.c */
enum activity_kind { ACTIVITY_COPY = 1, ACTIVITY_KERNEL = 10 };
void activity_note(enum activity_kind kind, uint64_t bytes);

/* doorbell.c */
void doorbell_ring(uint64_t usermode, uint32_t token);

/* api_memory.c, api_stream.c and api_launch.c */
CUresult copy_in(CUdeviceptr to, const void *from, size_t size, struct stream *stream, bool blocking);
struct stream *stream_of(CUstream handle, bool per_thread);
void stream_wait(const struct stream *stream);
/* Uploads the file of this name in FAKE_CODE, and returns its address. */
uint64_t upload_code(struct stream *stream, const char *name);
CUresult launch(const CUlaunchConfig *config, bool per_thread, CUfunction function, void **parameters);

#endif
