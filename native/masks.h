/*
 * Keeps SIGSEGV deliverable, since a trapped doorbell with it blocked would kill the process.
 * The program still reads back the mask that it set.
 */
#pragma once

#include <signal.h>

#include "base.h"

/* Takes over a block that no wrapper saw: an inherited one, a raw system call's, or a handler's sa_mask. */
void masks_adopt(void);

/* Whether the program believes SIGSEGV to be blocked in this thread, whose real mask is `real`. */
bool masks_program_blocks_faults(const sigset_t *real);
/* Holds a SIGSEGV that was sent, until the program unblocks it. */
void masks_defer_signal(void);
