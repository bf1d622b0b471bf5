/*
 * The QMDs that commands have written to one address space, by their address.
 *
 * A *resident* QMD is a graph's node: it is uploaded once, and other QMDs or a bare signal start it in each launch.
 * It keeps one timestamp slot for good, which has the node's own index. Any other QMD is started by a method that
 * reads it afresh, so it is given a new slot each time.
 */
#pragma once

#include "base/base.h"

enum { MOST_NODES = 1 << 18 };

/* The resident nodes that one segment's signals can start. Others may lie between them. */
struct node_span {
    uint32_t first, count;
    uint32_t kernels; /* how many will write their slots */
};

struct qmd_node {
    uint32_t dependents[2];
    uint32_t table_next; /* one that the driver's kernel starts in the same entry, from a node table */
    bool is_resident;
    bool can_be_stamped; /* it runs a kernel, and its third release is free */
    uint32_t upload;     /* the number of the segment that last wrote it */
    uint32_t edit;       /* its place in that segment's plan */
    uint32_t visit;

    /* For the first node that a launch signals. */
    uint32_t span_epoch;
    uint64_t span_key;
    struct node_span span;
    struct timed_entry *latest; /* the last such launch, while its times are awaited */
    uint64_t duration_ns;       /* of the last that ended, or 0 */
};

struct nodes {
    struct qmd_node *at;
    uint32_t *pointers;   /* of each node: its address divided by 256, as methods and QMDs name it */
    uint32_t *by_pointer; /* a hash table of indexes plus 1 */
    uint32_t *stack;
    struct table_link *links; /* until their QMDs are uploaded */
    uint32_t count, visits, tables;
    uint32_t epoch; /* it rises whenever a resident node is uploaded or linked */
};

bool nodes_open(struct nodes *nodes);
void nodes_close(struct nodes *nodes);
/* NULL if it is not known and `adds` is false, or if there is no room. */
struct qmd_node *nodes_find(struct nodes *nodes, uint32_t pointer, bool adds);
/* Notes which QMDs the driver's kernels will start, if an inline write is a node table without conditional nodes. */
void nodes_read_table(struct nodes *nodes, const uint32_t *words, size_t count);
/* The `table_next` of a QMD that is being uploaded, or 0. */
uint32_t nodes_take_link(struct nodes *nodes, uint32_t pointer);
/* What these signalled nodes reach. The answer is kept with the first of them until the epoch changes. */
struct node_span nodes_reach(struct nodes *nodes, struct qmd_node *const *signalled, size_t count);
