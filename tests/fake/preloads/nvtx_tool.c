/* Another NVTX tool. It prints what it hears, and checks that the handles it gave out come back. */
#include "../programs/program.h"
#include "config.h"
#include "nvtx.h"

enum { RANGE_ID = 7700, STRING_HANDLE = 8800, DOMAIN_HANDLE = 9900 };

#define HOOK(name, result, ...) \
    static uintptr_t name(uintptr_t first, uintptr_t second) \
    { \
        (void)first, (void)second; \
        printf("tool: " __VA_ARGS__); \
        return result; \
    }

HOOK(push, 0, "push %s\n", (const char *)first)
HOOK(pop, 0, "pop\n")
HOOK(start, RANGE_ID, "start %s\n", (const char *)first)
HOOK(end, 0, "end %zu\n", first)
HOOK(create_domain, DOMAIN_HANDLE, "domain %s\n", (const char *)first)
HOOK(register_string, STRING_HANDLE, "register %s in %zu\n", (const char *)second, first)
HOOK(push_in_domain, 0, "push %zu in %zu\n", ((const struct nvtx_attributes *)second)->message, first)

EXPORT nvtx_initializer InitializeInjectionNvtx2;

int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t id))
{
    const struct nvtx_callbacks *callbacks = get_export_table(NVTX_CALLBACKS_TABLE);
    nvtx_function ***core, ***domains;
    unsigned last_id;

    REQUIRE(callbacks->get_function_table(NVTX_CORE, &core, &last_id));
    REQUIRE(callbacks->get_function_table(NVTX_DOMAINS, &domains, &last_id));
    *core[PUSH_A] = push;
    *core[RANGE_POP] = pop;
    *core[START_A] = start;
    *core[RANGE_END] = end;
    *domains[DOMAIN_CREATE_A] = create_domain;
    *domains[REGISTER_A] = register_string;
    *domains[DOMAIN_PUSH] = push_in_domain;
    return 1;
}
