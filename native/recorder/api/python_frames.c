#include "api/python_frames.h"

#include <dlfcn.h>
#include <string.h>

#include "api/hash.h"
#include "base/next.h"
#include "base/text.h"

/* Member offsets on x86-64, measured with offsetof against each version's headers. */
static const struct layout {
    int minor_version;
    int cframe;        /* in PyThreadState; 0 from 3.13, which has no such step */
    int current_frame; /* in that, or in PyThreadState */
    int previous, code, owner; /* in _PyInterpreterFrame */
    int instructions;          /* in PyCodeObject */
    int ascii_header, compact_header; /* sizes of a str's header */
} layouts[] = {
    {11, 56, 8, 48, 32, 69, 184, 48, 72},
    {12, 56, 0, 8, 0, 70, 192, 40, 56},
    {13, 0, 72, 8, 0, 70, 200, 40, 56},
    {14, 0, 72, 8, 0, 74, 208, 40, 56},
};

/* The same in all of them. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16, /* of a str or a bytes */
    FRAME_INSTRUCTION = 56,
    FIRST_OWNER_WITHOUT_CODE = 3,
    REFERENCE_TAG_MASK = 3, /* 3.14 tags the frame's pointer to its code */
    CODE_FILE = 112,
    CODE_NAME = 120,
    CODE_LINE_TABLE = 136,
    BYTES_CONTENT = 32,
    STR_STATE = 32,
    STATE_KIND_SHIFT = 2,
    STATE_KIND_MASK = 7,
    STATE_COMPACT = 1 << 5,
    STATE_ASCII = 1 << 6,
};

enum {
    FIRST_STABLE_RELEASE_LEVEL = 0xC0, /* a release candidate; layouts change until then */
    LONGEST_PATH = 1024,
    LINE_TABLE_BYTES_HASHED = 256,
    FILES_REMEMBERED = 4096,
    FILES_OF_A_STACK = 64,
    INDUCTOR_HASH_LENGTH = 51, /* torch.compile names each file that it writes with a c and a hash */
};

static struct {
    const struct layout *_Atomic layout; /* set last */
    const void *code_type;
    const char *(*this_thread_state)(void);
    int (*is_finalizing)(void);
    int (*address_to_line)(const void *code, int offset);
} python;

enum origin { ORIGIN_USER, ORIGIN_INSTALLED, ORIGIN_GENERATED, ORIGIN_MASK };

/* The hash of each file's name, whose lowest bits are replaced by the file's origin. */
static _Atomic uint64_t known_files[FILES_REMEMBERED];

void python_find(void)
{
    static atomic_bool has_looked;
    if (atomic_exchange(&has_looked, true))
        return;
    const unsigned long *version = libc_dlsym(RTLD_DEFAULT, "Py_Version"); /* from 3.11 */
    if (!version || (*version & 0xFF) < FIRST_STABLE_RELEASE_LEVEL)
        return;
    python.code_type = libc_dlsym(RTLD_DEFAULT, "PyCode_Type");
    python.this_thread_state = libc_dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    python.is_finalizing = libc_dlsym(RTLD_DEFAULT, *version >> 16 < 0x30D ? "_Py_IsFinalizing" : "Py_IsFinalizing");
    python.address_to_line = libc_dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
    for (size_t i = 0; python.this_thread_state && python.is_finalizing && python.address_to_line && i < COUNT(layouts);
         i++)
        if (*version >> 16 == (3u << 8 | (unsigned)layouts[i].minor_version))
            python.layout = &layouts[i];
}

static const char *pointer_at(const char *object, int offset)
{
    return *(const char *const *)(object + offset);
}

/*
 * Finalisation sets its flag and then frees the states of daemon threads, though not their frames. So a pointer
 * from the state is followed only if the flag was still clear after it was read.
 */
static const char *current_frame(const struct layout *layout)
{
    const char *holder = layout && !python.is_finalizing() ? python.this_thread_state() : NULL;
    if (holder && layout->cframe) {
        holder = pointer_at(holder, layout->cframe);
        if (python.is_finalizing())
            return NULL;
    }
    const char *frame = holder ? pointer_at(holder, layout->current_frame) : NULL;
    return frame && !python.is_finalizing() ? frame : NULL;
}

/* Describes the first frame from `*next` on that has code, and moves past it. False at the stack's end. */
static inline bool read_frame(const struct layout *layout, const char **next, struct python_frame *found)
{
    const char *frame = *next;
    while (frame && frame[layout->owner] >= FIRST_OWNER_WITHOUT_CODE)
        frame = pointer_at(frame, layout->previous);
    if (!frame)
        return false;
    const char *code = (const char *)((uintptr_t)pointer_at(frame, layout->code) & ~(uintptr_t)REFERENCE_TAG_MASK);
    /* A free-threaded build has other objects, and ends here. */
    if (!code || pointer_at(code, OBJECT_TYPE) != python.code_type)
        return false;
    int offset = (int)(pointer_at(frame, FRAME_INSTRUCTION) - (code + layout->instructions));
    *found = (struct python_frame){code, pointer_at(code, CODE_FILE), pointer_at(code, CODE_NAME), offset};
    *next = pointer_at(frame, layout->previous);
    return true;
}

size_t python_frames_read(struct python_frame *frames, size_t capacity)
{
    const struct layout *layout = python.layout;
    size_t count = 0;
    for (const char *next = current_frame(layout); count < capacity && read_frame(layout, &next, &frames[count]);)
        count++;
    return count;
}

int python_frame_line(const struct python_frame *frame)
{
    return python.address_to_line(frame->code, frame->instruction_offset);
}

struct characters {
    const char *start;
    unsigned width;
    size_t count;
};

static struct characters characters_of(const char *string)
{
    const struct layout *layout = python.layout;
    unsigned state = (uint8_t)string[STR_STATE];
    return (struct characters){string + (state & STATE_ASCII ? layout->ascii_header : layout->compact_header),
                               state >> STATE_KIND_SHIFT & STATE_KIND_MASK,
                               state & STATE_COMPACT ? (size_t)pointer_at(string, OBJECT_LENGTH) : 0};
}

void python_text(const void *string, char *buffer, size_t size)
{
    struct characters text = characters_of(string);
    text_to_utf8(text.start, text.width, text.count, buffer, size);
}

inline uint64_t python_text_hash(const void *string)
{
    struct characters text = characters_of(string);
    return hash_bytes(text.start, smaller(text.count, LONGEST_PATH) * text.width);
}

/* Whether the path has a folder such as lib/python3.12 in it. */
static bool is_in_python_folder(const char *path, const char *prefix)
{
    for (const char *rest = path; (rest = strstr(rest, prefix));) {
        rest += strlen(prefix);
        rest += strspn(rest, ".0123456789");
        if (rest[*rest == 't'] == '/')
            return true;
    }
    return false;
}

static bool is_installed(const char *path)
{
    static const char *const parts[] = {"/site-packages/", "/dist-packages/", "/pushtrace/capture/", "/pushtrace/__"};
    for (size_t i = 0; i < COUNT(parts); i++)
        if (strstr(path, parts[i]))
            return true;
    return strncmp(path, "<frozen ", strlen("<frozen ")) == 0 || is_in_python_folder(path, "/lib/python3") ||
           is_in_python_folder(path, "/lib64/python3");
}

static bool is_generated(const char *path)
{
    const char *name = strrchr(path, '/');
    if (name && name[1] == 'c' && strspn(name + 2, "abcdefghijklmnopqrstuvwxyz234567") == INDUCTOR_HASH_LENGTH)
        return strcmp(name + 2 + INDUCTOR_HASH_LENGTH, ".py") == 0;
    return strcmp(path, "<string>") == 0 || strncmp(path, "<eval_with_key>", strlen("<eval_with_key>")) == 0;
}

/* It must agree with trace/call_sites.py. */
__attribute__((cold, noinline)) static enum origin find_origin(const void *file)
{
    char path[LONGEST_PATH];
    python_text(file, path, sizeof path);
    return is_installed(path) ? ORIGIN_INSTALLED : is_generated(path) ? ORIGIN_GENERATED : ORIGIN_USER;
}

/* Files are remembered by their names' characters, since a freed object leaves its address to another. */
static enum origin origin_of(const void *file, uint64_t hash)
{
    _Atomic uint64_t *slot = &known_files[hash / (ORIGIN_MASK + 1) % FILES_REMEMBERED];
    uint64_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if ((known ^ hash) > ORIGIN_MASK) {
        known = (hash & ~(uint64_t)ORIGIN_MASK) | find_origin(file);
        atomic_store_explicit(slot, known, memory_order_relaxed);
    }
    return known & ORIGIN_MASK;
}

/*
 * To be mistaken for a freed code object, a new one would need the same addresses, file, name and first line, and
 * a line table that is as long and starts alike.
 */
static uint64_t hash_of_place(const struct python_frame *frame, uint64_t file_hash)
{
    const char *lines = pointer_at(frame->code, CODE_LINE_TABLE);
    size_t size = (size_t)pointer_at(lines, OBJECT_LENGTH);
    uint64_t first_line = (uint32_t)python.address_to_line(frame->code, -1);
    uint64_t hash = hash_mix(hash_mix(file_hash, (uintptr_t)frame->code), (uintptr_t)lines);
    hash = hash_mix(hash_mix(hash, size), first_line << 32 | (uint32_t)frame->instruction_offset);
    hash = hash_mix(hash, python_text_hash(frame->function));
    return hash_mix(hash, hash_bytes(lines + BYTES_CONTENT, smaller(size, LINE_TABLE_BYTES_HASHED))) | 1;
}

uint64_t python_find_user_frame(struct python_frame *frame)
{
    const struct layout *layout = python.layout;
    const char *next = current_frame(layout);
    /* Within one stack an address is enough, and a deep one comes back to the same few files. */
    const void *passed[FILES_OF_A_STACK];
    uint64_t filled = 0;
    frame->code = NULL;
    for (struct python_frame found; read_frame(layout, &next, &found);) {
        uint64_t index = hash_mix(0, (uintptr_t)found.file) % FILES_OF_A_STACK;
        if (filled >> index & 1 && passed[index] == found.file)
            continue;
        uint64_t file_hash = python_text_hash(found.file);
        enum origin origin = origin_of(found.file, file_hash);
        if (origin == ORIGIN_USER || (origin == ORIGIN_GENERATED && !frame->code))
            *frame = found;
        if (origin == ORIGIN_USER)
            return hash_of_place(frame, file_hash);
        passed[index] = found.file;
        filled |= (uint64_t)1 << index;
    }
    return frame->code ? hash_of_place(frame, python_text_hash(frame->file)) : 0;
}
