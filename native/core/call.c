#include "call.h"

#define NO_STREAM_KEY UINT64_MAX
#define PER_THREAD_KEY ((uint64_t)1 << 63)

static const char *const argument_names[ARGUMENT_KERNEL] = {
    "grid_x",     "grid_y", "grid_z",   "block_x",    "block_y",  "block_z", "dst",     "dst_host",
    "dst_device", "src",    "src_host", "src_device", "bytes",    "count",   "address", "pitch",
    "height",     "event",  "graph",    "executable", "original", "child",   "flags",
};

/* A name that ends in `*` stands for all that begin so. The first match counts. */
static const struct {
    const char *name;
    enum role role;
} roles[] = {
    {"cuMemAlloc", ROLE_ALLOCATES_VIDEO},
    {"cuMemAllocPitch", ROLE_ALLOCATES_VIDEO},
    {"cuMemAllocManaged", ROLE_ALLOCATES_MANAGED},
    {"cuMemAllocHost", ROLE_ALLOCATES_HOST},
    {"cuMemHostAlloc", ROLE_ALLOCATES_HOST},
    {"cuMemHostRegister", ROLE_ALLOCATES_HOST},
    {"cuMemAllocAsync", ROLE_ALLOCATES_EITHER},
    {"cuMemAllocFromPoolAsync", ROLE_ALLOCATES_EITHER},
    {"cuMemMap", ROLE_ALLOCATES_EITHER},
    {"cuModuleGetGlobal", ROLE_ALLOCATES_EITHER},
    {"cuLibraryGetGlobal", ROLE_ALLOCATES_EITHER},
    {"cuMemFree", ROLE_FREES},
    {"cuMemFreeHost", ROLE_FREES},
    {"cuMemFreeAsync", ROLE_FREES},
    {"cuMemHostUnregister", ROLE_FREES},
    {"cuMemUnmap", ROLE_FREES},
    {"cuDevicePrimaryCtxRetain", ROLE_MAKES_CONTEXT},
    {"cuCtxCreate", ROLE_MAKES_CONTEXT},
    {"cuGreenCtxCreate", ROLE_MAKES_CONTEXT},
    {"cuCtxSynchronize", ROLE_WAITS_FOR_CONTEXT},
    {"cuCtxDestroy", ROLE_WAITS_FOR_CONTEXT},
    {"cuDevicePrimaryCtxReset", ROLE_WAITS_FOR_CONTEXT},
    {"cuStreamSynchronize", ROLE_WAITS_FOR_STREAM},
    {"cuStreamQuery", ROLE_WAITS_FOR_STREAM},
    {"cuEventSynchronize", ROLE_WAITS_FOR_EVENT},
    {"cuEventQuery", ROLE_WAITS_FOR_EVENT},
    {"cuStreamWaitValue*", ROLE_WAITS_FOR_VALUE},
    {"cuStreamCreate*", ROLE_CREATES_STREAM},
    {"cuStreamDestroy", ROLE_DESTROYS_STREAM},
    {"cuEventRecord*", ROLE_RECORDS_EVENT},
    {"cuEventDestroy", ROLE_DESTROYS_EVENT},
    {"cuStreamBeginCapture*", ROLE_BEGINS_CAPTURE},
    {"cuStreamBeginRecapture*", ROLE_BEGINS_CAPTURE},
    {"cuStreamEndCapture*", ROLE_ENDS_CAPTURE},
    {"cuGraph*", ROLE_GRAPH},
    {"cuModuleGetFunction", ROLE_LOOKS_UP_KERNEL},
    {"cuLibraryGetKernel", ROLE_LOOKS_UP_KERNEL},
    {"cuMemcpyDtoH", ROLE_RETURNS_DATA},
    {"cuMemcpyAtoH", ROLE_RETURNS_DATA},
};

static enum role role_of(const char *plain_name)
{
    for (size_t i = 0; i < COUNT(roles); i++) {
        size_t compared = strlen(roles[i].name) + 1 - (ends_with(roles[i].name, "*") ? 2 : 0);
        if (strncmp(plain_name, roles[i].name, compared) == 0)
            return roles[i].role;
    }
    return ROLE_NONE;
}

static char *copy_text(const void *text, size_t length)
{
    return memcpy(allocate(length + 1), text, length);
}

static bool is_word(const char *start, const char *end, const char *word)
{
    return (size_t)(end - start) == strlen(word) && memcmp(start, word, strlen(word)) == 0;
}

/* The description is words of the form `name:type`. */
static bool parse_arguments(struct signature *signature, const char *description)
{
    for (const char *word = description, *end; *(word += strspn(word, " ")); word = end) {
        end = word + strcspn(word, " ");
        const char *colon = memchr(word, ':', (size_t)(end - word));
        if (!colon || memchr(colon + 1, ':', (size_t)(end - colon - 1)))
            return false;
        if (is_word(colon + 1, end, "symbol") || is_word(colon + 1, end, "path")) {
            signature->has_text = true;
            continue;
        }
        for (size_t i = 0; i < KNOWN_ARGUMENTS; i++) {
            bool is_it = i < ARGUMENT_KERNEL ? is_word(word, colon, argument_names[i])
                                             : is_word(colon + 1, end, i == ARGUMENT_KERNEL ? "kernel" : "stream");
            if (is_it && signature->indexes[i] == NONE)
                signature->indexes[i] = (int32_t)signature->is_signed.count;
        }
        vector_add(&signature->is_signed, is_word(colon + 1, end, "i32"));
    }
    return true;
}

struct signature *signature_parse(struct tables *tables, uint32_t kind, const uint8_t *text, size_t size)
{
    struct signature *signature = allocate(sizeof *signature);
    const char *name = signature->name = copy_text(text, size);
    size_t name_length = strlen(name);
    for (size_t i = 0; i < KNOWN_ARGUMENTS; i++)
        signature->indexes[i] = NONE;
    const char *description = name + smaller(name_length + 1, size);
    bool is_whole = name_length < size && description + strlen(description) == name + size;
    /* Format 1 has a stream here, but the fourth argument points to the attributes. */
    if (starts_with(name, "cuMemcpyWithAttributesAsync") &&
        texts_equal(description, "dst:address src:address bytes:bytes stream:stream"))
        description = "dst:address src:address bytes:bytes attributes:address";
    if (!is_whole || !parse_arguments(signature, description)) {
        signature_free(signature);
        return NULL;
    }
    signature->plain_name = copy_text(name, strcspn(name, "_"));
    signature->kind = kind <= API_MEMSET ? (enum api_kind)kind : API_OTHER;
    signature->role = role_of(signature->plain_name);
    signature->never_sends_work =
        starts_with(name, "cuEvent") || starts_with(name, "cuStreamWait") || starts_with(name, "cuStreamWrite");
    signature->implies_stream =
        (kind == API_COPY || kind == API_MEMSET || kind == API_LAUNCH) && !strstr(name, "Async");
    signature->default_stream = ends_with(name, "_ptsz") || ends_with(name, "_ptds") ? PER_THREAD_STREAM : 0;
    signature->row = (int32_t)tables->signatures.count;
    struct signatures_row row = {text_of(tables, name), text_of(tables, description), (uint8_t)signature->kind};
    vector_add(&tables->signatures, row);
    return signature;
}

void signature_free(struct signature *signature)
{
    free(signature->name);
    free(signature->plain_name);
    free(signature->is_signed.at);
    free(signature);
}

void call_find_stream(struct call *call)
{
    struct calls_row *row = &call->row;
    row->has_stream = call->signature->indexes[ARGUMENT_STREAM] != NONE || call->signature->implies_stream;
    row->stream = call_argument(call, ARGUMENT_STREAM);
    if (row->has_stream && !row->stream)
        row->stream = call->signature->default_stream;
    row->stream_key = !row->has_stream                   ? NO_STREAM_KEY
                      : row->stream == PER_THREAD_STREAM ? PER_THREAD_KEY | (uint64_t)row->thread
                                                         : row->stream;
}

void call_release(struct call *call)
{
    if (--call->references == 0)
        free(call);
}

text_id call_kernel(const struct call *call)
{
    return !call->row.kernel && call->signature->role == ROLE_LOOKS_UP_KERNEL ? call->row.text_argument
                                                                              : call->row.kernel;
}

bool call_sizes(const struct call *call, struct sizes *sizes)
{
    for (enum argument argument = ARGUMENT_GRID_X; argument <= ARGUMENT_BLOCK_Z; argument++)
        if (call->signature->indexes[argument] == NONE)
            return false;
    for (enum argument axis = 0; axis < COUNT(sizes->grid); axis++) {
        sizes->grid[axis] = (int64_t)call_argument(call, ARGUMENT_GRID_X + axis);
        sizes->block[axis] = (int64_t)call_argument(call, ARGUMENT_BLOCK_X + axis);
    }
    return true;
}

struct sizes sizes_of(const int64_t grid[3], const int64_t block[3])
{
    return (struct sizes){{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}};
}
