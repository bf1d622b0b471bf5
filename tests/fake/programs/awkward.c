/* Programs that are correct, but catch the recorder at a bad moment. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "abi.h"
#include "nvtx_client.h"

enum { PATIENCE_S = 20, FORKS = 200, SIGNALS = 300, RACING_LAUNCHES = 3000 };

static CUcontext context;
static struct job job, other_job;
static volatile char *page;
static atomic_bool stop;
static atomic_int handled;
static pthread_t main_thread;

static void start(void)
{
    alarm(PATIENCE_S);
    main_thread = pthread_self();
    context = open_gpu(0);
    job = new_job(new_stream());
    launch(&job, 1);
    check(&job);
}

static void finish(void)
{
    launch(&job, 1);
    report(&job);
    CU(cuCtxDestroy_v2(context));
}

static void *new_pages(size_t bytes)
{
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static pthread_t spawn(void *(*function)(void *))
{
    pthread_t thread;

    REQUIRE(pthread_create(&thread, NULL, function, NULL) == 0);
    return thread;
}

/* It spends much of its time under the recorder's lock. */
static void *protect_until_stopped(void *unused)
{
    void *own = new_pages(PAGE);

    while (!stop)
        REQUIRE(mprotect(own, PAGE, PROT_READ) == 0);
    return unused;
}

static void work_once(int number, siginfo_t *info, void *unused)
{
    (void)unused;
    REQUIRE(number == SIGUSR1 && info->si_code == SI_QUEUE && info->si_value.sival_int == handled);
    launch(&job, 1);
    check(&job);
    if (handled == SIGNALS)
        exit(0);
    handled++;
}

static void *send_signals(void *unused)
{
    struct sigaction once = {.sa_sigaction = work_once, .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER};

    for (int i = 0; i <= SIGNALS; i++) {
        struct sigaction before;

        REQUIRE(sigaction(SIGUSR1, &once, &before) == 0 && before.sa_handler == SIG_DFL);
        pthread_sigqueue(main_thread, SIGUSR1, (union sigval){.sival_int = i});
        while (handled == i)
            usleep(100);
    }
    return unused;
}

static void work_and_exit_in_handlers(void)
{
    start();
    atexit(finish);
    spawn(send_signals);
    protect_until_stopped(NULL);
}

static void count(int number)
{
    handled += number == SIGUSR1;
}

static void require_action(void (*handler)(int), int flags)
{
    struct sigaction action;

    REQUIRE(sigaction(SIGUSR1, NULL, &action) == 0 && action.sa_handler == handler);
    REQUIRE((action.sa_flags & (SA_SIGINFO | SA_RESTART | SA_RESETHAND | SA_NODEFER)) == (unsigned)flags);
}

static void actions_read_back(void)
{
    start();
    REQUIRE(signal(SIGUSR1, count) == SIG_DFL);
    if (vfork() == 0)
        _exit(signal(SIGUSR1, exit) != count);

    int status;
    REQUIRE(wait(&status) > 0 && status == 0);
    require_action(count, SA_RESTART);
    REQUIRE(sysv_signal(SIGUSR1, count) == count && raise(SIGUSR1) == 0 && handled == 1);
    require_action(SIG_DFL, SA_RESETHAND | SA_NODEFER);
    finish();
}

static void mend_under_mask(int number)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    REQUIRE(sigismember(&before, number));
    mprotect((void *)page, PAGE, PROT_READ | PROT_WRITE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (context)
        check(&job);
}

static void fault_twice(void)
{
    for (int i = 0; i < 2; i++) {
        mprotect((void *)page, PAGE, PROT_READ);
        *page = 1;
    }
}

static void masks_in_fault_handler(void)
{
    page = new_pages(PAGE);
    signal(SIGSEGV, mend_under_mask);
    fault_twice();
    start();
    fault_twice();
    finish();
}

static void fork_beside(void *(*busy)(void *), pid_t (*make_child)(void), void (*in_child)(void))
{
    pthread_t thread = spawn(busy);

    for (int i = 0, status; i < FORKS; i++) {
        if (make_child() == 0) {
            alarm(PATIENCE_S);
            in_child();
            syscall(SYS_exit_group, 0);
        }
        REQUIRE(wait(&status) > 0 && status == 0);
    }
    stop = true;
    pthread_join(thread, NULL);
}

static pid_t fork_without_handlers(void)
{
    return (pid_t)syscall(SYS_fork);
}

static void unmap_something(void)
{
    munmap(new_pages(PAGE), PAGE);
}

static void unmap_in_raw_child(void)
{
    start();
    fork_beside(protect_until_stopped, fork_without_handlers, unmap_something);
    finish();
}

static struct nvtx_attributes registered = {.message_type = MESSAGE_REGISTERED};

static void push_and_pop(void)
{
    nvtx(NVTX_DOMAINS, DOMAIN_PUSH, 1, (uintptr_t)&registered);
    nvtx(NVTX_DOMAINS, DOMAIN_POP, 1, 0);
}

static void *push_until_stopped(void *unused)
{
    while (!stop)
        push_and_pop();
    return unused;
}

static void nvtx_in_child(void)
{
    registered.message = nvtx(NVTX_DOMAINS, REGISTER_A, 1, (uintptr_t) "range");
    fork_beside(push_until_stopped, fork, push_and_pop);
}

/* Where relay or watch was asked for, this brings a warning. */
static void give_gpu_the_doorbell(void)
{
    private_table()->write_from_gpu(job.cell, job.expected = 77);
}

static void warn_into_pipe(bool has_reader)
{
    int ends[2];

    start();
    REQUIRE(pipe2(ends, O_NONBLOCK) == 0);
    while (write(ends[1], "x", 1) == 1)
        continue;
    REQUIRE(errno == EAGAIN && fcntl(ends[1], F_SETFL, 0) == 0 && (has_reader || close(ends[0]) == 0));
    dup2(ends[1], STDERR_FILENO);
    give_gpu_the_doorbell();
    finish();
}

static void stderr_is_full(void)
{
    warn_into_pipe(true);
}

static void stderr_is_broken(void)
{
    warn_into_pipe(false);
}

static void *fall_back_while_blocked(void *unused)
{
    uint64_t all = UINT64_MAX;

    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    CU(cuCtxSetCurrent(context));
    launch(&job, 1);
    check(&job);
    give_gpu_the_doorbell();
    return unused;
}

static void raw_mask_then_fall_back(void)
{
    start();
    pthread_join(spawn(fall_back_while_blocked), NULL);
    finish();
}

static void *launch_privately(void *unused)
{
    const struct private_table *private = private_table();

    CU(cuCtxSetCurrent(context));
    for (int i = 0; i < RACING_LAUNCHES; i++)
        private->launch(other_job.kernel, other_job.stream, next_parameters(&other_job, 1));
    return unused;
}

static void race_with_private_launches(void)
{
    start();
    other_job = new_job(new_stream());

    pthread_t thread = spawn(launch_privately);
    launch(&job, RACING_LAUNCHES);
    pthread_join(thread, NULL);
    check(&other_job);
    finish();
}

static void call_with_few_arguments(void)
{
    CU(cuCtxSynchronize());
    CU(cuInit(0));
}

static void call_with_many_arguments(void)
{
    launch(&job, 1);
}

static void run_on_stack(void (*function)(void), void *stack, size_t bytes)
{
    ucontext_t caller, coroutine;

    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, function, 0);
    swapcontext(&caller, &coroutine);
}

static void top_of_coroutine_stack(void)
{
    enum { STACK_BYTES = 64 * PAGE, STACK_ALIGNMENT = 16 };
    char *stack = new_pages(STACK_BYTES + PAGE);

    start();
    mprotect(stack + STACK_BYTES, PAGE, PROT_NONE);
    run_on_stack(call_with_few_arguments, stack, STACK_BYTES);
    for (size_t less = 0; less < PAGE + PAGE / 8; less += STACK_ALIGNMENT)
        run_on_stack(call_with_many_arguments, stack, STACK_BYTES - less);
    finish();
}

static void pending_dlerror(void)
{
    start();
    REQUIRE(!dlopen("no-such-library.so", RTLD_NOW));
    CU(cuCtxSynchronize());
    other_job = new_job(NULL);
    launch(&other_job, 1);
    REQUIRE(dlerror());
    finish();
}

static void unseen_entry_then_failed_exec(void)
{
    start();
    give_gpu_the_doorbell();
    execl("/no-such-program", "none", (char *)NULL);
    finish();
}

SCENARIOS(SCENARIO(work_and_exit_in_handlers), SCENARIO(actions_read_back), SCENARIO(masks_in_fault_handler),
          SCENARIO(unmap_in_raw_child), SCENARIO(nvtx_in_child), SCENARIO(stderr_is_full),
          SCENARIO(stderr_is_broken), SCENARIO(raw_mask_then_fall_back), SCENARIO(race_with_private_launches),
          SCENARIO(top_of_coroutine_stack), SCENARIO(pending_dlerror), SCENARIO(unseen_entry_then_failed_exec))
