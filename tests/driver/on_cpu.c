/* Runs a CUDA source file, named by SOURCE, on the CPU: a block's threads are coroutines, which take
 * turns at each barrier. It proves a kernel's logic, and nothing about its machine code. */
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <ucontext.h>

enum { BLOCK_LIMIT = 1024, STACK_BYTES = 16 << 10, ARGUMENT_LIMIT = 6 };

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

/* swapcontext would make a system call at each turn. */
static jmp_buf scheduler, threads[BLOCK_LIMIT];

static __attribute__((noinline)) void pass_turn(jmp_buf from, jmp_buf to)
{
    if (!_setjmp(from))
        _longjmp(to, 1);
}

#define KERNEL void
#define __device__
#define __shared__ static
#define __syncthreads() pass_turn(threads[threadIdx.x], scheduler)
#define __expf expf
#define __fdividef(a, b) ((float)(a) / (float)(b))
#define rsqrtf(a) (1 / sqrtf(a))

#include SOURCE

/* On x86-64 that fits any function of up to six integers and pointers. */
typedef void any_kernel(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

static any_kernel *kernel;
static const uint64_t *given;
static unsigned running;

static void run_thread(void)
{
    for (;; running--) {
        __syncthreads();
        kernel(given[0], given[1], given[2], given[3], given[4], given[5]);
    }
}

static __attribute__((constructor)) void start_threads(void)
{
    static char stacks[BLOCK_LIMIT][STACK_BYTES];
    static ucontext_t start;

    for (threadIdx.x = 0; threadIdx.x < BLOCK_LIMIT; threadIdx.x++) {
        getcontext(&start);
        start.uc_stack = (stack_t){.ss_sp = stacks[threadIdx.x], .ss_size = STACK_BYTES};
        makecontext(&start, run_thread, 0);
        if (!_setjmp(scheduler))
            setcontext(&start);
    }
}

/* Every thread must meet every barrier. The order of their turns is reversed from each to the next,
 * so that a missing barrier shows. */
void run_grid(any_kernel *function, unsigned grid, unsigned block, const uint64_t arguments[ARGUMENT_LIMIT])
{
    kernel = function, given = arguments, gridDim.x = grid, blockDim.x = block;
    for (blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++) {
        running = block;
        for (unsigned turn = 0; running; turn++) {
            for (unsigned i = 0; i < block; i++) {
                threadIdx.x = turn % 2 ? i : block - 1 - i;
                pass_turn(scheduler, threads[threadIdx.x]);
            }
        }
    }
}
