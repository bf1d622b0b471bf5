/* Streams and events. Streams take the compute channels in turn, so enough of them share one. */
#include <stdlib.h>

#include "driver.h"

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

struct stream *stream_of(CUstream handle, bool per_thread)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return handle;
    if (!current_context)
        fake_die("a default stream was used without a context");
    if (handle ? handle == CU_STREAM_PER_THREAD : per_thread)
        return &current_context->per_thread_stream;
    return &current_context->legacy_stream;
}

void stream_wait(const struct stream *stream)
{
    event_wait((struct event){stream->channel, stream->last});
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    (void)flags;
    if (!current_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!(*stream = calloc(1, sizeof **stream)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*stream)->channel =
        &current_context->channels[++current_context->stream_count % fake_config()->compute_channels];
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    stream_wait(stream_of(stream, false));
    return context_error(stream_of(stream, false)->channel->context);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    stream_wait(stream_of(stream, true));
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle)
{
    const struct stream *stream = stream_of(handle, false);
    CUresult error = context_error(stream->channel->context);

    if (error)
        return error;
    return event_is_done((struct event){stream->channel, stream->last}) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamIsCapturing(CUstream handle, int *status)
{
    *status = stream_of(handle, false)->capture != NULL;
    return context_error(stream_of(handle, false)->channel->context);
}

/* What a thread of the real libcuda's does when a kernel has trapped. */
void fake_reset_channel(CUstream handle)
{
    rm_control(stream_of(handle, false)->channel->handle, CTRL_RESET_CHANNEL, (uint32_t[4]){1}, sizeof(uint32_t[4]));
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags)
{
    ENTER();
    struct stream *stream = stream_of(handle, false);

    (void)flags;
    if (stream->awaited.channel) { /* there is room for one wait, so the earlier goes out now */
        struct submission submission = submission_begin_in(stream);

        submission_end(&submission);
    }
    stream->awaited = *event;
    return CUDA_SUCCESS;
}

static CUresult submit_semaphore(CUstream stream, CUdeviceptr address, uint32_t value, uint32_t operation)
{
    struct submission submission = submission_begin_in(stream_of(stream, false));

    push_semaphore(&submission, address, value, operation);
    submission_end(&submission);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value, unsigned flags)
{
    ENTER();
    return flags ? CUDA_ERROR_INVALID_VALUE : submit_semaphore(stream, address, value, SEM_ACQUIRE_CIRC_GEQ);
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value, unsigned flags)
{
    ENTER();
    return flags ? CUDA_ERROR_INVALID_VALUE : submit_semaphore(stream, address, value, SEM_RELEASE);
}

/* The real one calls the function on a thread of its own. */
CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *data)
{
    stream_wait(stream_of(stream, false));
    function(data);
    return CUDA_SUCCESS;
}

CUresult cuWaitExternalSemaphoresAsync(const void *semaphores, const void *values, unsigned count, CUstream stream)
{
    return semaphores || values || count || !stream_of(stream, false) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    *event = calloc(1, sizeof **event);
    return *event ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    struct submission submission = submission_begin_in(stream_of(stream, false));

    *event = submission_end(&submission);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    return event_is_done(*event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    event_wait(*event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    free(event);
    return CUDA_SUCCESS;
}
