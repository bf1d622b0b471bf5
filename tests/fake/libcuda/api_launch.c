/* Modules, launches and graphs. A module has whatever kernel it is asked for. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MAX_FUNCTIONS = 1024, LONGEST_NAME = 1024, CODE_SIZE = 0x100, LARGEST_CODE = 8 * MIB };

#define READER_NAME "pushtrace_read"
#define ARRAY_PREFIX "array_"

struct module {
    char unused;
};

struct function {
    const struct module *module; /* NULL while the handle is free */
    bool is_kernel;              /* a CUkernel, not a CUfunction */
    uint64_t code;               /* where it was uploaded, or 0 */
    char name[LONGEST_NAME];
};

/* Unloading frees handles for the next module to use, so a name cached by handle goes stale. */
static struct function functions[MAX_FUNCTIONS];
static pthread_mutex_t functions_lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult load(CUmodule *module, const void *image)
{
    if (!image)
        return CUDA_ERROR_INVALID_VALUE;
    *module = malloc(sizeof **module);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult new_function(CUfunction *handle, const struct module *module, const char *name,
                             bool is_kernel)
{
    struct function *function = functions;

    pthread_mutex_lock(&functions_lock);
    while (function->module)
        if (++function == functions + MAX_FUNCTIONS)
            fake_die("too many functions");
    function->module = module;
    pthread_mutex_unlock(&functions_lock);
    function->is_kernel = is_kernel;
    function->code = 0;
    snprintf(function->name, sizeof function->name, "%s", name);
    *handle = function;
    return CUDA_SUCCESS;
}

/* Nothing reads what is uploaded. It only gives the call an entry. */
static void upload(struct stream *stream, const char *text)
{
    struct submission submission = submission_begin_in(stream);

    push_inline(&submission, stream->channel->context->code->address, text, strnlen(text, CODE_SIZE));
    submission_end(&submission);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    if (image && fake_config()->upload_modules)
        upload(stream_of(NULL, false), image);
    return load(module, image);
}

CUresult cuModuleUnload(CUmodule module)
{
    pthread_mutex_lock(&functions_lock);
    for (size_t i = 0; i < MAX_FUNCTIONS; i++)
        if (functions[i].module == module)
            functions[i].module = NULL;
    pthread_mutex_unlock(&functions_lock);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return new_function(function, module, name, false);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, int *jit_options, void **jit_values,
                           unsigned jit_count, int *options, void **values, unsigned count)
{
    if (jit_options || jit_values || jit_count || options || values || count)
        return CUDA_ERROR_INVALID_VALUE;
    return load(library, code);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    return new_function(kernel, library, name, true);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    return new_function(function, kernel->module, kernel->name, false);
}

static CUresult name_of(const char **name, const struct function *function, bool is_kernel)
{
    if (!function || function->is_kernel != is_kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    *name = function->name;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function)
{
    *value = attribute;
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    return name_of(name, function, false);
}

CUresult cuKernelGetName(const char **name, CUkernel kernel)
{
    return name_of(name, kernel, true);
}

/* The fake GPU finishes a kernel before the next entry, so each channel needs only one bank and QMD. */
static void submit_node(struct stream *stream, const struct node *node)
{
    struct submission submission = submission_begin_in(stream);

    activity_note(ACTIVITY_KERNEL, 0);
    push_qmd(&submission, stream->channel->launch_area, node, (uint32_t[QMD_WORDS]){0});
    push_signal(&submission, stream->channel->launch_area, PCAS_PREFETCH_SCHEDULE);
    submission_end(&submission);
}

uint64_t upload_code(struct stream *stream, const char *name)
{
    char path[PATH_MAX], *code = malloc(LARGEST_CODE);

    snprintf(path, sizeof path, "%s/%s", fake_config()->code, name);
    FILE *file = fopen(path, "rb");
    if (!file || !code)
        fake_die("cannot read %s", path);
    size_t size = fread(code, 1, LARGEST_CODE, file);
    const struct allocation *place = allocation_create(stream->channel->context, CLASS_VIDEO_MEMORY, size, false);
    copy_in(place->address, code, size, stream, true);
    fclose(file);
    free(code);
    return place->address;
}

/* In place of its PTX, the recorder's reader gets one instruction, which moves its tag to a register. */
static uint64_t upload_reader(struct stream *stream, uint64_t place)
{
    const uint32_t code[CODE_SIZE / sizeof(uint32_t)] = {0x7802, TAG_READER, 0xf00, 0xfe200};

    copy_in(place, code, sizeof code, stream, true);
    return place;
}

static uint64_t program_of(struct function *function, struct stream *stream)
{
    uint64_t place = stream->channel->context->code->address + (size_t)(function - functions) * CODE_SIZE;

    if (!function->code && strcmp(function->name, READER_NAME) == 0)
        function->code = upload_reader(stream, place);
    if (!function->code && fake_config()->code)
        function->code = upload_code(stream, function->name);
    return function->code ? function->code : place;
}

static struct node node_of(const CUlaunchConfig *config, struct stream *stream, CUfunction function,
                           void **parameters)
{
    const char *name = function->name;
    struct node node = {*config, program_of(function, stream), {{.cell = *(const CUdeviceptr *)parameters[0]}},
                        sizeof node.arguments.plain};
    bool is_on_arrays = strncmp(name, ARRAY_PREFIX, strlen(ARRAY_PREFIX)) == 0;

    if (strcmp(name, "_Z13count_threadsPj") == 0 || strcmp(name, "signal_start") == 0)
        node.arguments.plain.floats = ONLY_COUNTS;
    else if (strcmp(name, READER_NAME) == 0)
        node.arguments.reader[1] = *(const uint64_t *)parameters[1];
    else
        node.arguments.plain.value = *(const uint32_t *)parameters[1];
    if (is_on_arrays || strcmp(name, SCALE_KERNEL_NAME) == 0)
        node.arguments.plain.floats = *(const uint32_t *)parameters[2];
    if (is_on_arrays) {
        node.arguments.arrays.source = *(const CUdeviceptr *)parameters[3];
        node.argument_bytes = sizeof node.arguments.arrays;
    }
    return node;
}

static CUresult add_node(struct graph *graph, struct node node)
{
    if (graph->count == MAX_NODES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    graph->nodes[graph->count++] = node;
    return CUDA_SUCCESS;
}

CUresult launch(const CUlaunchConfig *config, bool per_thread, CUfunction function, void **parameters)
{
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;

    struct stream *stream = stream_of(config->stream, per_thread);
    struct node node = node_of(config, stream, function, parameters);

    if (stream->capture)
        return add_node(stream->capture, node);
    submit_node(stream, &node);
    return CUDA_SUCCESS;
}

#define DEFINE_LAUNCH(name, per_thread) \
    CUresult name(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
                  unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, \
                  void **parameters, void **extra) \
    { \
        ENTER(); \
        CUlaunchConfig config = { \
            {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, NULL, 0}; \
        return extra ? CUDA_ERROR_INVALID_VALUE : launch(&config, per_thread, function, parameters); \
    }

DEFINE_LAUNCH(cuLaunchKernel, false)
DEFINE_LAUNCH(cuLaunchKernel_ptsz, true)

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    ENTER();
    return !config || extra ? CUDA_ERROR_INVALID_VALUE : launch(config, false, function, parameters);
}

CUresult cuStreamBeginCapture_v2(CUstream handle, int mode)
{
    struct stream *stream = stream_of(handle, false);

    (void)mode;
    stream->capture = calloc(1, sizeof *stream->capture);
    return stream->capture ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    struct stream *stream = stream_of(handle, false);

    *graph = stream->capture;
    stream->capture = NULL;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    *graph = calloc(1, sizeof **graph);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Nodes run in the order in which they were added, which suits any parents. */
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *parents, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    CUlaunchConfig config = {.shared_bytes = kernel->shared_bytes};

    *node = graph->nodes + graph->count;
    for (size_t i = 0; i < count; i++)
        if (parents[i] < graph->nodes || parents[i] >= *node)
            return CUDA_ERROR_INVALID_VALUE;
    memcpy(config.grid, kernel->grid, sizeof config.grid);
    memcpy(config.block, kernel->block, sizeof config.block);
    return add_node(graph, node_of(&config, stream_of(NULL, false), kernel->function, kernel->parameters));
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *parents, size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS_v2 *kernel)
{
    CUDA_KERNEL_NODE_PARAMS v1 = kernel->v1;

    v1.function = v1.function ? v1.function : kernel->kernel;
    return cuGraphAddKernelNode(node, graph, parents, count, &v1);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    free(graph);
    return CUDA_SUCCESS;
}

/* An instance is only another name for its graph. */
CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return executable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    *executable = graph;
    return flags && flags != CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
