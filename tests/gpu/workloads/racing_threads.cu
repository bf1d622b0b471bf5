// Eight threads race to launch and copy, each on its own stream and all on a shared one.
//
// No two launches have the same grid, so an entry's QMD tells which call really sent it.
// Each array is used by one thread on one stream, so the results do not depend on who wins.
#include <pthread.h>
#include <signal.h>

#include <numeric>
#include <thread>

#include "workload.cuh"

constexpr unsigned THREADS = 8;
constexpr unsigned STEPS = 150;  // the shared stream's 1,200 launches wrap its ring
constexpr unsigned BLOCK = 96;
constexpr uint32_t WORDS = 16 << 10;  // 64 KiB, which from pinned memory takes a copy engine
constexpr size_t BYTES = WORDS * sizeof(uint32_t);
constexpr size_t INLINE_BYTES = 256;

struct Worker {
    cudaStream_t own_stream = new_stream();
    uint32_t *own_words = zeroed_device_words(WORDS);
    uint32_t *shared_stream_words = zeroed_device_words(WORDS);
    uint32_t *staging = pinned_words(WORDS);
};

static pthread_barrier_t start_line;

// As servers' worker threads do. A fault on the doorbell must not kill such a thread.
static void block_all_signals() {
    sigset_t all;
    sigfillset(&all);
    if (pthread_sigmask(SIG_SETMASK, &all, nullptr) != 0) std::abort();
}

static void work(unsigned index, const Worker &worker, cudaStream_t shared_stream) {
    if (index == 0) block_all_signals();
    CHECK(cudaSetDevice(0));
    std::iota(worker.staging, worker.staging + WORDS, index);
    cudaStream_t own = worker.own_stream;
    pthread_barrier_wait(&start_line);

    for (unsigned step = 1; step <= STEPS; step++) {
        stir<<<dim3(index + 1, step, 1), BLOCK, 0, own>>>(worker.own_words, WORDS, step);
        stir<<<dim3(index + 1, step, 2), BLOCK, 0, shared_stream>>>(worker.shared_stream_words, WORDS, step);
        CHECK(cudaGetLastError());
        if (step % 5 == 0)
            CHECK(cudaMemcpyAsync(worker.own_words, worker.staging, INLINE_BYTES, cudaMemcpyHostToDevice, own));
        if (step % 10 == 0) {
            CHECK(cudaMemcpyAsync(worker.staging, worker.own_words, BYTES, cudaMemcpyDeviceToHost, own));
            CHECK(cudaStreamSynchronize(own));
            worker.staging[step] ^= step;
            CHECK(cudaMemcpyAsync(worker.own_words, worker.staging, BYTES, cudaMemcpyHostToDevice, own));
        }
    }
    CHECK(cudaStreamSynchronize(own));
}

int main() {
    cudaStream_t shared_stream = new_stream();
    std::vector<Worker> workers(THREADS);

    // Load the kernel now, or its upload would fall to whichever thread came first.
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, stir));

    pthread_barrier_init(&start_line, nullptr, THREADS);
    std::vector<std::thread> threads;
    for (unsigned i = 0; i < THREADS; i++) threads.emplace_back(work, i, std::cref(workers[i]), shared_stream);
    for (std::thread &thread : threads) thread.join();

    Digest digest;
    for (const Worker &worker : workers) {
        digest.add_from_device(worker.own_words, WORDS);
        digest.add_from_device(worker.shared_stream_words, WORDS);
    }
    digest.print("threads");
}
