/* Backing pages and their CPU mappings. Each object is a memfd of its own, so /proc/self/maps
 * shows every alias of it, however that was made or moved. System calls are made directly here:
 * by name they would reach the library under test, which must not see the kernel's side. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "module.h"

#define BACKING_NAME "fake-gpu-memory"

void *kernel_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

ino_t inode_of(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

bool memory_create(struct memory *memory, uint64_t size, bool behind_bar)
{
    int fd = memfd_create(BACKING_NAME, MFD_CLOEXEC);
    void *view = MAP_FAILED;

    if (fd < 0)
        return false;
    if (ftruncate(fd, (off_t)size) == 0)
        view = kernel_mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (view == MAP_FAILED) {
        close(fd);
        return false;
    }
    *memory = (struct memory){fd, inode_of(fd), view, size, .behind_bar = behind_bar};
    return true;
}

void memory_destroy(struct memory *memory)
{
    memory_revoke(memory);
    gpu_forget(memory);
    uvm_forget(memory);
    if (!memory->is_registered) {
        syscall(SYS_munmap, memory->view, memory->size);
        close(memory->fd);
    }
    memory->view = NULL;
}

void *memory_mmap(struct memory *memory, void *address, size_t length, int protection, int flags)
{
    uint64_t whole_pages = (memory->mapping.length + PAGE - 1) / PAGE * PAGE;

    /* The real module takes only the whole range. */
    if (length != whole_pages) {
        errno = ENXIO;
        return MAP_FAILED;
    }
    void *mapped = kernel_mmap(address, length, protection, flags, memory->fd, (off_t)memory->mapping.offset);
    if (mapped != MAP_FAILED && !memory->mapping.address)
        memory->mapping.address = (uintptr_t)mapped;
    return mapped;
}

static bool within(uintptr_t start, uintptr_t end, uintptr_t base, uint64_t size)
{
    return start >= base && end <= base + size;
}

/* What the client leaves at its own address is the client's business; anything else is an alias. */
static void report_aliases(const struct memory *memory)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *text = NULL;
    size_t capacity = 0;

    if (!maps)
        fake_die("cannot read /proc/self/maps");
    while (getline(&text, &capacity, maps) > 0) {
        uintptr_t start, end;
        uintmax_t inode;

        if (!strstr(text, BACKING_NAME) ||
            sscanf(text, "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %ju", &start, &end, &inode) != 3 ||
            inode != memory->inode)
            continue;
        /* Neighbours of one file merge only at consecutive offsets, so two views never do. */
        if (!within(start, end, (uintptr_t)memory->view, memory->size) &&
            !within(start, end, memory->mapping.address, memory->size))
            violation("an alias at %#" PRIxPTR " outlived the mapping at %#" PRIxPTR, start,
                      memory->mapping.address);
    }
    free(text);
    fclose(maps);
}

/* The real module gives the BAR space away here, and leaves any CPU mapping of it in place. */
void memory_revoke(struct memory *memory)
{
    if (memory->mapping.node && memory->behind_bar)
        report_aliases(memory);
    memset(&memory->mapping, 0, sizeof memory->mapping);
}
