/* What lies at each GPU address at this moment: the driver's mappings, and the program's allocations. */
#pragma once

#include "base/range_map.h"
#include "call.h"

enum { REMEMBERED_PLACES = 64 };

/* Addresses from `start` up to `end`, which `address_map_locate` has found to have this row. */
struct place {
    uint64_t start, end;
    int32_t row;
};

struct address_map {
    struct tables *tables;
    struct range_map mappings, allocations; /* with their rows of `mappings` */
    struct map mapped_allocations;          /* by the rows of an allocation and a mapping, the row that joins them */
    struct map reserved;                    /* the length of each UVM range, by its base */
    struct map memory_kinds;                /* by client and handle */
    struct place located[REMEMBERED_PLACES]; /* by page; any change of the ranges empties it */
    uint8_t first_gpu[16];
    size_t gpu_count; /* it stops at 2 */
    bool has_mappings, has_holes;
};

struct ioctl {
    struct ioctls_row row;
    const uint8_t *arguments;
};

struct span {
    uint64_t start, size;
};

void address_map_free(struct address_map *map);

/* Whether an address that no mapping holds is known not to be mapped. */
static inline bool address_map_is_complete(const struct address_map *map)
{
    return map->has_mappings && !map->has_holes;
}

/* The row of the program's allocation that holds the address, or else of the driver's mapping, or NONE. */
int32_t address_map_locate(struct address_map *map, uint64_t address);
/* False if all of these addresses are mapped. */
bool address_map_find_hole(const struct address_map *map, uint64_t start, uint64_t size, uint64_t *hole);

/* For commands that come without a recording. */
void address_map_declare(struct address_map *map, uint64_t start, uint64_t size);
struct span address_map_unmap(struct address_map *map, uint64_t start, uint64_t size);

/* Fills the `mapped` table. */
void address_map_list(const struct address_map *map);

void address_map_follow_call(struct address_map *map, const struct call *call);
/* `signature` is the row of the call that made it, or NONE. Returns what it unmapped, which is mostly nothing. */
struct span address_map_follow_ioctl(struct address_map *map, const struct ioctl *ioctl, int32_t signature);
