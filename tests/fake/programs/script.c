/* script STEP[=OPERAND]...: takes the steps that the test spells out, in order. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <wchar.h>

#include "nvtx_client.h"

enum { SCRATCH = 64, GRAPH_NODES = 3, LONGEST_LABEL = 64, DESCRIPTORS = 1024 };

static CUcontext context;
static struct job job, other_job;
static CUgraphExec graph;
static uintptr_t started_range, domain;
static const char *operand;

#define STEP(name) static void step_##name(void)

/* Work. Each launch's block is as wide as its place in the run, from 1, so tests can tell them apart. */

STEP(open)
{
    context = open_gpu(0);
    job = new_job(new_stream());
}

STEP(launch)
{
    static unsigned width;

    for (int i = atoi(operand); i > 0; i--) {
        void **parameters = next_parameters(&job, ++width);

        CU(cuLaunchKernel(job.kernel, 1, 1, 1, width, 1, 1, 0, job.stream, parameters, NULL));
    }
}

STEP(load)
{
    CUmodule module;

    CU(cuModuleLoadData(&module, operand));
    CU(cuModuleGetFunction(&job.kernel, module, operand));
}

/* The job goes on there with the same kernel. */
STEP(another_context)
{
    CUfunction kernel = job.kernel;

    step_open();
    job.kernel = kernel;
}

STEP(new_calls)
{
    CUgraph built;
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS_v2 parameters = {
        .v1 = {.grid = {1, 1, 1}, .block = {1, 1, 1}, .parameters = next_parameters(&job, 1)},
        .kernel = job.kernel,
    };

    CU(cuMemcpyWithAttributesAsync(job.cell + SCRATCH, job.cell, 4, &(CUmemcpyAttributes){0}, job.stream));
    CU(cuGraphCreate(&built, 0));
    CU(cuGraphAddKernelNode_v2(&node, built, NULL, 0, &parameters));
}

STEP(unload_another)
{
    CUmodule module;

    CU(cuModuleLoadData(&module, "another"));
    CU(cuModuleUnload(module));
}

STEP(graph)
{
    CUgraph captured;

    other_job = new_job(job.stream);
    CU(cuStreamBeginCapture_v2(job.stream, 0));
    launch(&other_job, GRAPH_NODES);
    CU(cuStreamEndCapture(job.stream, &captured));
    CU(cuGraphInstantiateWithFlags(&graph, captured, 0));
    CU(cuGraphUpload(graph, job.stream));
}

STEP(replay)
{
    CU(cuGraphLaunch(graph, job.stream));
}

STEP(copy)
{
    size_t size = (size_t)atol(operand);
    void *zeros = calloc(size, 1);
    CUdeviceptr address;

    CU(cuMemAlloc_v2(&address, size));
    CU(cuMemcpyHtoD_v2(address, zeros, size));
    free(zeros);
}

/* Whatever is sent while a stream is captured counts as set-up. */
STEP(copy_within_during_capture)
{
    size_t size = (size_t)atol(operand);
    CUstream other = new_stream();
    CUdeviceptr address;
    CUgraph captured;

    CU(cuMemAlloc_v2(&address, 2 * size));
    CU(cuStreamBeginCapture_v2(job.stream, 0));
    CU(cuMemcpyDtoDAsync_v2(address, address + size, size, other));
    CU(cuStreamEndCapture(job.stream, &captured));
}

STEP(churn_streams)
{
    for (int i = atoi(operand); i > 0; i--)
        CU(cuStreamDestroy_v2(new_stream()));
}

STEP(report)
{
    report(&job);
}

STEP(close)
{
    CU(cuCtxDestroy_v2(context));
}

/* The next call that waits stays open while another thread makes this many launches. */

static void *launch_meanwhile(void *unused)
{
    CU(cuCtxSetCurrent(context));
    step_launch();
    return unused;
}

static void run_other_thread(void)
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, launch_meanwhile, NULL) == 0);
    pthread_join(thread, NULL);
}

STEP(long_copy)
{
    private_table()->on_next_wait(run_other_thread);
    CU(cuMemcpyHtoD_v2(job.cell + SCRATCH, "data", 4));
}

static void be_cancelled(void)
{
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

static void *wait_until_cancelled(void *unused)
{
    CU(cuCtxSetCurrent(context));
    private_table()->on_next_wait(be_cancelled);
    CU(cuStreamSynchronize(job.stream));
    return unused;
}

STEP(cancel)
{
    pthread_t thread;
    void *result;

    REQUIRE(pthread_create(&thread, NULL, wait_until_cancelled, NULL) == 0);
    REQUIRE(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

/* Waiting for the test, or for ever. */

STEP(gate)
{
    char byte;

    puts("waiting");
    REQUIRE(read(STDIN_FILENO, &byte, 1) == 1);
}

STEP(hang)
{
    CU(cuStreamWaitValue32_v2(job.stream, job.cell + SCRATCH, 1, 0));
    private_table()->on_next_wait(step_gate);
    CU(cuStreamSynchronize(job.stream));
}

/* Labels and capture ranges. */

STEP(profiler)
{
    CU(strcmp(operand, "start") == 0 ? cuProfilerStart() : cuProfilerStop());
}

STEP(mark)
{
    nvtx(NVTX_CORE, MARK_A, (uintptr_t)operand, 0);
}

STEP(push)
{
    nvtx(NVTX_CORE, PUSH_A, (uintptr_t)operand, 0);
}

STEP(pop_payload)
{
    nvtx_pop_with_payload();
}

STEP(pop)
{
    nvtx(NVTX_CORE, RANGE_POP, 0, 0);
}

STEP(churn)
{
    for (int i = atoi(operand); i > 0; i--) {
        nvtx(NVTX_CORE, PUSH_A, (uintptr_t)"brief", 0);
        nvtx(NVTX_CORE, MARK_A, (uintptr_t)"passing", 0);
        nvtx(NVTX_CORE, RANGE_END, nvtx(NVTX_CORE, START_A, (uintptr_t)"brief", 0), 0);
        nvtx(NVTX_CORE, RANGE_POP, 0, 0);
    }
}

STEP(start)
{
    started_range = nvtx(NVTX_CORE, START_A, (uintptr_t)operand, 0);
}

STEP(end)
{
    nvtx(NVTX_CORE, RANGE_END, started_range, 0);
}

STEP(push_wide)
{
    wchar_t text[LONGEST_LABEL];
    struct nvtx_attributes attributes = {.message_type = MESSAGE_WIDE, .message = (uintptr_t)text};

    swprintf(text, LONGEST_LABEL, L"%s \u00b5\u20ac\U0001f680", operand);
    nvtx(NVTX_CORE, PUSH_EX, (uintptr_t)&attributes, 0);
}

STEP(push_registered)
{
    domain = nvtx(NVTX_DOMAINS, DOMAIN_CREATE_A, (uintptr_t)"library", 0);

    struct nvtx_attributes attributes = {
        .message_type = MESSAGE_REGISTERED,
        .message = nvtx(NVTX_DOMAINS, REGISTER_A, domain, (uintptr_t)operand),
    };

    nvtx(NVTX_DOMAINS, DOMAIN_PUSH, domain, (uintptr_t)&attributes);
}

STEP(pop_domain)
{
    nvtx(NVTX_DOMAINS, DOMAIN_POP, domain, 0);
}

/* Scarcity. Without an operand a limit is lifted. */

static void limit(int resource, long base)
{
    struct rlimit limits;

    REQUIRE(getrlimit(resource, &limits) == 0);
    limits.rlim_cur = *operand ? (rlim_t)(base + atol(operand)) : limits.rlim_max;
    REQUIRE(setrlimit(resource, &limits) == 0);
}

STEP(file_size)
{
    limit(RLIMIT_FSIZE, 0);
}

STEP(descriptors)
{
    limit(RLIMIT_NOFILE, 0);
}

STEP(spare_addresses)
{
    limit(RLIMIT_AS, *operand ? status_bytes("VmSize:") : 0);
}

/* As a daemon does: closes every descriptor from this one up, and then uses the numbers for its own file. */

STEP(take_descriptors)
{
    int first = atoi(operand);

    for (int fd = first; fd < DESCRIPTORS; fd++)
        close(fd);

    int own = open("own-file", O_RDWR | O_CREAT, 0600);
    for (int fd = first; fd < DESCRIPTORS; fd++)
        REQUIRE(dup2(own, fd) == fd);
}

STEP(check_descriptors)
{
    struct stat status;

    for (int fd = atoi(operand); fd < DESCRIPTORS; fd++)
        REQUIRE(fstat(fd, &status) == 0 && status.st_size == 0);
}

#define NAMED(name) {#name, step_##name}

static const struct scenario steps[] = {
    NAMED(open), NAMED(launch), NAMED(load), NAMED(graph), NAMED(replay), NAMED(report), NAMED(close),
    NAMED(unload_another), NAMED(copy), NAMED(long_copy), NAMED(gate), NAMED(hang),
    NAMED(profiler), NAMED(mark), NAMED(push), NAMED(pop), NAMED(start), NAMED(end),
    NAMED(push_wide), NAMED(push_registered), NAMED(pop_domain), NAMED(pop_payload), NAMED(churn),
    NAMED(another_context), NAMED(new_calls), NAMED(cancel), NAMED(churn_streams), NAMED(copy_within_during_capture),
    NAMED(file_size), NAMED(descriptors), NAMED(spare_addresses), NAMED(take_descriptors), NAMED(check_descriptors),
};

int main(int argc, char **argv)
{
    for (char **word = argv + 1; word < argv + argc; word++) {
        size_t length = strcspn(*word, "=");
        const struct scenario *step = steps;

        while (strncmp(step->name, *word, length) != 0 || step->name[length])
            REQUIRE(++step < steps + sizeof steps / sizeof *steps);
        operand = *word + length + ((*word)[length] == '=');
        step->run();
    }
}
