/* Devices and contexts. Unlike the real ones, they are made and destroyed by one thread at a time. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { CUDA_VERSION = 13000, MAX_PUSHED = 8 };
enum { ATTRIBUTE_SMS = 16, ATTRIBUTE_CAPABILITY_MAJOR = 75, ATTRIBUTE_CAPABILITY_MINOR = 76 };

CUresult cuInit(unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    for (CUdevice index = 0; device_at(index); index++)
        device_open(device_at(index));
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = (int)fake_config()->gpus;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return device_at(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, (size_t)size, "%s", fake_config()->generation->product);
    return device_at(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char *bus_id, int size, CUdevice device)
{
    snprintf(bus_id, (size_t)size, "FFFF:%02X:00.0", (unsigned)device);
    return device_at(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device)
{
    const char *arch = fake_config()->arch;

    if (attribute == ATTRIBUTE_SMS)
        *value = SMS;
    else if (attribute == ATTRIBUTE_CAPABILITY_MAJOR)
        *value = strcmp(arch, "ampere") == 0 ? 8 : strcmp(arch, "hopper") == 0 ? 9 : 10;
    else if (attribute == ATTRIBUTE_CAPABILITY_MINOR)
        *value = 0;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return device_at(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice index)
{
    ENTER();
    struct device *device = device_at(index);

    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!device->primary && !(device->primary = context_create(device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    device->primary_users++;
    *context = device->primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice index)
{
    struct device *device = device_at(index);

    if (!device || !device->primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--device->primary_users == 0) {
        context_destroy(device->primary);
        device->primary = NULL;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice index)
{
    ENTER();
    (void)flags;
    if (!device_at(index))
        return CUDA_ERROR_INVALID_DEVICE;
    *context = current_context = context_create(device_at(index));
    return *context ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    context_destroy(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current_context;
    return CUDA_SUCCESS;
}

static _Thread_local struct context *pushed[MAX_PUSHED];
static _Thread_local size_t pushed_count;

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    if (!context || pushed_count == MAX_PUSHED)
        return CUDA_ERROR_INVALID_VALUE;
    pushed[pushed_count++] = current_context;
    current_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    *context = current_context;
    current_context = pushed_count ? pushed[--pushed_count] : NULL;
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSynchronize(void)
{
    if (!current_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    context_wait(current_context);
    return context_error(current_context);
}

CUresult cuProfilerStart(void)
{
    return CUDA_SUCCESS;
}

CUresult cuProfilerStop(void)
{
    return CUDA_SUCCESS;
}
