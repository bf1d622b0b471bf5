/*
 * What `pushtrace record` asks for. It writes one control file for a run, and names it in the environment.
 * capture/control.py mirrors the layout.
 */
#pragma once

#include <limits.h>

#include "base/base.h"

#define CONTROL_VARIABLE "PUSHTRACE_CONTROL"

enum requested_mode { REQUEST_AUTO, REQUEST_RELAY, REQUEST_TRAP, REQUEST_WATCH };
enum capture_range { CAPTURE_NO_RANGE, CAPTURE_PROFILER_API, CAPTURE_NVTX_RANGE, FREEZE_NVTX_RANGE };

/* The paths of the files that the run's processes make are appended to this, each ended by NUL. */
struct control {
    _Atomic uint32_t recording; /* `pushtrace start` and `stop` change it while we run */
    uint16_t loaded;            /* we set these three: some process loaded us */
    uint16_t reached_limit;     /* some process has said that it stopped at a limit */
    uint32_t open_error;        /* some process could not make its file, with this errno */
    uint32_t mode;
    bool stacks, code, times, queries;
    uint32_t capture_range;
    uint64_t ring_size;
    uint64_t max_size; /* of each process's file */
    uint32_t stops;    /* for `freeze`: a bit for each enum stop_kind that is wanted at first */
    uint32_t most_hold_wait_s;
    char range_name[1024];
    char run[64];             /* the identity that all files of the run share */
    char directory[PATH_MAX]; /* it may hold %p, %h, %q{VARIABLE} and %% */
    char library[PATH_MAX];
    char next_nvtx[PATH_MAX]; /* the NVTX tool that was there before us */
    char claim[PATH_MAX];     /* for later `record`s to read; we only copy it */
    char freeze_socket[108];
};

/* As they were when the process began. Valid once control_is_present has returned true. */
extern struct control settings;
extern char control_path[PATH_MAX];

/* True if this process runs under `pushtrace record`. */
bool control_is_present(void);
/* The word that `start` and `stop` change, or our own copy if the file has gone. */
const _Atomic uint32_t *control_map_switch(void);

/* Makes this process's folder, and writes its path. False, with errno set, on failure. */
bool control_make_directory(char *path, size_t size);

void control_report_loaded(void);
void control_report_file(const char *path);
void control_report_error(int error);
/* True unless another process of the run has done so already. */
bool control_report_limit(void);
