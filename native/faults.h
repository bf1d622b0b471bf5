/* Shares SIGSEGV with the program: we see each fault first, and it gets those that are not ours. */
#pragma once

#include <ucontext.h>

#include "base.h"

/* Runs with every signal blocked. True means that the thread may resume. */
typedef bool fault_filter(uintptr_t address, ucontext_t *context);

/* Puts our handler before the program's, unless it is there already. */
bool faults_intercept(void);
void faults_set_filter(fault_filter *filter);
/* In a forked child: the lock may have been held by a thread that is gone. */
void faults_reset_lock(void);
