/* Relay mode: rings and doorbells are RAM, and a thread carries what lands there to the GPU. */
#pragma once

#include "../format.h"
#include "../base.h"

/* Hold no lock. The thread ends by itself if the mode changes. */
bool relay_start(void);

/* The program's threads call these around each driver call; the second after submit_settle. */
void relay_call_begins(enum api_kind kind);
void relay_call_ended(void);

/* From now on each call forwards its own entries: the process may be gone at any moment. */
void relay_stop_deferring(void);
void relay_forget(void);
