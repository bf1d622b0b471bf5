/* Allocation, copies and fills. All host memory counts as pageable. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { LARGEST_INLINE = 64 * KIB };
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
    *address = malloc(size);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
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
    push_copy(&submission, to, from, size);
    event_wait(submission_end(&submission));
}

static void copy_staged(const struct stream *stream, enum direction direction, uint8_t *host, uint64_t device,
                        size_t size)
{
    struct context *context = stream->channel->context;
    uint64_t staging = context->staging->address;

    pthread_mutex_lock(&context->staging_lock);
    for (size_t done = 0; done < size; done += STAGING_SIZE) {
        size_t piece = size - done < STAGING_SIZE ? size - done : STAGING_SIZE;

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
    if (size > LARGEST_INLINE) {
        copy_staged(stream, TO_DEVICE, (uint8_t *)from, to, size);
    } else if (size) {
        struct submission submission = submission_begin_in(stream);

        push_inline(&submission, to, from, size);
        submission_end(&submission);
        if (blocking)
            stream_wait(stream);
    }
    return CUDA_SUCCESS;
}

static CUresult download(void *to, CUdeviceptr from, size_t size, const struct stream *stream)
{
    copy_staged(stream, TO_HOST, to, from, size);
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

static CUresult fill(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream)
{
    struct submission submission = submission_begin_in(stream_of(stream, false));

    push_fill(&submission, to, value, width, count);
    submission_end(&submission);
    return CUDA_SUCCESS;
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
