#include "thread.h"

#include <errno.h>
#include <immintrin.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "next.h"

enum { UNLOCKED, LOCKED, LOCKED_WITH_SLEEPERS };

/* Some tens of microseconds: about what sleeping and being woken would cost. */
enum { SPINS_BEFORE_SLEEP = 500 };

_Thread_local struct thread this_thread;

uint32_t thread_id(void)
{
    if (!this_thread.id)
        this_thread.id = (uint32_t)syscall(SYS_gettid);
    return this_thread.id;
}

bool thread_spawn(const char *name, void *(*start)(void *))
{
    sigset_t all, previous;
    sigfillset(&all);
    next_pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    bool started = next_pthread_create(&thread, NULL, start, NULL) == 0;
    next_pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

static void futex(_Atomic uint32_t *word, long operation, long value, const struct timespec *timeout)
{
    int saved_errno = errno;
    syscall(SYS_futex, word, operation, value, timeout);
    errno = saved_errno;
}

void futex_wait(_Atomic uint32_t *word, uint32_t expected, long timeout_ns)
{
    struct timespec timeout = {.tv_nsec = timeout_ns};
    futex(word, FUTEX_WAIT_PRIVATE, expected, timeout_ns ? &timeout : NULL);
}

void futex_wake(_Atomic uint32_t *word)
{
    futex(word, FUTEX_WAKE_PRIVATE, 1, NULL);
}

void lock_acquire(struct lock *lock)
{
    this_thread.locks_held++;
    for (int spins = 0; spins < SPINS_BEFORE_SLEEP; spins++) {
        uint32_t expected = UNLOCKED;
        if ((spins == 0 || !lock_is_held(lock)) && atomic_compare_exchange_strong(&lock->state, &expected, LOCKED))
            return;
        _mm_pause();
    }
    while (atomic_exchange(&lock->state, LOCKED_WITH_SLEEPERS) != UNLOCKED)
        futex_wait(&lock->state, LOCKED_WITH_SLEEPERS, 0);
}

void lock_release(struct lock *lock)
{
    if (atomic_exchange(&lock->state, UNLOCKED) == LOCKED_WITH_SLEEPERS)
        futex_wake(&lock->state);
    this_thread.locks_held--;
}
