/*
 * The calling thread's Python frames, read without the GIL. Taking it inside a driver call could deadlock,
 * and is not needed: a thread's own frames stand still while it is here.
 */
#pragma once

#include "base/base.h"

struct python_frame {
    const void *code;
    const void *file, *function; /* str objects */
    int instruction_offset;
};

/* Looks for the interpreter. It clears the program's pending dlerror. */
void python_find(void);

/* Innermost first. None if this is not CPython 3.11 to 3.14 with the GIL, or if that is finalising. */
size_t python_frames_read(struct python_frame *frames, size_t capacity);
/*
 * Finds the innermost frame of the user's own code, or else of generated code. Returns a hash that stands for its
 * place, which differs for a new code object at a freed one's address; or 0 if all frames are in installed code.
 */
uint64_t python_find_user_frame(struct python_frame *frame);
int python_frame_line(const struct python_frame *frame);
/* Writes a str as UTF-8, cut to fit. */
void python_text(const void *string, char *buffer, size_t size);
/* A hash of a str's characters. */
uint64_t python_text_hash(const void *string);
