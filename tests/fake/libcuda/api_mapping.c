/* Memory that is not a plain allocation. One thread uses these at a time, and nothing undoes them. */
#include "driver.h"

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint, uint64_t flags)
{
    if (alignment || hint || flags || size % VIDEO_PAGE || size > CONTEXT_SPAN - current_context->used)
        return CUDA_ERROR_INVALID_VALUE;
    *address = current_context->base + current_context->used;
    current_context->used += size;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(uint64_t *memory, size_t size, const void *properties, uint64_t flags)
{
    (void)properties;
    if (flags || size % VIDEO_PAGE)
        return CUDA_ERROR_INVALID_VALUE;
    *memory = memory_allocate(current_context->device, CLASS_VIDEO_MEMORY, size);
    return CUDA_SUCCESS;
}

/* The real one leaves the mapping to cuMemSetAccess. */
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, uint64_t memory, uint64_t flags)
{
    if (offset || flags)
        return CUDA_ERROR_INVALID_VALUE;
    uvm_map(&(struct allocation){(uint32_t)memory, .address = address, .size = size});
    return CUDA_SUCCESS;
}

/* No page backs it. */
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    CUresult result = cuMemAddressReserve(address, round_up(size, VIDEO_PAGE), 0, 0, 0);

    (void)flags;
    if (!result)
        uvm_call(UVM_VALIDATE_VA_RANGE, &(struct uvm_range){*address, round_up(size, VIDEO_PAGE), 0},
                 sizeof(struct uvm_range));
    return result;
}

/* Any handle gives new memory, of a class that is neither this process's video memory nor its host memory. */
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    (void)handle, (void)flags;
    *address = allocation_create(current_context, CLASS_IMPORTED_MEMORY, VIDEO_PAGE, false)->address;
    return CUDA_SUCCESS;
}
