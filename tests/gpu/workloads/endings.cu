// endings HOW DESCRIPTOR: shows what it sees of errno and signals, launches, and ends at once in the given way.
//
// The last kernel writes to the first page of the descriptor's file, which outlives this process.
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "workload.cuh"

constexpr uint32_t LAST_WORD = 0x600d;
constexpr size_t PAGE = 4096;
constexpr int CHILD_PATIENCE_MS = 5000;

__global__ void write_word(volatile uint32_t *word, uint32_t value) {
    *word = value;
    __threadfence_system();
}

static cudaStream_t stream;
static uint32_t *shared_word;
static char *forbidden_page;
static volatile sig_atomic_t faults, traps;

static void on_fault(int) {
    faults = faults + 1;
    mprotect(forbidden_page, PAGE, PROT_READ | PROT_WRITE);
}

static void on_trap(int) { traps = traps + 1; }

static void touch_forbidden_page() {
    mprotect(forbidden_page, PAGE, PROT_NONE);
    *(volatile char *)forbidden_page = 1;
}

// Trap and watch take these two signals for themselves at every launch.
static void show_errno_and_signals() {
    signal(SIGSEGV, on_fault);
    signal(SIGTRAP, on_trap);
    int errno_kept = 0;
    for (int i = 0; i < 20; i++) {
        errno = EDOM;
        write_word<<<1, 1, 0, stream>>>(shared_word, 0);
        errno_kept += errno == EDOM;
        CHECK(cudaStreamSynchronize(stream));
    }
    touch_forbidden_page();
    raise(SIGTRAP);
    bool handlers_kept = signal(SIGSEGV, SIG_DFL) == on_fault && signal(SIGTRAP, SIG_DFL) == on_trap;
    std::printf("errno kept %d, faults %d, traps %d, handlers kept %d\n", errno_kept, faults, traps, handlers_kept);
    std::fflush(stdout);
}

// The parent makes no CUDA call while its child watches, so nothing pushes a stranded launch along.
static int watch_from_a_child(int descriptor) {
    if (fork() == 0) {
        uint32_t word = 0;
        for (int ms = 0; ms < CHILD_PATIENCE_MS && word != LAST_WORD; ms++) {
            if (pread(descriptor, &word, sizeof word, 0) < 0) _exit(2);
            usleep(1000);
        }
        _exit(word != LAST_WORD);
    }
    int status;
    return wait(&status) < 0 || status != 0;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    std::string how = arguments[1];
    int descriptor = std::atoi(arguments[2]);
    rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);

    void *page = mmap(nullptr, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    forbidden_page = (char *)mmap(nullptr, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED || forbidden_page == MAP_FAILED) return 2;
    stream = new_stream();
    CHECK(cudaHostRegister(page, PAGE, cudaHostRegisterMapped));
    CHECK(cudaHostGetDevicePointer(&shared_word, page, 0));
    write_word<<<1, 1, 0, stream>>>(shared_word, 0);
    CHECK(cudaStreamSynchronize(stream));
    show_errno_and_signals();

    usleep(50000);  // a relay that has gone to sleep is the likeliest to strand a launch
    write_word<<<7, 1, 0, stream>>>(shared_word, LAST_WORD);
    if (how == "exit") std::exit(3);
    if (how == "_exit") _exit(4);
    if (how == "fork") return watch_from_a_child(descriptor);

    CHECK(cudaStreamSynchronize(stream));
    if (how == "SIGSEGV") touch_forbidden_page();
    if (how == "SIGTRAP") raise(SIGTRAP);
    return 2;
}
