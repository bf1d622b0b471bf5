/* Records each driver call. thunks.S runs call_begin, the real function, and call_end. */
#pragma once

#include "base/base.h"

/* Whether some stream is being captured into a graph. */
bool calls_are_captured(void);
/* In a forked child, which has none of its parent's streams. */
void calls_forget(void);
