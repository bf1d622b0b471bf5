/* Lines on the program's standard error. They take no lock and allocate nothing, so a signal handler may print one. */
#pragma once

#include "base/base.h"

/* Prints only if this process has printed nothing so far. */
void print_warning(const char *text);
void print_line(const char *text);
/* In a forked child, which may warn once more. */
void warnings_forget(void);
