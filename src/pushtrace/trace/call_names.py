"""Groups of driver functions, by how their names begin."""

LOADING_CALLS = ("cuModuleLoad", "cuLibraryLoad", "cuFuncLoad", "cuLink")
UNLOADING_CALLS = ("cuModuleUnload", "cuLibraryUnload")
CONTEXT_CALLS = ("cuInit", "cuDevicePrimaryCtx", "cuCtxCreate", "cuCtxDestroy")
ALLOCATING_CALLS = ("cuMemAlloc", "cuMemHostAlloc", "cuMemHostRegister", "cuMemCreate", "cuArrayCreate")
FREEING_CALLS = ("cuMemFree", "cuMemHostUnregister", "cuMemRelease", "cuArrayDestroy")
POOL_CALLS = ("cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemFreeAsync")
"""The allocating and freeing calls that mostly just take from a pool, or give back to it."""
MAPPING_CALLS = ("cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuMemAddress", "cuMemPoolTrim")
GRAPH_CALLS = ("cuGraph", "cuStreamBeginCapture", "cuStreamBeginRecapture", "cuStreamEndCapture")
HOLDING_CALLS = ("cuLaunchHostFunc", "cuStreamAddCallback", "cuStreamWaitValue", "cuWaitExternalSemaphores")
"""These can keep a stream's later work from starting, with nothing running on the GPU."""
