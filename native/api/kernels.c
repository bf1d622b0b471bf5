#include "kernels.h"

#include <string.h>

#include "../sink.h"
#include "../table.h"
#include "../thread.h"
#include "entry_points.h"

static struct lock lock;
/* From a handle to twice the count of unloads when it was named, plus its type. */
static struct table handles;
static _Atomic uint64_t unloads;

static void write_name(uint64_t handle, enum handle_type type, uint64_t same_as, const char *name)
{
    struct kernel_record record = {.handle = handle, .same_as = same_as};
    sink_write(RECORD_KERNEL, &record, sizeof record, name, strlen(name));
    lock_acquire(&lock);
    table_put(&handles, handle, 2 * unloads + type);
    lock_release(&lock);
}

void kernels_named(uint64_t handle, enum handle_type type, const char *name)
{
    if (handle)
        write_name(handle, type, 0, name);
}

void kernels_aliased(uint64_t function, uint64_t kernel)
{
    if (function)
        write_name(function, HANDLE_FUNCTION, kernel, "");
}

/* Both functions came with CUDA 12.3. */
static const char *ask_libcuda(uint64_t handle, enum handle_type type)
{
    int (*get_name)(const char **, uint64_t) = libcuda_function(type == HANDLE_KERNEL ? "cuKernelGetName" : "cuFuncGetName");
    const char *name = NULL;
    return get_name && get_name(&name, handle) == 0 ? name : NULL;
}

void kernels_will_use(uint64_t handle)
{
    uint64_t known = 0;
    lock_acquire(&lock);
    bool is_current = !handle || (table_get(&handles, handle, &known) && known / 2 == unloads);
    lock_release(&lock);
    if (is_current)
        return;
    /* A launch takes either type of handle. The wrong question is harmless, but shows in error logs. */
    enum handle_type type = known % 2;
    const char *name = ask_libcuda(handle, type);
    if (!name && type == HANDLE_FUNCTION)
        name = ask_libcuda(handle, type = HANDLE_KERNEL);
    /* With no answer, the name that it was last given stands. */
    write_name(handle, name ? type : known % 2, name ? 0 : handle, name ? name : "");
}

void kernels_unloaded(void)
{
    unloads++;
}

void kernels_forget(void)
{
    lock = (struct lock){0};
    handles = (struct table){0};
}
