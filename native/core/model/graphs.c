#include "model/graphs.h"

#include "model/node_table.h"

/* A graph that is added to itself doubles each time. */
enum { MOST_NODES = 1 << 20 };
enum { CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH = 4 };

static void drop_graph(struct graph *graph)
{
    if (graph)
        free(graph->nodes.at);
    free(graph);
}

static void drop_graphs(struct map *graphs)
{
    FOR_EACH_SLOT(slot, graphs)
        drop_graph(slot->pointer);
    map_clear(graphs);
}

static void forget_kernels(struct executable *executable)
{
    executable->kernels.count = 0;
    map_clear(&executable->has_kernel);
}

static void drop_executable(struct executable *executable)
{
    if (!executable)
        return;
    forget_kernels(executable);
    free(executable->graph.nodes.at);
    free(executable->kernels.at);
    free(executable);
}

void graphs_lose_track(struct graphs *graphs)
{
    drop_graphs(&graphs->captures);
    drop_graphs(&graphs->by_handle);
    FOR_EACH_SLOT(slot, &graphs->executables) {
        struct executable *executable = slot->pointer;
        executable->graph.nodes.count = 0;
        executable->graph.is_chain = executable->graph.is_whole = false;
        forget_kernels(executable);
    }
}

void graphs_free(struct graphs *graphs)
{
    graphs_lose_track(graphs);
    FOR_EACH_SLOT(slot, &graphs->executables)
        drop_executable(slot->pointer);
    map_clear(&graphs->executables);
    map_clear(&graphs->uploaded);
    map_clear(&graphs->conditional);
}

/* A graph that the recording has not shown the start of is empty, and not whole. */
static struct graph *graph_in(struct map *graphs, uint64_t key)
{
    struct map_slot *slot = map_put(graphs, key);
    return slot->pointer ? slot->pointer : (slot->pointer = allocate(sizeof(struct graph)));
}

static struct graph *new_graph_in(struct map *graphs, uint64_t key)
{
    drop_graph(map_remove(graphs, key));
    struct graph *graph = graph_in(graphs, key);
    graph->is_whole = true;
    return graph;
}

static void add_nodes(struct graph *graph, const struct graph *other)
{
    size_t count = other->nodes.count;
    graph->is_whole &= other->is_whole && graph->nodes.count + count <= MOST_NODES;
    if (!graph->is_whole)
        return;
    vector_reserve(&graph->nodes, count);
    vector_extend(&graph->nodes, other->nodes.at, count);
}

static void copy_graph(struct graph *copy, const struct graph *original)
{
    if (copy == original)
        return;
    copy->nodes.count = 0;
    copy->is_whole = true;
    copy->is_chain = original->is_chain;
    add_nodes(copy, original);
}

static struct graph_node node_of(const struct call *call)
{
    struct graph_node node = {.kernel = call->row.kernel};
    node.has_sizes = call_sizes(call, &node.sizes);
    return node;
}

void graphs_follow_launch(struct graphs *graphs, const struct call *call)
{
    struct graph *own = map_pointer(&graphs->captures, call->row.stream_key);
    if (own) {
        vector_add(&own->nodes, node_of(call));
    } else if (!call->entries_end) {
        FOR_EACH_SLOT(slot, &graphs->captures) {
            struct graph *capture = slot->pointer;
            vector_add(&capture->nodes, node_of(call));
            capture->is_chain = false;
        }
    }
}

static void follow_capture(struct graphs *graphs, const struct call *call)
{
    const char *name = call->signature->plain_name;
    uint64_t stream = call->row.stream_key, handle = call_argument(call, ARGUMENT_GRAPH);
    if (call->signature->role == ROLE_ENDS_CAPTURE) {
        struct graph *capture = map_remove(&graphs->captures, stream);
        drop_graph(map_remove(&graphs->by_handle, handle));
        if (capture && call_succeeded(call))
            map_put(&graphs->by_handle, handle)->pointer = capture;
        else
            drop_graph(capture);
    } else if (call_succeeded(call)) {
        struct graph *capture = new_graph_in(&graphs->captures, stream);
        if (texts_equal(name, "cuStreamBeginCaptureToGraph"))
            copy_graph(capture, graph_in(&graphs->by_handle, handle));
        capture->is_chain = !texts_equal(name, "cuStreamBeginCaptureToGraph");
    }
}

static void add_node(struct graphs *graphs, const struct call *call)
{
    static const char *const without_kernel[] = {
        "MemcpyNode",    "MemsetNode",   "EmptyNode",   "HostNode",       "EventRecordNode",
        "EventWaitNode", "MemAllocNode", "MemFreeNode", "BatchMemOpNode", "Dependencies",
    };
    const char *what = call->signature->plain_name + strlen("cuGraphAdd");
    for (size_t i = 0; i < COUNT(without_kernel); i++)
        if (texts_equal(what, without_kernel[i]))
            return;
    struct graph *graph = graph_in(&graphs->by_handle, call_argument(call, ARGUMENT_GRAPH));
    graph->is_chain = false;
    if (call->row.kernel || texts_equal(what, "KernelNode"))
        vector_add(&graph->nodes, node_of(call));
    else if (texts_equal(what, "ChildGraphNode"))
        add_nodes(graph, graph_in(&graphs->by_handle, call_argument(call, ARGUMENT_CHILD)));
    else
        graph->is_whole = false;
}

static void change_node(struct graph *graph, const struct call *call)
{
    struct graph_node changed = node_of(call);
    graph->is_chain = false;
    graph->is_whole &= changed.kernel || texts_equal(call->signature->plain_name, "cuGraphNodeSetEnabled");
    if (!changed.kernel || !graph->is_whole)
        return;
    FOR_EACH(const struct graph_node, node, &graph->nodes)
        if (node->kernel == changed.kernel && sizes_equal(&node->sizes, &changed.sizes))
            return;
    vector_add(&graph->nodes, changed);
}

/* A call that names only a node could be about any graph. */
static void change_nodes(struct graphs *graphs, struct executable *executable, const struct call *call)
{
    const char *name = call->signature->plain_name;
    if (executable) {
        change_node(&executable->graph, call);
    } else if (starts_with(name, "cuGraphExec") || starts_with(name, "cuGraphNodeSetEnabled")) {
        FOR_EACH_SLOT(slot, &graphs->executables)
            change_node(&((struct executable *)slot->pointer)->graph, call);
    } else {
        FOR_EACH_SLOT(slot, &graphs->by_handle)
            change_node(slot->pointer, call);
    }
}

static void destroy_executable(struct graphs *graphs, uint64_t handle)
{
    map_remove(&graphs->uploaded, handle);
    drop_executable(map_remove(&graphs->executables, handle));
}

struct executable *graphs_executable(struct graphs *graphs, uint64_t handle)
{
    struct map_slot *slot = map_put(&graphs->executables, handle);
    return slot->pointer ? slot->pointer : (slot->pointer = allocate(sizeof(struct executable)));
}

static void instantiate(struct graphs *graphs, uint64_t graph, uint64_t handle)
{
    destroy_executable(graphs, handle);
    struct executable *executable = graphs_executable(graphs, handle);
    executable->may_have_conditions = map_find(&graphs->conditional, graph) || map_find(&graphs->conditional, 0);
    copy_graph(&executable->graph, graph_in(&graphs->by_handle, graph));
    map_remove(&graphs->conditional, 0);
}

static void follow_graph_call(struct graphs *graphs, const struct call *call)
{
    const char *name = call->signature->plain_name + strlen("cuGraph");
    uint64_t graph = call_argument(call, ARGUMENT_GRAPH), handle = call_argument(call, ARGUMENT_EXECUTABLE);
    struct executable *executable = map_pointer(&graphs->executables, handle);
    if (texts_equal(name, "Create")) {
        new_graph_in(&graphs->by_handle, graph);
    } else if (texts_equal(name, "Clone")) {
        uint64_t original = call_argument(call, ARGUMENT_ORIGINAL);
        copy_graph(graph_in(&graphs->by_handle, graph), graph_in(&graphs->by_handle, original));
        if (map_find(&graphs->conditional, original))
            map_put(&graphs->conditional, graph);
    } else if (texts_equal(name, "Destroy")) {
        drop_graph(map_remove(&graphs->by_handle, graph));
        map_remove(&graphs->conditional, graph);
    } else if (starts_with(name, "ConditionalHandleCreate")) {
        graphs->has_conditions = true;
        map_put(&graphs->conditional, graph);
    } else if (starts_with(name, "Instantiate")) {
        instantiate(graphs, graph, handle);
        if (call_argument(call, ARGUMENT_FLAGS) & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
            graphs->has_device_graphs = true;
    } else if (texts_equal(name, "ExecDestroy")) {
        destroy_executable(graphs, handle);
    } else if (starts_with(name, "Add")) {
        add_node(graphs, call);
    } else if (texts_equal(name, "ExecUpdate") && executable) {
        copy_graph(&executable->graph, graph_in(&graphs->by_handle, graph));
    } else if ((ends_with(name, "NodeSetParams") || ends_with(name, "NodeSetEnabled")) && !strstr(name, "Mem") &&
               !strstr(name, "Host")) {
        change_nodes(graphs, executable, call);
    }
}

void graphs_follow_call(struct graphs *graphs, const struct call *call)
{
    if (call->signature->role != ROLE_GRAPH)
        follow_capture(graphs, call);
    else if (call_succeeded(call) && !call_is(call, API_GRAPH_LAUNCH))
        follow_graph_call(graphs, call);
}

void executable_begin(struct executable *executable, const struct call *call, uint64_t signals)
{
    if (executable->call == call->row.number)
        return;
    executable->call = call->row.number;
    executable->position = 0;
    executable->signals = signals;
    executable->may_use_table = false;
}

static text_id next_in_chain(struct executable *executable, const struct operations_row *launch, struct identity known,
                             const struct kernel_names *names)
{
    const struct graph *graph = &executable->graph;
    if (!graph->is_chain || executable->position == NONE)
        return NO_TEXT;
    struct sizes sizes = sizes_of(launch->grid, launch->block);
    const struct graph_node *node =
        (size_t)executable->position < graph->nodes.count ? &graph->nodes.at[executable->position] : NULL;
    if (node && node->has_sizes && sizes_equal(&node->sizes, &sizes) &&
        (!known.is_known || known.kernel == node->kernel)) {
        executable->position++;
        return node->kernel;
    }
    if (known.is_known || !names_is_in_drivers_code(names, launch->source))
        executable->position = NONE;
    return NO_TEXT;
}

/* The kernel of these sizes that has no address yet, if the graph has just one. */
static text_id only_unplaced(const struct graph *graph, const struct operations_row *launch,
                             const struct kernel_names *names)
{
    struct sizes sizes = sizes_of(launch->grid, launch->block);
    text_id found = NO_TEXT;
    FOR_EACH(const struct graph_node, node, &graph->nodes) {
        if ((node->has_sizes && !sizes_equal(&node->sizes, &sizes)) || names_is_placed(names, node->kernel))
            continue;
        if (!node->kernel || (found && found != node->kernel))
            return NO_TEXT;
        found = node->kernel;
    }
    return found;
}

struct identity executable_name(struct executable *executable, const struct operations_row *launch,
                                struct identity known, struct kernel_names *names)
{
    executable->may_use_table |=
        !known.kernel && is_one_warp(launch->grid, launch->block) && launch->bytes == sizeof(struct table_arguments);
    if (known.is_internal || !executable->graph.is_whole)
        return known;
    text_id kernel = next_in_chain(executable, launch, known, names);
    if (known.is_known)
        return known;
    kernel = kernel ? kernel : only_unplaced(&executable->graph, launch, names);
    return kernel && !names_is_placed(names, kernel) ? names_tie(names, launch->source, kernel, false) : known;
}

void executable_keep_kernels(struct executable *executable, const qmd_vector *described)
{
    FOR_EACH(const struct placed_qmd, placed, described) {
        executable->architecture = placed->architecture;
        if (placed->qmd.runs_kernel && !map_put(&executable->has_kernel, placed->address)->number++)
            vector_add(&executable->kernels, placed->address);
    }
}
