/* A program's own SIGSEGV handlers: they must get every real fault, and never a doorbell. */
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include "program.h"

enum { PAGE_BYTES = 4096, STACK_BYTES = 256 * 1024 };

static struct job job;
static volatile char *page;
static volatile sig_atomic_t handled;
static sigjmp_buf recovery;

static void start(void)
{
    open_gpu(0);
    job = new_job(NULL);
    page = mmap(NULL, PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void work(void)
{
    launch(&job, 3);
    report(&job);
}

static void fault(void)
{
    mprotect((void *)page, PAGE_BYTES, PROT_READ);
    page[5] = 1;
}

static void mend(int number)
{
    REQUIRE(number == SIGSEGV);
    handled++;
    mprotect((void *)page, PAGE_BYTES, PROT_READ | PROT_WRITE);
}

static void mend_with_info(int number, siginfo_t *info, void *context)
{
    sigset_t mask;

    sigprocmask(SIG_BLOCK, NULL, &mask);
    REQUIRE(info->si_addr == page + 5 && info->si_code == SEGV_ACCERR && context);
    REQUIRE(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGUSR2));
    mend(number);
}

static void install(void (*handler)(int), int flags)
{
    REQUIRE(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL) == 0);
}

static void install_with_info(void)
{
    struct sigaction action = {.sa_sigaction = mend_with_info, .sa_flags = SA_SIGINFO};

    sigaddset(&action.sa_mask, SIGUSR1);
    REQUIRE(sigaction(SIGSEGV, &action, NULL) == 0);
}

static struct sigaction installed(void)
{
    struct sigaction action;

    REQUIRE(sigaction(SIGSEGV, NULL, &action) == 0);
    return action;
}

static void work_around_fault(void)
{
    work();
    REQUIRE(handled == 0);
    fault();
    work();
    REQUIRE(handled == 1);
}

static void before_context(void)
{
    install_with_info();
    start();
    work_around_fault();
}

static void after_context(void)
{
    start();
    install_with_info();
    work_around_fault();
}

static void by_signal_function(void)
{
    start();
    REQUIRE(signal(SIGSEGV, mend) == SIG_DFL);
    work_around_fault();
    REQUIRE(signal(SIGSEGV, SIG_DFL) == mend);
    work();
}

static void read_back(void)
{
    start();
    REQUIRE(installed().sa_handler == SIG_DFL);
    install_with_info();
    work();

    struct sigaction action = installed();
    REQUIRE(action.sa_sigaction == mend_with_info);
    REQUIRE((action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART)) == SA_SIGINFO);
    REQUIRE(sigismember(&action.sa_mask, SIGUSR1) && !sigismember(&action.sa_mask, SIGUSR2));
}

static void jump_out(int number)
{
    handled += number == SIGSEGV;
    siglongjmp(recovery, 1);
}

static void long_jump(void)
{
    start();
    install(jump_out, 0);
    while (handled < 3) {
        if (sigsetjmp(recovery, true) == 0)
            fault();
        work();
    }
}

static __attribute__((noinline)) int overflow(const volatile char *above)
{
    volatile char frame[PAGE_BYTES / 2];

    frame[0] = *above;
    return frame[0] ? overflow(frame) + frame[0] : 0;
}

static void stack_overflow(void)
{
    static char stack[STACK_BYTES];
    struct rlimit limit;

    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = 4 * STACK_BYTES; /* it may be unlimited */
    setrlimit(RLIMIT_STACK, &limit);
    start();
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    install(jump_out, SA_ONSTACK);
    work();
    if (sigsetjmp(recovery, true) == 0)
        overflow("deep");
    REQUIRE(handled == 1);
    work();
}

static void count(int number)
{
    handled += number == SIGSEGV;
}

static void sent_by_kill(void)
{
    start();
    install(count, 0);
    raise(SIGSEGV);
    work();
    REQUIRE(handled == 1);
}

static void ignored(void)
{
    start();
    install(SIG_IGN, 0);
    raise(SIGSEGV);
    work();
}

/* The rest end by SIGSEGV, after printing that they got that far. */

static void crash(void)
{
    start();
    work();
    puts("crashing");
    fault();
}

static void crash_by_kill(void)
{
    start();
    work();
    puts("crashing");
    raise(SIGSEGV);
}

static void crash_while_ignoring(void)
{
    install(SIG_IGN, 0);
    crash();
}

static void crash_after_one_shot(void)
{
    start();
    install(mend, SA_RESETHAND);
    work_around_fault();
    REQUIRE(installed().sa_handler == SIG_DFL);
    puts("crashing");
    fault();
}

static void fault_again(int number)
{
    REQUIRE(number == SIGSEGV && ++handled == 1);
    fault();
}

static void crash_in_handler(void)
{
    install(fault_again, 0);
    crash();
}

SCENARIOS(SCENARIO(before_context), SCENARIO(after_context), SCENARIO(by_signal_function),
          SCENARIO(read_back), SCENARIO(long_jump), SCENARIO(stack_overflow), SCENARIO(sent_by_kill),
          SCENARIO(ignored), SCENARIO(crash), SCENARIO(crash_by_kill), SCENARIO(crash_while_ignoring),
          SCENARIO(crash_after_one_shot), SCENARIO(crash_in_handler))
