/* What the test programs share. Each prints only what is the same in every run, so that its output
 * can be compared with and without the recorder, and fails by itself if a result is wrong. */
#ifndef FAKE_PROGRAM_H
#define FAKE_PROGRAM_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cuda_api.h"
#include "hardware.h"

#define KERNEL_NAME "_Z4stepPjj"

#define REQUIRE(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
#define CU(call) REQUIRE((call) == CUDA_SUCCESS)

struct scenario {
    const char *name;
    void (*run)(void);
};

#define SCENARIO(name) {#name, name}
#define SCENARIOS(...) \
    int main(int argc, char **argv) \
    { \
        const struct scenario scenarios[] = {__VA_ARGS__}; \
        for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; i++) \
            if (strcmp(scenarios[i].name, argv[1]) == 0) \
                return scenarios[i].run(), 0; \
        REQUIRE(!"a known scenario"); \
    }

/* Some programs end by a signal: lose no output then, and leave no core file. */
__attribute__((constructor)) static void prepare_to_die(void)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

/* One of the sizes in /proc/self/status, such as "VmSize:". */
static inline long status_bytes(const char *key)
{
    char text[4096] = "";
    FILE *file = fopen("/proc/self/status", "re");

    REQUIRE(file && fread(text, 1, sizeof text - 1, file) && strstr(text, key));
    fclose(file);
    return 1024 * atol(strstr(text, key) + strlen(key));
}

/* A word of GPU memory that kernels update in one stream, and what it should hold by now. */
struct job {
    CUfunction kernel;
    CUstream stream;
    CUdeviceptr cell;
    uint32_t value, expected;
    void *parameters[2];
};

static inline CUcontext open_gpu(CUdevice device)
{
    CUcontext context;

    CU(cuInit(0));
    CU(cuCtxCreate_v2(&context, 0, device));
    return context;
}

static inline const struct private_table *private_table(void)
{
    const void *table;

    CU(cuGetExportTable(&table, "private"));
    return table;
}

static inline CUstream new_stream(void)
{
    CUstream stream;

    CU(cuStreamCreate(&stream, 0));
    return stream;
}

static inline struct job new_job(CUstream stream)
{
    struct job job = {.stream = stream};
    CUmodule module;

    CU(cuModuleLoadData(&module, "image"));
    CU(cuModuleGetFunction(&job.kernel, module, KERNEL_NAME));
    CU(cuMemAlloc_v2(&job.cell, sizeof job.expected));
    return job;
}

/* The parameters of the job's next launch, which is to have this many threads. */
static inline void **next_parameters(struct job *job, uint32_t threads)
{
    job->expected = job->expected * KERNEL_MULTIPLIER + ++job->value + threads;
    job->parameters[0] = &job->cell;
    job->parameters[1] = &job->value;
    return job->parameters;
}

static inline void launch(struct job *job, int count)
{
    for (int i = 0; i < count; i++)
        CU(cuLaunchKernel(job->kernel, 1, 1, 1, 32, 1, 1, 0, job->stream, next_parameters(job, 32), NULL));
}

static inline void check(const struct job *job)
{
    uint32_t result;

    CU(cuMemcpyDtoHAsync_v2(&result, job->cell, sizeof result, job->stream));
    REQUIRE(result == job->expected);
}

static inline void report(const struct job *job)
{
    check(job);
    printf("%u launches gave %08x\n", job->value, job->expected);
}

#endif
