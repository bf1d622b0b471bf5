/*
 * Reads GPU memory for `pushtrace freeze`, with a kernel of our own in the program's context. Unlike cuMemcpy, a
 * kernel can also read libcuda's own memory, which holds the code and the constants. One thread uses it at a time.
 *
 * The reader's memory is shared with `freeze`. It starts with a table of pieces, which the kernel reads. It
 * replaces each piece by its digest, and on request copies the piece's bytes to `offset` in that memory.
 */
#pragma once

#include <time.h>

#include "base/base.h"

struct reader_piece {
    uint64_t address;       /* a multiple of 8, like `bytes` and `offset` */
    uint32_t bytes, offset;
};

struct reader_digest {
    uint64_t hash;
    uint64_t set_bits; /* all words joined by OR, so it is 0 for zeros */
};

/* The functions return a CUresult, or one of these. */
enum { READER_NO_CONTEXT = -1, READER_TIMED_OUT = -2, READER_IN_CAPTURE = -3, READER_NO_RESOURCES = -4 };

/* Waits until the GPU is idle, and gets ready to read. The first time, it maps all of the file `descriptor`. */
int reader_prepare(int descriptor, const struct timespec *deadline);
/* Reads the first `count` pieces of the table, and waits for that. */
int reader_run(uint32_t count, bool copies);
/* Where the GPU sees the reader's memory, or 0. */
uint64_t reader_address(void);
/* In a forked child, which does not inherit that memory. */
void reader_forget(void);
