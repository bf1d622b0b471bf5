/* Kernels and executable graphs: what each handle is called, and whether it has been launched yet. */
#pragma once

#include "base/base.h"

enum handle_type { HANDLE_FUNCTION, HANDLE_KERNEL };

void handles_name_kernel(uint64_t handle, enum handle_type type, const char *name);
void handles_alias_kernel(uint64_t function, uint64_t kernel);
/* Any handle may now come to mean another kernel. */
void handles_unload_kernels(void);
/* How many times that has been called. */
uint32_t handles_unloads(void);
/* Any graph may now have to be uploaded again. */
void handles_change_graphs(void);
uint32_t handles_graph_changes(void);
/* It asks libcuda, and gives "" if that does not tell. */
const char *handles_kernel_name(uint64_t handle);

/*
 * Sees that the file has the kernel's name, asking libcuda if need be. For a launch, true means
 * that it is the first in its stream's context, which may load the kernel's code.
 */
bool handles_use_kernel(uint64_t handle, bool is_launch, uint64_t stream);
/* True for the first launch, which may upload the graph. */
bool handles_launch_graph(uint64_t handle);

void handles_forget(void);
