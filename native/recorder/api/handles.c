#include "api/handles.h"

#include <string.h>

#include "api/contexts.h"
#include "api/entry_points.h"
#include "api/hash.h"
#include "base/table.h"
#include "base/thread.h"
#include "file/sink.h"

union kernel {
    struct {
        uint32_t name_hash;
        uint16_t unloads; /* when it was named, plus one */
        uint16_t type : 1;
        uint16_t was_launched : 1;
        uint16_t loads : 14; /* it changes whenever the handle may have come to mean new code */
    };
    uint64_t word;
};

enum { KERNELS_CACHED = 1024 };

static struct lock lock;
static struct table kernels, graphs;
static struct table launches; /* by kernel and context, once there are several contexts */
static struct cache_slot cached_kernels[KERNELS_CACHED]; /* written under the lock, so that a launch need not take it */
static _Atomic uint32_t unloads, graph_changes;

static void remember(uint64_t handle, union kernel kernel)
{
    uint64_t key = hash_mix(0, handle);
    lock_acquire(&lock);
    table_put(&kernels, handle, kernel.word);
    cache_put(&cached_kernels[key % KERNELS_CACHED], key, kernel.word);
    lock_release(&lock);
}

static union kernel recall(uint64_t handle)
{
    uint64_t key = hash_mix(0, handle);
    struct cache_slot *slot = &cached_kernels[key % KERNELS_CACHED];
    union kernel kernel;
    if (cache_get(slot, key, &kernel.word))
        return kernel;
    kernel.word = 0;
    lock_acquire(&lock);
    table_get(&kernels, handle, &kernel.word);
    cache_put(slot, key, kernel.word);
    lock_release(&lock);
    return kernel;
}

static bool is_current(union kernel kernel)
{
    return kernel.name_hash && kernel.unloads == (uint16_t)(unloads + 1);
}

static uint32_t hash_of(uint64_t same_as, const char *name)
{
    const uint32_t fnv_prime = 16777619;
    uint32_t hash = same_as ? recall(same_as).name_hash : 0;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * fnv_prime;
    return hash | 1;
}

/* Most kernels outlive the unloading of some other module, and need no new record or first launch. */
static void write_name(uint64_t handle, enum handle_type type, uint64_t same_as, const char *name, bool may_be_new)
{
    union kernel before = recall(handle);
    if (!handle || is_current(before))
        return; /* libraries look the same kernel up again for every launch */
    union kernel now = before;
    now.name_hash = hash_of(same_as, name);
    now.unloads = (uint16_t)(unloads + 1);
    now.type = type == HANDLE_KERNEL;
    struct kernel_record record = {.handle = handle, .same_as = same_as};
    if (now.name_hash != before.name_hash)
        sink_write(RECORD_KERNEL, &record, sizeof record, name, strlen(name));
    if (now.name_hash != before.name_hash || may_be_new) {
        now.was_launched = false;
        now.loads++;
    }
    remember(handle, now);
}

void handles_name_kernel(uint64_t handle, enum handle_type type, const char *name)
{
    write_name(handle, type, 0, name, true);
}

void handles_alias_kernel(uint64_t function, uint64_t kernel)
{
    write_name(function, HANDLE_FUNCTION, kernel, "", true);
}

void handles_unload_kernels(void)
{
    unloads++;
}

uint32_t handles_unloads(void)
{
    return unloads;
}

void handles_change_graphs(void)
{
    graph_changes++;
}

uint32_t handles_graph_changes(void)
{
    return graph_changes;
}

/* Both functions came with CUDA 12.3. */
static const char *ask_libcuda(uint64_t handle, enum handle_type type)
{
    int (*get_name)(const char **, uint64_t) =
        libcuda_function(type == HANDLE_KERNEL ? "cuKernelGetName" : "cuFuncGetName");
    const char *name = NULL;
    return get_name && get_name(&name, handle) == 0 ? name : NULL;
}

const char *handles_kernel_name(uint64_t handle)
{
    enum handle_type likely = recall(handle).type;
    const char *name = ask_libcuda(handle, likely);
    return name || (name = ask_libcuda(handle, !likely)) ? name : "";
}

/* A launch takes either type of handle. The wrong question is harmless, but shows in error logs. */
static void find_name(uint64_t handle, enum handle_type likely)
{
    enum handle_type other = likely == HANDLE_KERNEL ? HANDLE_FUNCTION : HANDLE_KERNEL;
    const char *name = ask_libcuda(handle, likely);
    if (name)
        write_name(handle, likely, 0, name, false);
    else if ((name = ask_libcuda(handle, other)))
        write_name(handle, other, 0, name, false);
    else
        write_name(handle, likely, handle, "", false); /* the name that it was last given stands */
}

/* The first launch in each context uploads the code again. */
static bool is_first_in_context(uint64_t handle, union kernel kernel, uint64_t stream)
{
    uint64_t key = hash_mix(hash_mix(1, handle), contexts_of_stream(stream)) | 1;
    uint64_t then, now = (uint64_t)contexts_ended() << 32 | kernel.loads;
    lock_acquire(&lock);
    bool is_first = !table_get(&launches, key, &then) || then != now;
    if (is_first)
        table_put(&launches, key, now);
    lock_release(&lock);
    return is_first;
}

bool handles_use_kernel(uint64_t handle, bool is_launch, uint64_t stream)
{
    if (!handle)
        return false;
    union kernel kernel = recall(handle);
    if (!is_current(kernel)) {
        find_name(handle, kernel.type);
        kernel = recall(handle);
    }
    if (is_launch && contexts_are_several())
        return is_first_in_context(handle, kernel, stream);
    if (!is_launch || kernel.was_launched)
        return false;
    kernel.was_launched = true;
    remember(handle, kernel);
    return true;
}

bool handles_launch_graph(uint64_t handle)
{
    uint64_t changes_then = 0, changes_now = graph_changes;
    lock_acquire(&lock);
    bool is_first = handle && !(table_get(&graphs, handle, &changes_then) && changes_then == changes_now);
    if (is_first)
        table_put(&graphs, handle, changes_now);
    lock_release(&lock);
    return is_first;
}

void handles_forget(void)
{
    lock = (struct lock){0};
    memset(cached_kernels, 0, sizeof cached_kernels);
    kernels = graphs = launches = (struct table){0};
}
