/*
 * Keeps the shared signals deliverable. A trapped doorbell with SIGSEGV blocked would kill the process,
 * and a watched one with SIGTRAP blocked would never be rung. The program still reads back its own mask.
 */
#pragma once

#include <signal.h>

#include "base/base.h"

/* Takes over blocks that no wrapper saw: inherited ones, a raw system call's, or a handler's sa_mask. */
void masks_adopt(void);

/* The signals that the program believes blocked in this thread, beyond its real mask. */
uint64_t masks_hidden_blocks(const sigset_t *real);
/* Holds a signal that was sent, until the program unblocks it. */
void masks_defer_signal(int number);
