#include "faults.h"

#include <errno.h>

#include "masks.h"
#include "next.h"
#include "process.h"
#include "thread.h"

static fault_filter *_Atomic filter;
static atomic_bool intercepting;
/* What the program asked for. The lock is taken with all signals blocked, so a handler can take it. */
static struct sigaction program_action;
static struct lock action_lock;

static void on_fault(int number, siginfo_t *info, void *context);

static void lock_action(sigset_t *previous)
{
    sigset_t all;
    sigfillset(&all);
    next_pthread_sigmask(SIG_SETMASK, &all, previous);
    lock_acquire(&action_lock);
}

static void unlock_action(const sigset_t *previous)
{
    lock_release(&action_lock);
    next_pthread_sigmask(SIG_SETMASK, previous, NULL);
}

/* The program's stack choice is ours too: its handler for a stack overflow needs the alternate one. */
static int install(void)
{
    struct sigaction ours = {
        .sa_sigaction = on_fault,
        .sa_flags = SA_SIGINFO | (program_action.sa_flags & (SA_ONSTACK | SA_RESTART)),
    };
    sigfillset(&ours.sa_mask);
    return next_sigaction(SIGSEGV, &ours, NULL);
}

/* A fault repeats by itself once we return, and the core dump then shows the real place. */
static void die_as_the_program_would(bool was_sent)
{
    next_sigaction(SIGSEGV, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (was_sent)
        raise(SIGSEGV);
}

static void deliver_to_program(siginfo_t *info, ucontext_t *context)
{
    bool was_sent = info->si_code <= 0;
    bool blocked = masks_program_blocks_faults(&context->uc_sigmask);
    if (blocked && was_sent) {
        masks_defer_signal();
        return;
    }
    lock_acquire(&action_lock);
    struct sigaction action = program_action;
    if (action.sa_flags & (int)SA_RESETHAND)
        program_action.sa_handler = SIG_DFL;
    lock_release(&action_lock);

    if (action.sa_handler == SIG_IGN && was_sent)
        return;
    if (blocked || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        die_as_the_program_would(was_sent);
        return;
    }
    sigset_t mask;
    sigorset(&mask, &context->uc_sigmask, &action.sa_mask);
    if (!(action.sa_flags & SA_NODEFER))
        sigaddset(&mask, SIGSEGV);
    next_pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(SIGSEGV, info, context);
    else
        action.sa_handler(SIGSEGV);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)number;
    int saved_errno = errno;
    bool ours = filter && info->si_code == SEGV_ACCERR && !thread_is_reentering() &&
                filter((uintptr_t)info->si_addr, context);
    errno = saved_errno;
    if (!ours)
        deliver_to_program(info, context);
}

bool faults_intercept(void)
{
    if (intercepting)
        return true;
    sigset_t mask;
    lock_action(&mask);
    if (!intercepting)
        intercepting = next_sigaction(SIGSEGV, NULL, &program_action) == 0 && install() == 0;
    unlock_action(&mask);
    return intercepting;
}

void faults_set_filter(fault_filter *chosen)
{
    filter = chosen;
}

void faults_reset_lock(void)
{
    action_lock = (struct lock){0};
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
    if (number != SIGSEGV || !process_is_watched() || !process_owns_memory())
        return next_sigaction(number, action, previous);
    /* Copied outside the lock, so that a bad pointer faults as it would in libc. */
    struct sigaction wanted = action ? *action : (struct sigaction){0}, before;
    int result = 0;
    sigset_t mask;
    lock_action(&mask);
    if (!intercepting) {
        result = next_sigaction(SIGSEGV, action ? &wanted : NULL, &before);
    } else {
        before = program_action;
        if (action) {
            program_action = wanted;
            result = install();
        }
    }
    unlock_action(&mask);
    if (previous && result == 0)
        *previous = before;
    return result;
}

/* glibc's older interfaces reach the kernel without passing through sigaction's symbol. */
static sighandler_t set_handler(void *_Atomic *next, const char *name, int flags, int number, sighandler_t handler)
{
    if (number != SIGSEGV || handler == SIG_ERR) {
        sighandler_t (*function)(int, sighandler_t) = next_symbol(next, name);
        return function(number, handler);
    }
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, previous;
    return sigaction(SIGSEGV, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

#define WRAP_SIGNAL(name, flags)                                   \
    EXPORT sighandler_t name(int number, sighandler_t handler);    \
    sighandler_t name(int number, sighandler_t handler)            \
    {                                                              \
        static void *_Atomic next;                                 \
        return set_handler(&next, #name, flags, number, handler);  \
    }

WRAP_SIGNAL(signal, SA_RESTART)
WRAP_SIGNAL(bsd_signal, SA_RESTART)
WRAP_SIGNAL(sysv_signal, (int)(SA_RESETHAND | SA_NODEFER))
WRAP_SIGNAL(__sysv_signal, (int)(SA_RESETHAND | SA_NODEFER))
