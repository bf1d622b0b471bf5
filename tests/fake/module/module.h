/* The fake kernel module and GPU. One lock guards everything here; nodes.c and the GPU's thread
 * take it, and all other functions expect it to be held. */
#ifndef FAKE_MODULE_H
#define FAKE_MODULE_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

#include "abi.h"
#include "config.h"
#include "hardware.h"

extern pthread_mutex_t module_lock;

/* The pages of a memory or usermode object, and the one CPU mapping that it may have. */
struct memory {
    int fd;
    ino_t inode;
    uint8_t *view; /* the GPU's own, which no preload library ever sees; NULL if there is no memory */
    uint64_t size;
    bool behind_bar;
    bool is_recorders;
    bool is_registered; /* the pages are the process's own, and `view` is where it has them */
    struct {
        ino_t node;      /* the descriptor named by NV_ESC_RM_MAP_MEMORY; 0 if not mapped */
        uint32_t device; /* the object that it was made through */
        uint64_t offset, length;
        uintptr_t address; /* the client's own mmap: the first one */
    } mapping;
};

enum engine { ENGINE_NONE, ENGINE_COMPUTE, ENGINE_COPY, ENGINES };

/* What the commands have set up so far. A packet may continue in the next segment. */
struct decoder {
    enum packet_form form;
    unsigned subchannel, method, remaining;
    enum engine bound[PACKET_SUBCHANNEL_MASK + 1];
    uint32_t registers[ENGINES][PACKET_METHOD_MASK + 1]; /* ENGINE_NONE holds the host's */
    uint64_t inline_address, inline_remaining;
};

enum qmd_action { ACTION_ARM, ACTION_SCHEDULE, ACTION_DECREMENT };

/* The fake keeps an armed QMD's dependence counter in its last word. */
enum { QMD_STATE = QMD_WORDS - 1, STATE_ARMED = 1 << 16, MAX_GRIDS = 16, MAX_LATCHES = 512 };

/* A QMD that has begun, as it was then. */
struct grid {
    uint32_t pointer, qmd[QMD_WORDS];
    uint64_t begin_ns;
    bool has_faulted;
};

struct channel {
    bool scheduled;
    unsigned gpu, serial;
    uint32_t token, ring_entries;
    uint64_t ring_address, extended_base;
    const struct memory *userd_memory; /* NULL once it is freed */
    uint64_t userd_offset;
    const struct memory *notifier; /* with one, a fault stops the channel */
    uint32_t get, put; /* `put` is GPPut as of the last doorbell */
    uint32_t *segment;
    size_t segment_words, position;
    struct decoder decoder;
    uint64_t fetched; /* how many entries it has taken */
    struct grid grids[MAX_GRIDS];
    size_t grid_count;
    bool arrived[MAX_LATCHES]; /* a grid has arrived at the latch since the last one waited on it */
    struct {
        uint64_t address; /* 0 if there is none */
        uint32_t payload;
        bool has_time;
    } late_report; /* a report semaphore that waits for the grids */
};

struct ioctl_note {
    uint32_t subject, status;
    bool is_recorders; /* it is for the recorder's own memory or clock */
};

/* log.c */
/* `written` has libcuda's commands if the channel's segment is the recorder's copy of them, and is NULL if not. */
void log_entry(const struct channel *channel, uint64_t entry, uint64_t address, const void *written);
/* `qmd` is a kernel's pointer, or 0 for a copy or fill by the copy engine. */
void log_work(const struct channel *channel, uint32_t qmd, uint64_t begin_ns, uint64_t end_ns);
void log_sweep(const struct channel *channel);
void log_ioctl(const char *node, unsigned long number, struct ioctl_note note);
void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* memory.c */
bool memory_create(struct memory *memory, uint64_t size, bool behind_bar);
void memory_destroy(struct memory *memory);
void *memory_mmap(struct memory *memory, void *address, size_t length, int protection, int flags);
void memory_revoke(struct memory *memory);
void *kernel_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
ino_t inode_of(int fd);

/* queries.c */
void query_cards(struct card cards[MAX_CARDS]);
uint32_t query_control(const struct rm_control *request, unsigned gpu);

/* rm.c and uvm.c: the ioctls return 0 or an errno value. */
int rm_ioctl(unsigned long request, void *argument, struct ioctl_note *note);
/* As the real module does, it marks the error notifier even of a healthy channel. */
void rm_stop_channel(uint32_t client, uint32_t handle);
struct memory *rm_memory(uint32_t client, uint32_t handle, unsigned *gpu);
struct memory *rm_memory_of_node(ino_t node);
uint64_t rm_free_video_memory(unsigned gpu);
bool rm_is_recorders_view(uint64_t address);
bool uvm_is_recorders(unsigned gpu, uint64_t address);
int uvm_ioctl(int fd, unsigned long command, void *argument, struct ioctl_note *note);
void uvm_forget(const struct memory *memory);
void *uvm_translate(unsigned gpu, uint64_t address, uint64_t size);
/* How many of these bytes lie in the mapping that holds the first: all of them, if there is none. */
uint64_t uvm_contiguous(unsigned gpu, uint64_t address, uint64_t size);
extern unsigned long uvm_faults; /* addresses that could not be translated */
extern uint64_t uvm_fault_address; /* the last of them */

/* gpu.c */
struct channel *gpu_channel_create(unsigned gpu, unsigned runlist, const struct channel_params *params,
                                   const struct memory *userd);
void gpu_channel_destroy(struct channel *channel);
bool gpu_add_usermode(unsigned gpu, const struct memory *page);
void gpu_forget(const struct memory *memory);
/* As RM does after an error: it drops the channel's work, takes no more, and sets its notifier. */
void gpu_channel_fail(struct channel *channel, uint32_t error);
/* Only sets its error notifier. */
void gpu_channel_notify(struct channel *channel, uint32_t error);
bool gpu_settle(void);
bool gpu_has_work(unsigned gpu);
uint64_t gpu_time(void);

/* engines.c: false if the word is a wait that must be tried again later. */
bool engines_consume(struct channel *channel, uint32_t word);
/* With a time that is not 0, it writes four words in one piece. */
void engines_release(const struct channel *channel, uint64_t address, uint32_t payload, uint64_t time);

/* kernels.c: `bank` is the address of constant bank 0. */
void kernels_run(unsigned gpu, uint64_t code, uint64_t bank, uint32_t blocks, uint32_t threads);

/* scheduler.c */
extern struct mmu_faults kernel_faults[MAX_GPUS];
void scheduler_signal(struct channel *channel, uint32_t pointer, uint32_t action);
/* Ends the grids whose time is up, and says whether there were any. */
bool scheduler_run(struct channel *channel);

/* witness.c */
void witness_arrived(const struct channel *channel, unsigned entries);
/* What libcuda wrote to this slot of the ring, or 0 if the channel is not libcuda's. */
uint64_t witness_entry(const struct channel *channel, uint32_t slot);
void witness_check_drained(void);

#endif
