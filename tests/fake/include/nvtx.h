/* The interface between NVTX and a tool. The numbers and layouts are facts from nvtxTypes.h and nvToolsExt.h. */
#ifndef FAKE_NVTX_H
#define FAKE_NVTX_H

#include <stddef.h>
#include <stdint.h>

enum { NVTX_CALLBACKS_TABLE = 1 };
enum nvtx_module { NVTX_CORE = 1, NVTX_DOMAINS = 5, NVTX_MODULES };
enum { MARK_EX = 1, MARK_A, MARK_W, START_EX, START_A, START_W, RANGE_END, PUSH_EX, PUSH_A, PUSH_W, RANGE_POP };
enum { DOMAIN_PUSH = 4, DOMAIN_POP = 5, REGISTER_A = 10, REGISTER_W = 11, DOMAIN_CREATE_A = 12 };
enum { NVTX_FUNCTIONS = 16 };
enum { MESSAGE_ASCII = 1, MESSAGE_WIDE, MESSAGE_REGISTERED };

/* All that are used here take at most two words, and return at most one. */
typedef uintptr_t nvtx_function(uintptr_t first, uintptr_t second);

struct nvtx_attributes {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    uint32_t message_type;
    uintptr_t message;
};

struct nvtx_callbacks {
    size_t size;
    int (*get_function_table)(int module, nvtx_function ****table, unsigned *last_id);
};

typedef int nvtx_initializer(const void *(*get_export_table)(uint32_t id));

#endif
