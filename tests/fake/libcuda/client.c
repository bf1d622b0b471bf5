/* Talking to the kernel module, in the way that libcuda 580 was seen to. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"
#include "witness.h"

#define FIRST_HANDLE 0x5c000002u

enum { PARAMS_ROOM = 3 * PAGE };

_Static_assert((int)PARAMS_ROOM >= (int)UVM_LARGEST_PARAMS, "the largest parameters must fit");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int control_fd = -1, uvm_fd = -1;
static uint32_t client;
static _Atomic uint32_t next_handle = FIRST_HANDLE;
static uint8_t *guard_page;

static int open_node(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd < 0)
        fake_die("cannot open %s: is the fake module preloaded?", path);
    return fd;
}

/* Parameters end where an inaccessible page begins, so a reader who guesses too large a size faults. */
static void *lock_and_stage(const void *params, size_t size)
{
    pthread_mutex_lock(&lock);
    return size ? memcpy(guard_page - size, params, size) : NULL;
}

static void send_and_unlock(int fd, unsigned long request, void *argument, void *params, size_t size)
{
    fake_witness_ioctl();
    if (ioctl(fd, request, argument) != 0)
        fake_die("ioctl %#lx failed", request);
    if (size)
        memcpy(params, guard_page - size, size);
    pthread_mutex_unlock(&lock);
}

static void escape(int fd, enum rm_escape number, void *request, size_t size)
{
    send_and_unlock(fd, RM_REQUEST(number, size), lock_and_stage(request, size), request, size);
}

static void expect_ok(uint32_t status, const char *what, uint32_t subject)
{
    if (status != NV_OK)
        fake_die("%s %#x gave status %#x", what, subject, status);
}

uint32_t rm_allocate(uint32_t parent, uint32_t class, void *params, size_t size)
{
    /* params_size stays 0: RM knows it from the class. */
    struct rm_alloc request = {client, parent, .class = class, .params = lock_and_stage(params, size)};

    request.handle = class == CLASS_CLIENT ? 0 : next_handle++;
    send_and_unlock(control_fd, RM_REQUEST(ESC_RM_ALLOC, sizeof request), &request, params, size);
    expect_ok(request.status, "allocating class", class);
    return request.handle;
}

uint32_t rm_register(const struct device *device, void *memory, size_t size)
{
    char path[32];
    struct rm_alloc_memory request = {
        client, device->handle, next_handle++, CLASS_REGISTERED_MEMORY, .memory = memory, .limit = size - 1, .fd = -1};

    snprintf(path, sizeof path, "/dev/nvidia%u", device->index);

    int fd = open_node(path);
    escape(fd, ESC_RM_ALLOC_MEMORY, &request, sizeof request);
    close(fd);
    expect_ok(request.status, "registering", request.handle);
    return request.handle;
}

void rm_control(uint32_t handle, uint32_t command, void *params, size_t size)
{
    struct rm_control request = {
        client, handle, command, .params = lock_and_stage(params, size), .params_size = (uint32_t)size};

    send_and_unlock(control_fd, RM_REQUEST(ESC_RM_CONTROL, sizeof request), &request, params, size);
    expect_ok(request.status, "control", command);
}

/* Freeing and unmapping may fail: after an abrupt teardown, the object has gone with its parent. */
void rm_free(uint32_t parent, uint32_t handle)
{
    escape(control_fd, ESC_RM_FREE, &(struct rm_free){client, parent, handle, 0}, sizeof(struct rm_free));
}

void rm_free_from_heap(uint32_t parent, uint32_t handle, uint32_t flags)
{
    struct rm_heap request = {client, parent, HEAP_FREE, .memory = handle, .flags = flags};

    escape(control_fd, ESC_RM_VID_HEAP_CONTROL, &request, sizeof request);
}

void rm_unmap(struct allocation *allocation)
{
    struct rm_unmap request = {client, allocation->mapped_through, allocation->handle,
                               .cookie = allocation->cookie};

    escape(control_fd, ESC_RM_UNMAP_MEMORY, &request, sizeof request);
    allocation->mapped_through = 0;
}

/* Host memory (gpu < 0) is mapped through a fresh control node, and all else through the GPU's. */
void rm_map(struct allocation *allocation, uint32_t through, int gpu, int protection)
{
    char path[32] = "/dev/nvidiactl";

    if (gpu >= 0)
        snprintf(path, sizeof path, "/dev/nvidia%d", gpu);

    struct rm_map request = {
        client, through, allocation->handle, .length = allocation->size, .fd = open_node(path),
        .flags = protection & PROT_READ ? MAP_ACCESS_READ_WRITE : MAP_ACCESS_WRITE_ONLY};
    escape(control_fd, ESC_RM_MAP_MEMORY, &request, sizeof request);
    expect_ok(request.status, "mapping", allocation->handle);

    void *mapped = mmap(pointer(allocation->address), allocation->size, protection,
                        MAP_SHARED | (allocation->address ? MAP_FIXED : 0), request.fd, 0);
    if (mapped == MAP_FAILED)
        fake_die("cannot mmap %s", path);
    close(request.fd);
    allocation->address = (uintptr_t)mapped;
    allocation->mapped_through = through;
    allocation->cookie = request.cookie;
    if (gpu >= 0) {
        struct rm_update_mapping update = {
            client, through, allocation->handle, request.cookie, allocation->address, 0};

        escape(control_fd, ESC_RM_UPDATE_DEVICE_MAPPING_INFO, &update, sizeof update);
        allocation->cookie = allocation->address;
    }
}

static uint32_t uvm_send(enum uvm_command command, const void *head, size_t head_size, const void *tail,
                         size_t tail_size)
{
    struct uvm_layout layout = uvm_layout(command, fake_config()->release, fake_config()->moved_members);
    uint8_t params[UVM_LARGEST_PARAMS] = {0};
    uint32_t status;

    /* A release that dropped trailing members takes only the start of the head. */
    if (head)
        memcpy(params, head, head_size < layout.status_offset ? head_size : layout.status_offset);
    if (tail)
        memcpy(params + layout.size - tail_size, tail, tail_size);
    send_and_unlock(uvm_fd, command, lock_and_stage(params, layout.size), params, layout.size);
    memcpy(&status, params + layout.status_offset, sizeof status);
    return status;
}

void uvm_call(enum uvm_command command, const void *head, size_t head_size)
{
    uvm_send(command, head, head_size, NULL, 0);
}

void uvm_call_for(enum uvm_command command, const struct device *device, uint32_t channel)
{
    struct uvm_registration head = {.control_fd = control_fd, .client = client, .channel = channel};

    memcpy(head.uuid, device->uuid, sizeof head.uuid);
    uvm_call(command, &head, channel ? sizeof head : sizeof head.uuid);
}

void uvm_map(const struct allocation *allocation)
{
    struct uvm_range range = {allocation->address, allocation->size, 0};
    struct uvm_map_tail tail = {control_fd, client, allocation->handle, 0};

    uvm_call(UVM_CREATE_EXTERNAL_RANGE, &range, sizeof range);
    expect_ok(uvm_send(UVM_MAP_EXTERNAL_ALLOCATION, &range, sizeof range, &tail, sizeof tail),
              "mapping for the GPU", allocation->handle);
}

uint32_t client_open(void)
{
    if (control_fd < 0) {
        uint8_t *room =
            mmap(NULL, PARAMS_ROOM + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (room == MAP_FAILED || mprotect(room + PARAMS_ROOM, PAGE, PROT_NONE) != 0)
            fake_die("cannot make a guard page");
        guard_page = room + PARAMS_ROOM;
        control_fd = open_node("/dev/nvidiactl");
        uvm_fd = open_node("/dev/nvidia-uvm");
        uvm_call(UVM_INITIALIZE, NULL, 0);
    }
    if (!client)
        client = rm_allocate(0, CLASS_CLIENT, NULL, 0);
    return client;
}

void client_close(void)
{
    rm_free(client, client);
    client = 0;
}
