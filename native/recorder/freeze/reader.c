#include "freeze/reader.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/contexts.h"
#include "base/next.h"

/* These are our own stubs, so the reader's calls are recorded and forwarded like the program's. */
int cuCtxGetCurrent(uint64_t *context);
int cuCtxPushCurrent_v2(uint64_t context);
int cuCtxPopCurrent_v2(uint64_t *context);
int cuCtxSynchronize(void);
int cuModuleLoadData(uint64_t *module, const void *image);
int cuModuleGetFunction(uint64_t *function, uint64_t module, const char *name);
int cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags);
int cuMemHostGetDevicePointer_v2(uint64_t *address, void *memory, unsigned flags);
int cuLaunchKernel(uint64_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, uint64_t stream, void **arguments,
                   void **extra);

enum { CU_MEMHOSTREGISTER_PORTABLE = 1, CU_MEMHOSTREGISTER_DEVICEMAP = 2, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712 };
enum { WARP_THREADS = 32 };

/*
 * One warp reads one piece. The hash is the sum of a mix of each word with its position, which gives the same
 * result in any order. The multipliers are those of SplitMix64.
 */
static const char kernel[] = ".version 7.0\n"
                             ".target sm_70\n"
                             ".address_size 64\n"
                             ".visible .entry pushtrace_read(.param .u64 table, .param .u64 copies) {\n"
                             "  .reg .pred done, copying, leads;\n"
                             "  .reg .b32 piece, lane, bytes, offset, at, low, high, distance;\n"
                             "  .reg .b64 row, source, target, place, wide, word, mixed, shifted, hash, bits;\n"
                             "  ld.param.u64 row, [table];\n"
                             "  ld.param.u64 wide, [copies];\n"
                             "  setp.ne.u64 copying, wide, 0;\n"
                             "  mov.u64 target, row;\n"
                             "  mov.u32 piece, %ctaid.x;\n"
                             "  mov.u32 lane, %tid.x;\n"
                             "  mad.wide.u32 row, piece, 16, row;\n"
                             "  ld.global.u64 source, [row];\n"
                             "  ld.global.v2.u32 {bytes, offset}, [row + 8];\n"
                             "  cvt.u64.u32 wide, offset;\n"
                             "  add.u64 target, target, wide;\n"
                             "  mov.u64 hash, 0;\n"
                             "  mov.u64 bits, 0;\n"
                             "  shl.b32 at, lane, 3;\n"
                             "NEXT_WORD:\n"
                             "  setp.ge.u32 done, at, bytes;\n"
                             "  @done bra JOIN;\n"
                             "  cvt.u64.u32 wide, at;\n"
                             "  add.u64 place, source, wide;\n"
                             "  ld.global.u64 word, [place];\n"
                             "  add.u64 place, target, wide;\n"
                             "  @copying st.global.u64 [place], word;\n"
                             "  or.b64 bits, bits, word;\n"
                             "  mad.lo.u64 mixed, wide, 0x9e3779b97f4a7c15, word;\n"
                             "  shr.u64 shifted, mixed, 30;\n"
                             "  xor.b64 mixed, mixed, shifted;\n"
                             "  mul.lo.u64 mixed, mixed, 0xbf58476d1ce4e5b9;\n"
                             "  shr.u64 shifted, mixed, 27;\n"
                             "  xor.b64 mixed, mixed, shifted;\n"
                             "  mul.lo.u64 mixed, mixed, 0x94d049bb133111eb;\n"
                             "  shr.u64 shifted, mixed, 31;\n"
                             "  xor.b64 mixed, mixed, shifted;\n"
                             "  add.u64 hash, hash, mixed;\n"
                             "  add.u32 at, at, 256;\n"
                             "  bra NEXT_WORD;\n"
                             "JOIN:\n"
                             "  mov.u32 distance, 16;\n"
                             "NEXT_PAIR:\n"
                             "  mov.b64 {low, high}, hash;\n"
                             "  shfl.sync.bfly.b32 low, low, distance, 31, -1;\n"
                             "  shfl.sync.bfly.b32 high, high, distance, 31, -1;\n"
                             "  mov.b64 wide, {low, high};\n"
                             "  add.u64 hash, hash, wide;\n"
                             "  mov.b64 {low, high}, bits;\n"
                             "  shfl.sync.bfly.b32 low, low, distance, 31, -1;\n"
                             "  shfl.sync.bfly.b32 high, high, distance, 31, -1;\n"
                             "  mov.b64 wide, {low, high};\n"
                             "  or.b64 bits, bits, wide;\n"
                             "  shr.u32 distance, distance, 1;\n"
                             "  setp.eq.u32 done, distance, 0;\n"
                             "  @!done bra NEXT_PAIR;\n"
                             "  setp.eq.u32 leads, lane, 0;\n"
                             "  @leads st.global.v2.u64 [row], {hash, bits};\n"
                             "}\n";

static struct reader {
    void *memory;
    size_t bytes;
    uint64_t context, function, address;
    uint32_t contexts_ended; /* when the function was loaded */
} reader;

static void *synchronise(void *context)
{
    int result = cuCtxPushCurrent_v2((uint64_t)context);
    return (void *)(intptr_t)(result ? result : cuCtxSynchronize());
}

/* The GPU's work may be waiting for this very thread, so another one waits for it, and is left behind if need be. */
static int wait_for_idle(uint64_t context, const struct timespec *deadline)
{
    pthread_t waiter;
    void *result;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&waiter, NULL, synchronise, (void *)context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return READER_NO_RESOURCES;
    if (pthread_timedjoin_np(waiter, &result, deadline) == 0)
        return (int)(intptr_t)result;
    pthread_detach(waiter);
    return READER_TIMED_OUT;
}

static bool map_memory(int descriptor)
{
    off_t bytes = lseek(descriptor, 0, SEEK_END);
    void *memory = bytes > 0 ? next_mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
    if (memory == MAP_FAILED)
        return false;
    madvise(memory, (size_t)bytes, MADV_DONTFORK);
    reader.memory = memory;
    reader.bytes = (size_t)bytes;
    return true;
}

/* The context must be current. */
static int load(void)
{
    uint64_t module;
    int result = cuMemHostRegister_v2(reader.memory, reader.bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!result || result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        result = cuMemHostGetDevicePointer_v2(&reader.address, reader.memory, 0);
    if (!result)
        result = cuModuleLoadData(&module, kernel);
    return result ? result : cuModuleGetFunction(&reader.function, module, "pushtrace_read");
}

int reader_prepare(int descriptor, const struct timespec *deadline)
{
    uint64_t context = 0, popped;
    /* Until the program has made a context, no call of ours may load libcuda. */
    if (!contexts_latest() && !contexts_ended())
        return READER_NO_CONTEXT;
    if (cuCtxGetCurrent(&context) || !context)
        context = contexts_latest();
    if (!context)
        return READER_NO_CONTEXT;
    int result = wait_for_idle(context, deadline);
    if (result || (reader.context == context && reader.contexts_ended == contexts_ended()))
        return result;
    if (!reader.memory && !map_memory(descriptor))
        return READER_NO_RESOURCES;
    if ((result = cuCtxPushCurrent_v2(context)))
        return result;
    result = load();
    cuCtxPopCurrent_v2(&popped);
    reader.context = result ? 0 : context;
    reader.contexts_ended = contexts_ended();
    return result;
}

int reader_run(uint32_t count, bool copies)
{
    uint64_t wants_copies = copies, popped;
    void *arguments[] = {&reader.address, &wants_copies};
    int result = reader.context ? cuCtxPushCurrent_v2(reader.context) : READER_NO_CONTEXT;
    if (result)
        return result;
    result = cuLaunchKernel(reader.function, count, 1, 1, WARP_THREADS, 1, 1, 0, 0, arguments, NULL);
    if (!result)
        result = cuCtxSynchronize();
    cuCtxPopCurrent_v2(&popped);
    return result;
}

uint64_t reader_address(void)
{
    return reader.address;
}

void reader_forget(void)
{
    reader = (struct reader){0};
}
