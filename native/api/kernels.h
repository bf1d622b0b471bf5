/* Writes the name of each kernel handle to the file, before the first call that uses the handle. */
#pragma once

#include "../base.h"

enum handle_type { HANDLE_FUNCTION, HANDLE_KERNEL };

void kernels_named(uint64_t handle, enum handle_type type, const char *name);
void kernels_aliased(uint64_t function, uint64_t kernel);
/* Asks libcuda for the name, unless it is known. */
void kernels_will_use(uint64_t handle);
/* Any handle may now come to mean another kernel. */
void kernels_unloaded(void);
void kernels_forget(void);
