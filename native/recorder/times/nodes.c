#include "times/nodes.h"

#include "api/hash.h"
#include "base/system.h"

/* Of two links that need one slot, one is lost, which costs only a kernel's end. */
struct table_link {
    uint32_t from, to;
    uint32_t table; /* which one made it */
};

/* libcuda's node table has these, and then the edges. Each edge is the index of the node that it leads to. */
struct table_node {
    uint32_t kind, edge_count, first_edge, waits, waits_left, all_ones, pointer, unused[9];
};

enum { HASH_SLOTS = 2 * MOST_NODES, LINK_SLOTS = 1 << 16, KIND_KERNEL = 0 };
#define TABLE_BYTES                                                                                                    \
    (MOST_NODES * (sizeof(struct qmd_node) + 2 * sizeof(uint32_t)) + HASH_SLOTS * sizeof(uint32_t) +                   \
     LINK_SLOTS * sizeof(struct table_link))

bool nodes_open(struct nodes *nodes)
{
    *nodes = (struct nodes){.at = memory_allocate(TABLE_BYTES), .epoch = 1};
    if (!nodes->at)
        return false;
    nodes->stack = (uint32_t *)(nodes->at + MOST_NODES);
    nodes->pointers = nodes->stack + MOST_NODES;
    nodes->by_pointer = nodes->pointers + MOST_NODES;
    nodes->links = (struct table_link *)(nodes->by_pointer + HASH_SLOTS);
    return true;
}

void nodes_close(struct nodes *nodes)
{
    if (nodes->at)
        memory_free(nodes->at, TABLE_BYTES);
    *nodes = (struct nodes){0};
}

struct qmd_node *nodes_find(struct nodes *nodes, uint32_t pointer, bool adds)
{
    /* Neighbouring QMDs get neighbouring slots, so a program touches few of the table's pages. */
    uint32_t slot = (pointer + (uint32_t)hash_mix(1, pointer >> 12)) % HASH_SLOTS;
    for (; nodes->by_pointer[slot]; slot = (slot + 1) % HASH_SLOTS)
        if (nodes->pointers[nodes->by_pointer[slot] - 1] == pointer)
            return &nodes->at[nodes->by_pointer[slot] - 1];
    if (!adds || nodes->count == MOST_NODES)
        return NULL;
    nodes->pointers[nodes->count] = pointer;
    nodes->by_pointer[slot] = ++nodes->count;
    return &nodes->at[nodes->count - 1];
}

uint32_t nodes_take_link(struct nodes *nodes, uint32_t pointer)
{
    struct table_link *link = &nodes->links[pointer % LINK_SLOTS];
    if (link->from != pointer)
        return 0;
    link->from = 0;
    return link->to;
}

static bool is_linked(const struct nodes *nodes, uint32_t pointer)
{
    const struct table_link *link = &nodes->links[pointer % LINK_SLOTS];
    return link->from == pointer && link->table == nodes->tables;
}

/* The table is written on a channel of its own, so the relay may have read the QMD already, or may read it next. */
static void add_link(struct nodes *nodes, uint32_t from, uint32_t to)
{
    struct qmd_node *node = nodes_find(nodes, from, false);
    nodes->links[from % LINK_SLOTS] = (struct table_link){from, to, nodes->tables};
    if (node && node->is_resident) {
        node->table_next = to;
        nodes->epoch++;
    }
}

/* A kernel starts in the entry of the last node that it waits for. All that one node starts are put in a chain. */
void nodes_read_table(struct nodes *nodes, const uint32_t *words, size_t count)
{
    enum { NODE_WORDS = sizeof(struct table_node) / sizeof *words };
    const struct table_node *table = (const struct table_node *)words;
    size_t node_count = 0;
    for (; node_count < count / NODE_WORDS && table[node_count].all_ones == UINT32_MAX; node_count++)
        if (table[node_count].kind != KIND_KERNEL)
            return;
    nodes->tables++;
    size_t edge = count; /* it only falls, so other data that looks like a table takes linear time */
    for (size_t i = node_count; i--;) {
        size_t first = node_count * NODE_WORDS + table[i].first_edge;
        for (edge = smaller(edge, first + table[i].edge_count); edge > first; edge--) {
            uint32_t from = table[i].pointer, to = words[edge - 1] < node_count ? table[words[edge - 1]].pointer : 0;
            if (!to || is_linked(nodes, to))
                continue;
            add_link(nodes, to, is_linked(nodes, from) ? nodes_take_link(nodes, from) : 0);
            add_link(nodes, from, to);
        }
    }
}

static size_t push(struct nodes *nodes, size_t depth, struct qmd_node *node)
{
    if (node->visit != nodes->visits) {
        node->visit = nodes->visits;
        nodes->stack[depth++] = (uint32_t)(node - nodes->at);
    }
    return depth;
}

static struct node_span walk(struct nodes *nodes, struct qmd_node *const *signalled, size_t count)
{
    uint32_t first = MOST_NODES, last = 0, kernels = 0;
    size_t depth = 0;
    nodes->visits++;
    for (size_t i = 0; i < count; i++)
        depth = push(nodes, depth, signalled[i]);
    while (depth) {
        uint32_t index = nodes->stack[--depth];
        const struct qmd_node *node = &nodes->at[index];
        if (node->is_resident && node->can_be_stamped) {
            first = (uint32_t)smaller(first, index);
            last = (uint32_t)larger(last, index);
            kernels++;
        }
        const uint32_t followers[] = {node->dependents[0], node->dependents[1], node->table_next};
        for (size_t i = 0; i < COUNT(followers); i++) {
            struct qmd_node *next = followers[i] ? nodes_find(nodes, followers[i], false) : NULL;
            if (next && next->is_resident)
                depth = push(nodes, depth, next);
        }
    }
    return kernels ? (struct node_span){first, last - first + 1, kernels} : (struct node_span){0};
}

struct node_span nodes_reach(struct nodes *nodes, struct qmd_node *const *signalled, size_t count)
{
    struct qmd_node *head = signalled[0];
    uint64_t key = 1;
    for (size_t i = 0; i < count; i++)
        key = hash_mix(key, (uint64_t)(signalled[i] - nodes->at));
    if (head->span_epoch != nodes->epoch || head->span_key != key) {
        head->span = walk(nodes, signalled, count);
        head->span_epoch = nodes->epoch;
        head->span_key = key;
    }
    return head->span;
}
