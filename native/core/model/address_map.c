#include "model/address_map.h"

#include "hw/classes.h"

/* A Linux ioctl request holds a number and the size of its argument. UVM's requests are plain numbers. */
enum { REQUEST_NUMBER_MASK = 0xFF, REQUEST_SIZE_SHIFT = 16, REQUEST_SIZE_MASK = 0x3FFF };
/* In every release UVM's structures start with a base and a length, though UVM_FREE lost its length in 590.
   UVM_MAP_EXTERNAL_ALLOCATION ends with a descriptor, hClient, hMemory and a status. */
enum { UVM_RANGE_BYTES = 16, UVM_CLIENT_FROM_END = 12, UVM_MEMORY_FROM_END = 8 };
/* A value of `memory_kinds` has the kind in its low byte, and above it the record that allocated the memory. */
enum { MEMORY_RECORD_SHIFT = 8 };
/* The driver maps memory in pages of 2 MiB. */
enum { PAGE_SHIFT = 21 };

void address_map_free(struct address_map *map)
{
    range_clear(&map->mappings);
    range_clear(&map->allocations);
    map_clear(&map->mapped_allocations);
    map_clear(&map->reserved);
    map_clear(&map->memory_kinds);
}

static void forget_places(struct address_map *map)
{
    memset(map->located, 0, sizeof map->located);
}

static void put(struct address_map *map, struct mappings_row row)
{
    forget_places(map);
    range_put(row.is_allocation ? &map->allocations : &map->mappings, row.start, row.size, map->tables->mappings.count);
    row.mapping = NONE;
    vector_add(&map->tables->mappings, row);
}

void address_map_declare(struct address_map *map, uint64_t start, uint64_t size)
{
    put(map, (struct mappings_row){start, size, .call = NONE, .record = NONE, .signature = NONE});
    map->has_mappings = true;
}

struct span address_map_unmap(struct address_map *map, uint64_t start, uint64_t size)
{
    forget_places(map);
    range_remove(&map->mappings, start, size);
    range_remove(&map->allocations, start, size);
    return (struct span){start, size};
}

/* The range that holds the place's start, or NULL. The place is cut where that answer would change. */
static const struct range *range_of_place(const struct range_map *ranges, struct place *place)
{
    const struct range *range = range_from(ranges, place->start);
    if (!range)
        return NULL;
    bool holds = range->start <= place->start;
    place->end = smaller(place->end, holds ? range->end : range->start);
    return holds ? range : NULL;
}

static int32_t row_of_place(struct address_map *map, struct place *place)
{
    const struct range *allocation = range_of_place(&map->allocations, place),
                       *mapping = range_of_place(&map->mappings, place);
    if (!allocation || !mapping)
        return allocation ? (int32_t)allocation->number : mapping ? (int32_t)mapping->number : NONE;
    struct map_slot *joined = map_put(&map->mapped_allocations, allocation->number << 32 | mapping->number);
    if (!joined->number) {
        struct mappings_row row = map->tables->mappings.at[allocation->number];
        row.mapping = (int32_t)mapping->number;
        row.memory = row.memory ? row.memory : map->tables->mappings.at[mapping->number].memory;
        joined->number = map->tables->mappings.count;
        vector_add(&map->tables->mappings, row);
    }
    return (int32_t)joined->number;
}

int32_t address_map_locate(struct address_map *map, uint64_t address)
{
    struct place *place = &map->located[(address >> PAGE_SHIFT) % REMEMBERED_PLACES];
    if (address < place->start || address >= place->end) {
        *place = (struct place){address, UINT64_MAX};
        place->row = row_of_place(map, place);
    }
    return place->row;
}

bool address_map_find_hole(const struct address_map *map, uint64_t start, uint64_t size, uint64_t *hole)
{
    for (*hole = start; *hole - start < size;) {
        /* Where the system shares its page tables with the GPU, a call alone makes memory usable. */
        const struct range *range = range_holding(&map->mappings, *hole);
        if (!range && !(range = range_holding(&map->allocations, *hole)))
            return true;
        *hole = range->end;
    }
    return false;
}

void address_map_list(const struct address_map *map)
{
    const struct range_map *both[] = {&map->mappings, &map->allocations};
    for (size_t i = 0; i < COUNT(both); i++)
        for (const struct range *each = range_from(both[i], 0); each; each = each->next[0])
            vector_add(&map->tables->mapped, (struct mapped_row){each->start, each->end, (int32_t)each->number});
}

/* The size with which the range that holds the address was made, or 0. */
static uint64_t size_at(const struct address_map *map, const struct range_map *ranges, uint64_t address)
{
    const struct range *range = range_holding(ranges, address);
    return range ? map->tables->mappings.at[range->number].size : 0;
}

void address_map_follow_call(struct address_map *map, const struct call *call)
{
    uint64_t start = call_argument(call, ARGUMENT_ADDRESS), size = call_argument(call, ARGUMENT_BYTES);
    if (!call_succeeded(call) || !start)
        return;
    if (!size)
        size = product(call_argument(call, ARGUMENT_PITCH), call_argument(call, ARGUMENT_HEIGHT));
    enum role role = call->signature->role;
    enum memory_kind memory = role == ROLE_ALLOCATES_VIDEO     ? MEMORY_KIND_VIDEO
                              : role == ROLE_ALLOCATES_HOST    ? MEMORY_KIND_HOST
                              : role == ROLE_ALLOCATES_MANAGED ? MEMORY_KIND_MANAGED
                                                               : MEMORY_KIND_UNKNOWN;
    uint64_t whole = size_at(map, &map->allocations, start);
    forget_places(map);
    if (role != ROLE_FREES)
        put(map, (struct mappings_row){start, size, call->row.number, call->row.record, call->signature->row,
                                       .memory = (uint8_t)memory, .is_allocation = true});
    else if (whole)
        range_remove(&map->allocations, start, size ? size : whole);
}

static void add_mapping(struct address_map *map, const struct ioctl *ioctl, int32_t signature, struct span span,
                        uint64_t memory)
{
    put(map, (struct mappings_row){span.start, span.size, ioctl->row.call ? ioctl->row.call : NONE, ioctl->row.record,
                                   signature, .memory = (uint8_t)memory,
                                   .memory_record = (int64_t)(memory >> MEMORY_RECORD_SHIFT)});
}

static void register_gpu(struct address_map *map, const uint8_t *uuid)
{
    if (!map->gpu_count)
        memcpy(map->first_gpu, uuid, sizeof map->first_gpu);
    map->gpu_count = larger(map->gpu_count, memcmp(map->first_gpu, uuid, sizeof map->first_gpu) ? 2 : 1);
}

static struct span follow_uvm(struct address_map *map, const struct ioctl *ioctl, int32_t signature)
{
    static const struct {
        const char *name;
        enum memory_kind memory;
    } other_mappings[] = {
        {"UVM_ALLOC_SEMAPHORE_POOL", MEMORY_KIND_HOST},
        {"UVM_VALIDATE_VA_RANGE", MEMORY_KIND_MANAGED}, /* managed memory is made by mmap, and libcuda then asks this */
        {"UVM_MAP_DYNAMIC_PARALLELISM_REGION", MEMORY_KIND_UNKNOWN},
        {"UVM_MAP_EXTERNAL_SPARSE", MEMORY_KIND_UNKNOWN},
        {"UVM_ALLOC_DEVICE_P2P", MEMORY_KIND_VIDEO},
        {"UVM_IMPORT_DMA_BUF", MEMORY_KIND_UNKNOWN},
        {"UVM_MAP_DMA_BUF", MEMORY_KIND_UNKNOWN},
    };
    const char *name = name_by_number(uvm_commands, uvm_commands_count, (uint64_t)ioctl->row.request);
    bool maps_allocation = texts_equal(name, "UVM_MAP_EXTERNAL_ALLOCATION");
    size_t other = 0, size = (size_t)ioctl->row.argument_bytes;
    while (other < COUNT(other_mappings) && !texts_equal(name, other_mappings[other].name))
        other++;
    if (size < UVM_RANGE_BYTES) {
        map->has_holes |= maps_allocation || other < COUNT(other_mappings);
        return (struct span){0};
    }
    struct span span = {load_number(ioctl->arguments, 8), load_number(ioctl->arguments + 8, 8)};
    if (maps_allocation) {
        const uint8_t *end = ioctl->arguments + size;
        uint64_t handle = (uint64_t)load_word(end - UVM_CLIENT_FROM_END) << 32 | load_word(end - UVM_MEMORY_FROM_END);
        add_mapping(map, ioctl, signature, span, map_number(&map->memory_kinds, handle));
        map->has_mappings = true;
        map->has_holes |= !span.size;
    } else if (other < COUNT(other_mappings)) {
        if (!range_holding(&map->mappings, span.start))
            add_mapping(map, ioctl, signature, span, other_mappings[other].memory);
    } else if (texts_equal(name, "UVM_REGISTER_GPU")) {
        register_gpu(map, ioctl->arguments);
    } else if (texts_equal(name, "UVM_CREATE_EXTERNAL_RANGE")) {
        map_put(&map->reserved, span.start)->number = span.size;
    } else if (texts_equal(name, "UVM_FREE")) {
        const struct map_slot *reserved = map_find(&map->reserved, span.start);
        span.size = reserved ? reserved->number : size_at(map, &map->mappings, span.start);
        map_remove(&map->reserved, span.start);
        return address_map_unmap(map, span.start, span.size);
    } else if ((texts_equal(name, "UVM_UNMAP_EXTERNAL") || texts_equal(name, "UVM_UNMAP_DMA_BUF")) &&
               map->gpu_count <= 1) {
        /* It unmaps from one GPU, and another may still reach the memory. */
        return address_map_unmap(map, span.start, span.size);
    }
    return (struct span){0};
}

static const struct escape_layout *layout_of(const struct ioctl *ioctl)
{
    uint64_t request = (uint64_t)ioctl->row.request, size = request >> REQUEST_SIZE_SHIFT & REQUEST_SIZE_MASK;
    const char *escape = name_by_number(rm_escapes, rm_escapes_count, request & REQUEST_NUMBER_MASK);
    size = size ? size : (uint64_t)ioctl->row.argument_bytes;
    for (size_t i = 0; i < escape_layouts_count; i++)
        if (escape_layouts[i].size == size && texts_equal(escape_layouts[i].escape, escape))
            return size <= (uint64_t)ioctl->row.argument_bytes ? &escape_layouts[i] : NULL;
    return NULL;
}

/* 0 if the structure has no such member. */
static uint64_t member(const struct escape_layout *layout, const struct ioctl *ioctl, const char *name)
{
    for (size_t i = 0; i < layout->member_count; i++)
        if (texts_equal(layout->members[i].name, name))
            return load_number(ioctl->arguments + layout->members[i].offset, layout->members[i].size);
    return 0;
}

static enum memory_kind kind_of_class(const char *name)
{
    if (texts_equal(name, "NV01_MEMORY_SYSTEM") || texts_equal(name, "NV01_MEMORY_SYSTEM_OS_DESCRIPTOR"))
        return MEMORY_KIND_HOST;
    return texts_equal(name, "NV01_MEMORY_LOCAL_USER") ? MEMORY_KIND_VIDEO : MEMORY_KIND_UNKNOWN;
}

static struct span follow_rm(struct address_map *map, const struct ioctl *ioctl, int32_t signature)
{
#define MEMBER(name) member(layout, ioctl, name)
    const struct escape_layout *layout = layout_of(ioctl);
    if (!layout || (ioctl->row.status == NONE && MEMBER("status")))
        return (struct span){0};
    enum memory_kind memory = kind_of_class(class_name(MEMBER("hClass")));
    uint64_t start = MEMBER("dmaOffset");
    if (memory) {
        map_put(&map->memory_kinds, MEMBER("hRoot") << 32 | MEMBER("hObjectNew"))->number =
            (uint64_t)ioctl->row.record << MEMORY_RECORD_SHIFT | memory;
    } else if (texts_equal(layout->escape, "NV_ESC_RM_FREE")) {
        map_remove(&map->memory_kinds, MEMBER("hRoot") << 32 | MEMBER("hObjectOld"));
    } else if (texts_equal(layout->escape, "NV_ESC_RM_MAP_MEMORY_DMA")) {
        add_mapping(map, ioctl, signature, (struct span){start, MEMBER("length")},
                    map_number(&map->memory_kinds, MEMBER("hClient") << 32 | MEMBER("hMemory")));
    } else if (texts_equal(layout->escape, "NV_ESC_RM_UNMAP_MEMORY_DMA") && range_holding(&map->mappings, start)) {
        return address_map_unmap(map, start, MEMBER("size") ? MEMBER("size") : size_at(map, &map->mappings, start));
    }
    return (struct span){0};
}

struct span address_map_follow_ioctl(struct address_map *map, const struct ioctl *ioctl, int32_t signature)
{
    if (!ioctl->row.has_returned || ioctl->row.result != 0 || ioctl->row.status > 0)
        return (struct span){0};
    return (ioctl->row.is_uvm ? follow_uvm : follow_rm)(map, ioctl, signature);
}
