/* Between preloads/faults_front.c, which is ahead of the recorder, and preloads/faults.c, behind it. */
#ifndef FAKE_FAULTS_H
#define FAKE_FAULTS_H

#include <dlfcn.h>
#include <stddef.h>

#include "config.h"

/* The program's own call, on its way through the recorder's wrapper. It must not be the one that fails. */
struct passing_call {
    const char *name;
    const void *subject;
    size_t length;
};

EXPORT extern _Thread_local struct passing_call passing_call __attribute__((tls_model("initial-exec")));

#define NEXT(name) \
    ({ \
        static __typeof__(name) *_Atomic next; \
        next ? next : (next = dlsym(RTLD_NEXT, #name)); \
    })

#endif
