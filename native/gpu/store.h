/* Decodes the x86-64 instruction that faulted on a doorbell. */
#pragma once

#include <ucontext.h>

#include "base/base.h"

struct store {
    uint32_t value;
    size_t length; /* of the instruction */
};

/* False unless it is a plain 32-bit store from a general register or an immediate. */
bool store_decode(const ucontext_t *context, struct store *store);
