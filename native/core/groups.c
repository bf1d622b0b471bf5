#include "base/map.h"
#include "core.h"

struct keys {
    const uint8_t *data;
    const uint64_t *bounds;
    size_t width; /* of each, where there are no bounds */
};

struct key {
    const uint8_t *bytes;
    size_t size;
};

static struct key key_at(const struct keys *keys, size_t index)
{
    if (!keys->bounds)
        return (struct key){keys->data + index * keys->width, keys->width};
    return (struct key){keys->data + keys->bounds[index], (size_t)(keys->bounds[index + 1] - keys->bounds[index])};
}

static bool are_equal(struct key a, struct key b)
{
    return a.size == b.size && (!a.size || memcmp(a.bytes, b.bytes, a.size) == 0);
}

int64_t core_group_keys(const uint8_t *data, size_t size, const uint64_t *bounds, size_t count, int64_t *firsts,
                        int64_t *groups)
{
    struct keys keys = {data, bounds, count ? size / count : 0};
    for (size_t i = 0; bounds && i < count; i++)
        if (bounds[i] > bounds[i + 1] || bounds[i + 1] > size)
            return CORE_NO_MEMORY;
    size_t capacity = 1;
    while (capacity < 2 * count)
        capacity *= 2;
    /* A slot holds a group plus 1, or 0. At most half of them fill. */
    size_t *slots = calloc(capacity, sizeof *slots), found = 0;
    if (!slots)
        return CORE_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        struct key key = key_at(&keys, i);
        size_t slot = (size_t)hash_bytes(key.bytes, key.size) & (capacity - 1);
        while (slots[slot] && !are_equal(key, key_at(&keys, (size_t)firsts[slots[slot] - 1])))
            slot = (slot + 1) & (capacity - 1);
        if (!slots[slot]) {
            firsts[found] = (int64_t)i;
            slots[slot] = ++found;
        }
        groups[i] = (int64_t)slots[slot] - 1;
    }
    free(slots);
    return (int64_t)found;
}
