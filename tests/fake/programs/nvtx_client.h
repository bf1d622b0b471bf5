/* The program's side of NVTX: on first use it loads the tool that the environment names. */
#ifndef FAKE_NVTX_CLIENT_H
#define FAKE_NVTX_CLIENT_H

#include <dlfcn.h>

#include "nvtx.h"
#include "program.h"

static nvtx_function *nvtx_functions[NVTX_MODULES][NVTX_FUNCTIONS];

/* In NVTX a slot starts as a stub that waits for the set-up to end, so a tool must never call one. */
static uintptr_t nvtx_stub(uintptr_t first, uintptr_t second)
{
    REQUIRE(!"a tool called the stub");
    return first + second;
}

static int nvtx_function_table(int module, nvtx_function ****table, unsigned *last_id)
{
    static nvtx_function **slots[NVTX_MODULES][NVTX_FUNCTIONS];

    for (size_t id = 1; id < NVTX_FUNCTIONS; id++)
        slots[module][id] = &nvtx_functions[module][id];
    *table = slots[module];
    *last_id = NVTX_FUNCTIONS - 1;
    return 1;
}

static const void *nvtx_export_table(uint32_t id)
{
    static const struct nvtx_callbacks callbacks = {sizeof callbacks, nvtx_function_table};

    return id == NVTX_CALLBACKS_TABLE ? &callbacks : NULL;
}

static void nvtx_load_tool(void)
{
    const char *path = getenv("NVTX_INJECTION64_PATH");

    for (size_t module = 0; module < NVTX_MODULES; module++)
        for (size_t id = 0; id < NVTX_FUNCTIONS; id++)
            nvtx_functions[module][id] = nvtx_stub;
    if (path) {
        nvtx_initializer *initialize = dlsym(dlopen(path, RTLD_LAZY), "InitializeInjectionNvtx2");

        REQUIRE(initialize && initialize(nvtx_export_table));
    }
}

static uintptr_t nvtx(enum nvtx_module module, int id, uintptr_t first, uintptr_t second)
{
    if (!nvtx_functions[module][id])
        nvtx_load_tool();
    return nvtx_functions[module][id] == nvtx_stub ? 0 : nvtx_functions[module][id](first, second);
}

/* The payload extension sets itself up apart, with a table of plain slots. */
static inline void nvtx_pop_with_payload(void)
{
    enum { PAYLOAD_MODULE = 2, POP_PAYLOAD = 4 };
    nvtx_function *slots[NVTX_FUNCTIONS] = {0};
    struct {
        size_t id, count;
        nvtx_function **slots;
    } segment = {0, NVTX_FUNCTIONS, slots};
    struct {
        uint16_t version, size, module, compatibility;
        size_t segment_count;
        void *segments;
    } extension = {.module = PAYLOAD_MODULE, .segment_count = 1, .segments = &segment};
    const char *path = getenv("NVTX_INJECTION64_PATH");
    int (*initialize)(void *) = path ? dlsym(dlopen(path, RTLD_LAZY), "InitializeInjectionNvtxExtension") : NULL;

    if (initialize && initialize(&extension) && slots[POP_PAYLOAD])
        slots[POP_PAYLOAD](0, 0);
}

#endif
