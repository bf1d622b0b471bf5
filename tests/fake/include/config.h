/* The machine that the fake pretends to be, read from FAKE_* variables. README.md lists them. */
#ifndef FAKE_CONFIG_H
#define FAKE_CONFIG_H

#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

enum { MAX_GPUS = 4, MAX_CHANNELS = 256, RUNLISTS = 4 };

struct generation {
    const char *name, *product;
    uint32_t usermode_class, channel_class, compute_class, copy_class;
    int has_gp_get;
};

struct config {
    const struct generation *generation;
    unsigned release;
    const char *log, *arch, *driver, *store, *teardown, *code, *context_code;
    uint64_t base, pushbuffer_base;
    uint64_t gpus, video_bytes, compute_channels, copy_channels, first_channel, ring_entries, ring_gap;
    uint64_t layouts_of, hide_version, scribble, early_fetch, split_packets, control_entries;
    uint64_t shared_userd, readable_usermode, wait_on_gp_get, upload_modules, moved_members;
    uint64_t pageable_inline, pinned_inline, staging_piece, drop_copies_of;
    uint64_t kernel_ns, log_entries, debugger;
};

EXPORT const struct config *fake_config(void);

/* Ends the process, for what no test can survive. */
EXPORT _Noreturn void fake_die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
