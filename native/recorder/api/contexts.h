/* Which context a launch goes to. Each context has its own copy of a kernel's code. */
#pragma once

#include "base/base.h"

/* Handles up to CU_STREAM_PER_THREAD mean a stream of the current context. */
enum { LAST_DEFAULT_STREAM = 2 };

void contexts_created(uint64_t context);
void contexts_destroyed(void);
/* A primary context ends with its last release. */
void contexts_retained(uint64_t context, uint32_t device);
void contexts_released(uint32_t device);

/* False while the process has only ever had one, and then a launch need not ask which. */
bool contexts_are_several(void);
/* The last that was created or retained, or 0 if any has ended since. */
uint64_t contexts_latest(void);
/* How many have ended. A later context may have the handle of one that has. */
uint32_t contexts_ended(void);
/* It asks libcuda. */
uint64_t contexts_of_stream(uint64_t stream);
