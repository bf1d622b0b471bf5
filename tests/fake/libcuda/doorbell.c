/* The doorbell store, in each encoding that FAKE_STORE can name. Each is a function of the
 * doorbell's address (rdi) and the token (esi), in assembly so that no compiler chooses for us. */
#include <string.h>

#include "driver.h"

typedef void store_function(uint64_t doorbell, uint32_t token);

/* Stepping over the wrong number of bytes skips the `ret` and meets a `ud2`. */
#define STORE(name, instructions) \
    __attribute__((visibility("hidden"))) store_function name; \
    __asm__(".pushsection .text\n.type " #name ", @function\n" #name ":\n" instructions \
            "\nret\n.rept 8\nud2\n.endr\n.popsection")

STORE(store_plain, "mov %esi, (%rdi)");
STORE(store_rex, "mov %rdi, %r10; mov %esi, %r9d; xor %ecx, %ecx; mov %r9d, (%r10)");
STORE(store_disp8, "add $8, %rdi; mov %esi, -8(%rdi)");
STORE(store_disp32, "sub $0x90, %rdi; mov %esi, %eax; mov %eax, 0x90(%rdi)");
STORE(store_sib, "mov $0x24, %r11d; sub $0x90, %rdi; mov %esi, %edx; mov %edx, (%rdi,%r11,4)");
STORE(store_r12, "push %r12; mov %rdi, %r12; mov %esi, (%r12); pop %r12");
STORE(store_r13, "push %r13; mov %rdi, %r13; mov %esi, (%r13); pop %r13");
STORE(store_movnti, "movnti %esi, (%rdi); sfence");
STORE(store_exotic, "movd %esi, %xmm3; xor %esi, %esi; pshufd $0, %xmm3, %xmm3; pextrd $2, %xmm3, (%rdi)");

/* An immediate cannot vary, so there is one store for every token, each 8 bytes with its `ret`. */
enum { IMMEDIATE_STORE_SIZE = 8 };
_Static_assert(RUNLISTS == 4 && MAX_CHANNELS == 256 && TOKEN_RUNLIST_SHIFT == 16, "the table below");
STORE(immediate_stores, ".set .Lindex, 0\n"
                        ".rept 4 * 256\n"
                        "movl $((.Lindex >> 8 << 16) | (.Lindex & 255)), (%rdi); ret; int3\n"
                        ".set .Lindex, .Lindex + 1\n"
                        ".endr");

static void store_imm32(uint64_t doorbell, uint32_t token)
{
    size_t index = (token >> TOKEN_RUNLIST_SHIFT) * MAX_CHANNELS + (token & TOKEN_CHANNEL_MASK);

    ((store_function *)((uintptr_t)immediate_stores + index * IMMEDIATE_STORE_SIZE))(doorbell, 0);
}

static const struct {
    const char *name;
    store_function *store;
} stores[] = {
    {"plain", store_plain},   {"rex", store_rex},       {"disp8", store_disp8}, {"disp32", store_disp32},
    {"sib", store_sib},       {"r12", store_r12},       {"r13", store_r13},     {"imm32", store_imm32},
    {"movnti", store_movnti}, {"exotic", store_exotic},
};

void doorbell_ring(uint64_t usermode, uint32_t token)
{
    for (size_t i = 0; i < COUNT(stores); i++) {
        if (strcmp(stores[i].name, fake_config()->store) == 0) {
            stores[i].store(usermode + USERMODE_DOORBELL, token);
            return;
        }
    }
    fake_die("unknown store %s", fake_config()->store);
}
