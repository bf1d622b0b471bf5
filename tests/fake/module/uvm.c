/* The unified memory driver, reduced to the GPUs' page tables. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "module.h"

enum { MAX_RANGES = 1024 };

static struct range {
    const struct memory *memory;
    unsigned gpu;
    struct uvm_range at;
    int fd; /* of the address space, */
    ino_t node; /* which ends when that is closed */
} ranges[MAX_RANGES];
static size_t range_count;

unsigned long uvm_faults;
uint64_t uvm_fault_address;

void *uvm_translate(unsigned gpu, uint64_t address, uint64_t size)
{
    for (const struct range *range = ranges; range < ranges + range_count; range++)
        if (range->gpu == gpu && address >= range->at.base &&
            address + size <= range->at.base + range->at.length)
            return range->memory->view + range->at.offset + (address - range->at.base);
    uvm_faults++;
    uvm_fault_address = address;
    violation("GPU %u faulted on %" PRIu64 " bytes at %#" PRIx64, gpu, size, address);
    return NULL;
}

uint64_t uvm_contiguous(unsigned gpu, uint64_t address, uint64_t size)
{
    for (const struct range *range = ranges; range < ranges + range_count; range++) {
        uint64_t offset = address - range->at.base;

        if (range->gpu == gpu && offset < range->at.length && size > range->at.length - offset)
            return range->at.length - offset;
    }
    return size;
}

bool uvm_is_recorders(unsigned gpu, uint64_t address)
{
    for (const struct range *range = ranges; range < ranges + range_count; range++)
        if (range->gpu == gpu && address - range->at.base < range->at.length)
            return range->memory->is_recorders;
    return false;
}

static void unmap(size_t index)
{
    if (ranges[index].memory->is_recorders && gpu_has_work(ranges[index].gpu))
        violation("the recorder's memory was unmapped from GPU %u with work pending", ranges[index].gpu);
    ranges[index] = ranges[--range_count];
}

void uvm_forget(const struct memory *memory)
{
    for (size_t i = range_count; i-- > 0;)
        if (ranges[i].memory == memory)
            unmap(i);
}

static void forget_closed_spaces(void)
{
    for (size_t i = range_count; i-- > 0;)
        if (inode_of(ranges[i].fd) != ranges[i].node)
            ranges[i] = ranges[--range_count];
}

/* A GPU's UUID is its index plus 1, in each byte. */
static void leave_space(int fd, const uint8_t *uuid)
{
    for (size_t i = range_count; i-- > 0;) {
        if (ranges[i].node != inode_of(fd) || ranges[i].gpu + 1 != uuid[0])
            continue;
        if (ranges[i].memory->is_recorders)
            violation("the recorder's memory outlived the address space of GPU %u", ranges[i].gpu);
        ranges[i] = ranges[--range_count];
    }
}

static uint32_t map_external(int fd, const uint8_t *params, size_t size)
{
    struct uvm_map_tail tail;
    struct range range = {.fd = fd, .node = inode_of(fd)};

    memcpy(&range.at, params, sizeof range.at);
    memcpy(&tail, params + size - sizeof tail, sizeof tail);
    range.memory = rm_memory(tail.client, tail.memory, &range.gpu);
    if (!range.memory || range.at.offset + range.at.length > range.memory->size)
        return NV_ERR_INVALID_ARGUMENT;
    if (range.memory->is_recorders && params[sizeof range.at] != range.gpu + 1)
        return NV_ERR_INVALID_ARGUMENT;
    for (const struct range *other = ranges; other < ranges + range_count; other++)
        if (other->node == range.node && other->gpu == range.gpu &&
            other->at.base < range.at.base + range.at.length && range.at.base < other->at.base + other->at.length)
            return NV_ERR_INVALID_ARGUMENT;
    if (range_count == MAX_RANGES)
        return NV_ERR_INSUFFICIENT_RESOURCES;
    ranges[range_count++] = range;
    return NV_OK;
}

static uint32_t free_range(const uint8_t *params)
{
    uint64_t base;

    memcpy(&base, params, sizeof base);
    for (size_t i = 0; i < range_count; i++) {
        if (ranges[i].at.base == base) {
            unmap(i);
            return NV_OK;
        }
    }
    return NV_ERR_INVALID_ARGUMENT;
}

/* The client and the channel come just before the status. */
static void unregister_channel(const uint8_t *status)
{
    uint32_t handles[2];

    memcpy(handles, status - sizeof handles, sizeof handles);
    rm_stop_channel(handles[0], handles[1]);
}

int uvm_ioctl(int fd, unsigned long command, void *argument, struct ioctl_note *note)
{
    struct uvm_layout layout = uvm_layout(command, fake_config()->release, fake_config()->moved_members);

    if (!layout.size)
        return ENOSYS;
    if (command == UVM_MAP_EXTERNAL_ALLOCATION)
        note->status = map_external(fd, argument, layout.size);
    else if (command == UVM_FREE)
        note->status = free_range(argument);
    else if (command == UVM_UNREGISTER_GPU_VASPACE)
        leave_space(fd, argument);
    else if (command == UVM_UNREGISTER_CHANNEL)
        unregister_channel((const uint8_t *)argument + layout.status_offset);
    else if (command == UVM_INITIALIZE)
        forget_closed_spaces();
    memcpy((uint8_t *)argument + layout.status_offset, &note->status, sizeof note->status);
    return 0;
}
