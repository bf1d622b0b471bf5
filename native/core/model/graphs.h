/* Graphs as the program built them: names for kernels that nothing else names, and conditional nodes. */
#pragma once

#include "model/front_end.h"
#include "model/kernel_names.h"

struct graph_node {
    text_id kernel;
    bool has_sizes;
    struct sizes sizes;
};

struct graph {
    VECTOR(struct graph_node) nodes;
    bool is_chain; /* it was captured from one stream, so its kernels run in the order of its nodes */
    bool is_whole; /* no call added a kernel that the recording does not name */
};

struct executable {
    struct graph graph;
    bool may_have_conditions;
    number_vector kernels; /* the addresses of the QMDs that were uploaded for it */
    struct map has_kernel; /* the same, as keys */
    const struct architecture *architecture;
    /* The launch in progress. */
    int64_t call;
    int64_t position; /* how many nodes of a chain have run, or NONE if the kernels did not follow it */
    uint64_t signals; /* how many the front end had taken before it */
    bool may_use_table; /* a kernel ran that could be the driver's, which starts others from a node table */
};

struct graphs {
    struct map captures; /* by the key of the stream that began each */
    struct map by_handle, executables;
    struct map uploaded;    /* the executables whose QMDs the commands held */
    struct map conditional; /* the graphs that have conditions. 0 is the next to be instantiated, if a call did not say
                               which. */
    bool has_conditions;
    bool has_device_graphs; /* one was made for kernels to launch, which any graph's kernels may then do */
};

void graphs_free(struct graphs *graphs);
void graphs_lose_track(struct graphs *graphs);
/* While a capture is open. Another stream may have joined it, which only events would tell. */
void graphs_follow_launch(struct graphs *graphs, const struct call *call);
/* For the calls about graphs and captures. */
void graphs_follow_call(struct graphs *graphs, const struct call *call);

/* Adds one with no known nodes, if the recording has not shown its creation. */
struct executable *graphs_executable(struct graphs *graphs, uint64_t handle);

void executable_begin(struct executable *executable, const struct call *call, uint64_t signals);
/* Follows a launch's kernels, in order. Returns what is known of this one, with what the graph adds. */
struct identity executable_name(struct executable *executable, const struct operations_row *launch,
                                struct identity known, struct kernel_names *names);
void executable_keep_kernels(struct executable *executable, const qmd_vector *described);
