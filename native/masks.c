#include "masks.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "faults.h"
#include "next.h"
#include "process.h"

/*
 * While the program blocks SIGSEGV, this is the real mask that we set instead. siglongjmp and the
 * return from a handler change masks unseen, so the block counts only while the real mask is this one.
 */
static _Thread_local struct block {
    bool set;
    bool signal_deferred;
    uint64_t real_mask;
} block;

/* The kernel's 64 signals, less those that it or glibc never lets a program block. */
static uint64_t blockable(const sigset_t *set)
{
    enum { GLIBC_CANCEL = 32, GLIBC_SETXID = 33 };
    const uint64_t never = 1ull << (SIGKILL - 1) | 1ull << (SIGSTOP - 1) | 1ull << (GLIBC_CANCEL - 1) |
                           1ull << (GLIBC_SETXID - 1);
    uint64_t bits;
    memcpy(&bits, set, sizeof bits);
    return bits & ~never;
}

bool masks_program_blocks_faults(const sigset_t *real)
{
    return block.set && block.real_mask == blockable(real);
}

void masks_defer_signal(void)
{
    block.signal_deferred = true;
}

static void remember_block(void)
{
    /* From here on it is our handler that must end the process on a real fault. */
    faults_intercept();
    sigset_t real;
    next_pthread_sigmask(SIG_BLOCK, NULL, &real);
    block.real_mask = blockable(&real);
    block.set = true;
}

void masks_adopt(void)
{
    sigset_t fault, previous;
    sigemptyset(&fault);
    sigaddset(&fault, SIGSEGV);
    if (next_pthread_sigmask(SIG_UNBLOCK, &fault, &previous) == 0 && sigismember(&previous, SIGSEGV))
        remember_block();
}

static bool blocks_after(int how, const sigset_t *set, bool blocked_before)
{
    bool named = sigismember(set, SIGSEGV);
    return how == SIG_SETMASK ? named : how == SIG_BLOCK ? named || blocked_before : !named && blocked_before;
}

EXPORT int pthread_sigmask(int how, const sigset_t *set, sigset_t *previous)
{
    bool concerns_us = block.set || (set && how != SIG_UNBLOCK && sigismember(set, SIGSEGV));
    if (!concerns_us || !process_is_watched() || !process_owns_memory())
        return next_pthread_sigmask(how, set, previous);

    sigset_t wanted, passed, before;
    if (set) {
        wanted = passed = *set; /* `previous` may be the same object */
        if (how != SIG_UNBLOCK)
            sigdelset(&passed, SIGSEGV);
    }
    sigemptyset(&before);
    int error = next_pthread_sigmask(how, set ? &passed : NULL, &before);
    if (error)
        return error;
    bool blocked = masks_program_blocks_faults(&before);
    if (previous) {
        *previous = before;
        if (blocked)
            sigaddset(previous, SIGSEGV);
    }
    if (set ? blocks_after(how, &wanted, blocked) : blocked) {
        remember_block();
        return 0;
    }
    block.set = false;
    if (block.signal_deferred) {
        block.signal_deferred = false;
        raise(SIGSEGV);
    }
    return 0;
}

EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *previous)
{
    int error = pthread_sigmask(how, set, previous);
    if (error)
        errno = error;
    return error ? -1 : 0;
}

struct thread_start {
    void *(*function)(void *);
    void *argument;
    struct block inherited;
};

static void *start_thread(void *pointer)
{
    struct thread_start start = *(struct thread_start *)pointer;
    free(pointer);
    block = start.inherited;
    masks_adopt();
    return start.function(start.argument);
}

/* A new thread's mask is its creator's, with the block that we hide, or comes from its attributes. */
EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *),
                          void *argument)
{
    struct thread_start *start = process_is_watched() ? malloc(sizeof *start) : NULL;
    if (!start)
        return next_pthread_create(thread, attributes, function, argument);
    *start = (struct thread_start){function, argument, {.set = block.set, .real_mask = block.real_mask}};
    int error = next_pthread_create(thread, attributes, start_thread, start);
    if (error)
        free(start);
    return error;
}
