#include "base/warnings.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "signals/handlers.h"

static atomic_bool has_printed;

/* Gives up rather than wait for a reader, and takes back any signal that the write brings on. */
static void write_to_stderr(const struct iovec *parts, size_t count)
{
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (syscall(SYS_poll, &room, 1, 0) != 1 || room.revents != POLLOUT)
        return;
    uint64_t raised = signal_bit(SIGPIPE) | signal_bit(SIGXFSZ), mask, pending;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &raised, &mask, sizeof mask);
    syscall(SYS_rt_sigpending, &pending, sizeof pending);
    if (syscall(SYS_writev, STDERR_FILENO, parts, count) < 0 && (errno == EPIPE || errno == EFBIG)) {
        raised = signal_bit(errno == EPIPE ? SIGPIPE : SIGXFSZ) & ~pending;
        syscall(SYS_rt_sigtimedwait, &raised, NULL, &(struct timespec){0}, sizeof raised);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

void print_line(const char *text)
{
    int saved_errno = errno;
    has_printed = true;
    struct iovec line[] = {{"pushtrace: ", strlen("pushtrace: ")}, {(char *)text, strlen(text)}, {"\n", 1}};
    write_to_stderr(line, COUNT(line));
    errno = saved_errno;
}

void print_warning(const char *text)
{
    if (!atomic_exchange(&has_printed, true))
        print_line(text);
}

void warnings_forget(void)
{
    has_printed = false;
}
