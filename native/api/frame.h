/* What thunks.S and the C code agree on. */
#pragma once

#define STUB_BYTES 16
#define SPARE_STUBS 2048

#define REGISTER_ARGUMENTS 6
/* Passed on without knowing how many there are. The longest signature has 9 words on the stack. */
#define STACK_ARGUMENTS 12

/* struct call_frame starts with the integer argument registers, then the caller's stack arguments. */
#define FRAME_STACK_POINTER (8 * REGISTER_ARGUMENTS)
#define FRAME_BYTES 112
