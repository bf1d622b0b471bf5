/* kernel has_watchpoints: asks the kernel, without the recorder's help, whether it can signal a watchpoint.
 * kernel forbid_watchpoints COMMAND...: runs the command as a container's seccomp profile would. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "program.h"

static volatile uint32_t watched;

static void succeed(int number)
{
    (void)number;
    _exit(0);
}

static int has_watchpoints(void)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_BREAKPOINT,
        .size = sizeof attributes,
        .sample_period = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .remove_on_exec = 1,
        .sigtrap = 1,
        .bp_type = HW_BREAKPOINT_W,
        .bp_addr = (uintptr_t)&watched,
        .bp_len = HW_BREAKPOINT_LEN_4,
    };

    signal(SIGTRAP, succeed);
    if (syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0) < 0) {
        printf("perf_event_open: %m\n");
        return 1;
    }
    watched = 1;
    puts("a watched store raises no signal");
    return 1;
}

static int forbid_watchpoints(char **command)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    return execv(command[0], command);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    return strcmp(argv[1], "has_watchpoints") == 0 ? has_watchpoints() : forbid_watchpoints(argv + 2);
}
