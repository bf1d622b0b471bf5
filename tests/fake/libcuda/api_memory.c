/* Allocation, copies and fills. Without FAKE_PINNED_INLINE, all host memory counts as pageable. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { SOURCE_IN_STREAM_ORDER = 1 };
enum direction { TO_DEVICE, TO_HOST };

static pthread_mutex_t allocation_lock = PTHREAD_MUTEX_INITIALIZER;

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    if (!current_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!size)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&allocation_lock);
    const struct allocation *allocation = allocation_create(current_context, CLASS_VIDEO_MEMORY, size, false);
    pthread_mutex_unlock(&allocation_lock);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = allocation->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **address, size_t size)
{
    if (fake_config()->pinned_inline) {
        pthread_mutex_lock(&allocation_lock);
        const struct allocation *pinned = allocation_create(current_context, CLASS_HOST_MEMORY, size, true);
        pthread_mutex_unlock(&allocation_lock);
        *address = pinned ? pointer(pinned->address) : NULL;
    } else {
        *address = malloc(size);
    }
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* NULL for pageable memory. */
static const struct allocation *allocation_at(const struct stream *stream, uint64_t address)
{
    const struct context *context = stream->channel->context;
    const struct allocation *found = NULL;

    pthread_mutex_lock(&allocation_lock);
    for (size_t i = 0; i < context->allocation_count; i++)
        if (address - context->allocations[i].address < context->allocations[i].size)
            found = &context->allocations[i];
    pthread_mutex_unlock(&allocation_lock);
    return found;
}

static bool is_pinned(const struct stream *stream, const void *host)
{
    return fake_config()->pinned_inline && allocation_at(stream, (uintptr_t)host);
}

CUresult cuMemHostRegister_v2(void *memory, size_t size, unsigned flags)
{
    struct context *context = current_context;

    (void)flags;
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if ((uintptr_t)memory % PAGE || size % PAGE || context->allocation_count == MAX_ALLOCATIONS)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&allocation_lock);

    struct allocation *allocation = &context->allocations[context->allocation_count++];
    *allocation = (struct allocation){rm_register(context->device, memory, size), 0, (uintptr_t)memory, size, 0};
    uvm_map(allocation);
    pthread_mutex_unlock(&allocation_lock);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *memory, unsigned flags)
{
    *address = (uintptr_t)memory;
    return !flags && allocation_at(stream_of(NULL, false), *address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    struct context *context = current_context;
    CUresult result = CUDA_ERROR_INVALID_VALUE;

    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    context_wait(context);
    pthread_mutex_lock(&allocation_lock);
    for (size_t i = 0; i < context->allocation_count; i++) {
        if (context->allocations[i].handle && context->allocations[i].address == address) {
            allocation_destroy(context, &context->allocations[i]);
            result = CUDA_SUCCESS;
        }
    }
    pthread_mutex_unlock(&allocation_lock);
    return result;
}

/* One piece, on the direction's own copy channel, after the stream's earlier work. Waits for it. */
static void copy_piece(const struct stream *stream, enum direction direction, uint64_t to, uint64_t from,
                       size_t size)
{
    struct channel *channel =
        &stream->channel->context->channels[fake_config()->compute_channels + direction];
    const struct event earlier[] = {{stream->channel, stream->last}, stream->awaited};
    struct submission submission = submission_begin_for(stream, channel);

    for (size_t i = 0; i < COUNT(earlier); i++)
        if (!event_is_done(earlier[i]))
            push_semaphore(&submission, earlier[i].channel->progress, earlier[i].number,
                           SEM_ACQUIRE_CIRC_GEQ);
    activity_note(ACTIVITY_COPY, size);
    push_copy(&submission, to, from, size);
    event_wait(submission_end(&submission));
}

static void copy_staged(const struct stream *stream, enum direction direction, uint8_t *host, uint64_t device,
                        size_t size)
{
    struct context *context = stream->channel->context;
    uint64_t staging = context->staging->address, largest = fake_config()->staging_piece;

    pthread_mutex_lock(&context->staging_lock);
    for (size_t done = 0; done < size; done += largest) {
        size_t piece = size - done < largest ? size - done : largest;

        if (direction == TO_DEVICE) {
            memcpy(pointer(staging), host + done, piece);
            copy_piece(stream, direction, device + done, staging, piece);
        } else {
            copy_piece(stream, direction, staging, device + done, piece);
            memcpy(host + done, pointer(staging), piece);
        }
    }
    pthread_mutex_unlock(&context->staging_lock);
}

CUresult copy_in(CUdeviceptr to, const void *from, size_t size, struct stream *stream, bool blocking)
{
    bool pinned = is_pinned(stream, from);

    if (pinned && size > fake_config()->pinned_inline) {
        copy_piece(stream, TO_DEVICE, to, (uintptr_t)from, size);
    } else if (!pinned && size > fake_config()->pageable_inline) {
        copy_staged(stream, TO_DEVICE, (uint8_t *)from, to, size);
    } else if (size) {
        struct submission submission = submission_begin_in(stream);

        activity_note(ACTIVITY_COPY, size);
        push_inline(&submission, to, from, size);
        submission_end(&submission);
        if (blocking)
            stream_wait(stream);
    }
    return CUDA_SUCCESS;
}

static CUresult download(void *to, CUdeviceptr from, size_t size, const struct stream *stream)
{
    if (is_pinned(stream, to))
        copy_piece(stream, TO_HOST, (uintptr_t)to, from, size);
    else
        copy_staged(stream, TO_HOST, to, from, size);
    return CUDA_SUCCESS;
}

/* The real one launches a kernel. */
static CUresult copy_within(CUdeviceptr to, CUdeviceptr from, size_t size, const struct stream *stream)
{
    copy_piece(stream, TO_DEVICE, to, from, size == fake_config()->drop_copies_of ? size - 1 : size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    ENTER();
    return copy_in(to, from, size, stream_of(NULL, false), true);
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr to, const void *from, size_t size)
{
    ENTER();
    return copy_in(to, from, size, stream_of(NULL, true), true);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    ENTER();
    return copy_in(to, from, size, stream_of(stream, false), false);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    ENTER();
    return download(to, from, size, stream_of(NULL, false));
}

CUresult cuMemcpyDtoH_v2_ptds(void *to, CUdeviceptr from, size_t size)
{
    ENTER();
    return download(to, from, size, stream_of(NULL, true));
}

/* To pageable memory, even this one blocks. */
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    ENTER();
    return download(to, from, size, stream_of(stream, false));
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    ENTER();
    return copy_within(to, from, size, stream_of(NULL, false));
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    ENTER();
    return copy_within(to, from, size, stream_of(stream, false));
}

static bool is_on_device(const struct stream *stream, CUdeviceptr address)
{
    const struct allocation *allocation = allocation_at(stream, address);

    return allocation && !allocation->mapped_through;
}

/* Each copy goes as it would alone. */
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count,
                               CUstream stream)
{
    ENTER();
    if (!stream || attribute_count != 1 || *firsts ||
        attributes->source_access_order != SOURCE_IN_STREAM_ORDER)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++) {
        if (!is_on_device(stream, from[i]))
            copy_in(to[i], pointer(from[i]), sizes[i], stream, false);
        else if (!is_on_device(stream, to[i]))
            download(pointer(to[i]), from[i], sizes[i], stream);
        else
            copy_within(to[i], from[i], sizes[i], stream);
    }
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream)
{
    struct submission submission = submission_begin_in(stream_of(stream, false));

    push_fill(&submission, to, value, width, count);
    submission_end(&submission);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUmemcpyAttributes *attributes,
                                     CUstream stream)
{
    (void)attributes;
    return cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count)
{
    ENTER();
    return fill(to, value, sizeof value, count, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    ENTER();
    return fill(to, value, sizeof value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    ENTER();
    return fill(to, value, sizeof value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream)
{
    ENTER();
    return fill(to, value, sizeof value, count, stream);
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height, CUstream stream)
{
    ENTER();
    struct submission submission = submission_begin_in(stream_of(stream, false));
    CUDA_MEMCPY2D lines = {.target = {.device = to, .pitch = pitch}, width, height};

    push_pattern(&submission, value, sizeof value);
    push_lines(&submission, &lines, DMA_PITCH | DMA_REMAP);
    submission_end(&submission);
    return CUDA_SUCCESS;
}

static CUresult copy_lines(const CUDA_MEMCPY2D *lines, uint32_t layouts, CUstream stream)
{
    struct submission submission = submission_begin_in(stream_of(stream, false));

    push_lines(&submission, lines, layouts);
    submission_end(&submission);
    return CUDA_SUCCESS;
}

/* Both sides are given by their GPU addresses. */
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *lines, CUstream stream)
{
    ENTER();
    return copy_lines(lines, DMA_PITCH, stream);
}

/* An array's handle is the address of plain memory, which only the commands take to be tiled. */
CUresult cuMemcpyDtoA_v2(CUdeviceptr array, size_t offset, CUdeviceptr from, size_t size)
{
    ENTER();
    return copy_lines(&(CUDA_MEMCPY2D){{.device = from}, {.device = array + offset}, size, 1}, DMA_SOURCE_PITCH, NULL);
}
