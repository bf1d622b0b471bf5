// Steps that copy, fill and allocate memory.
#pragma once

#include "driver_calls.cuh"
#include "words.cuh"

constexpr size_t KiB = 1024, MiB = 1024 * KiB;

// These sizes lie on both sides of each limit at which libcuda changes its way of copying or filling.
constexpr size_t SIZES[] = {1, 4, 1001, 4 * KiB, 24 * KiB, 48 * KiB, 100 * KiB + 3, 3 * MiB};

// The step writes over parts of a large buffer that depends on the input. All of it reaches the output.
static Step overwriting(std::function<void(char *)> overwrite) {
    uint32_t *large = zeroed_device_words(LARGE_WORDS);
    return [=] {
        spread(large);
        overwrite(reinterpret_cast<char *>(large));
        fold(output, large);
    };
}

// Copies of each size, and of two and three dimensions, from the first 12 MiB of `from` to those of `to`.
static void copy_every_shape(char *to, char *from, cudaMemcpyKind kind) {
    size_t offset = 0;
    for (size_t size : SIZES) {
        CHECK(cudaMemcpyAsync(to + offset, from + offset, size, kind, stream));
        offset += (size + 511) / 256 * 256;
    }
    CHECK(cudaMemcpyAsync(to + 4 * MiB + 1, from + 4 * MiB + 2, 777, kind, stream));
    CHECK(cudaMemcpy2DAsync(to + 5 * MiB, 512, from + 5 * MiB, 256, 100, 20, kind, stream));
    CHECK(cudaMemcpy2DAsync(to + 6 * MiB, 4096, from + 6 * MiB, 2048, 2000, 300, kind, stream));
    cudaMemcpy3DParms box = {};
    box.dstPtr = make_cudaPitchedPtr(to + 8 * MiB, 1024, 1024, 64);
    box.srcPtr = make_cudaPitchedPtr(from + 8 * MiB, 512, 512, 48);
    box.extent = make_cudaExtent(400, 40, 10);
    box.kind = kind;
    CHECK(cudaMemcpy3DAsync(&box, stream));
}

static Step device_copies() {
    return overwriting(
        [](char *large) { copy_every_shape(large, large + 16 * MiB, cudaMemcpyDeviceToDevice); });
}

constexpr uint32_t HOST_WORDS = 12 * MiB / sizeof(uint32_t);

static Step uploading(uint32_t *host) {
    fill_on_host(host, HOST_WORDS);
    char *from = reinterpret_cast<char *>(host);
    return overwriting([=](char *large) { copy_every_shape(large, from, cudaMemcpyHostToDevice); });
}

static Step pageable_uploads() { return uploading(new uint32_t[HOST_WORDS]); }

static Step pinned_uploads() { return uploading(pinned_words(HOST_WORDS)); }

// What is read back does not depend on the input, so any input can be replayed.
static Step constant_downloads() {
    uint32_t *constants = zeroed_device_words(HOST_WORDS);
    stir<<<BLOCKS, THREADS>>>(constants, HOST_WORDS, 1);
    char *pinned = reinterpret_cast<char *>(pinned_words(HOST_WORDS)), *pageable = new char[12 * MiB];
    return [=] {
        mix(first, input, constants);
        for (char *host : {pinned, pageable})
            copy_every_shape(host, reinterpret_cast<char *>(constants), cudaMemcpyDeviceToHost);
        mix(output, first, first);
    };
}

// The host chooses a path by a word that depends on the input.
static Step changed_readback() {
    return [] {
        uint32_t word;
        mix(first, input, input);
        CHECK(cudaMemcpyAsync(&word, first, sizeof word, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        mix(output, first, word % 2 ? first : input);
    };
}

static Step fills() {
    return overwriting([](char *large) {
        size_t offset = 0;
        int value = 1;
        for (size_t size : SIZES) {
            CHECK(cudaMemsetAsync(large + offset, value++, size, stream));
            offset += (size + 511) / 256 * 256;
        }
        CHECK(cudaMemsetAsync(large + 4 * MiB + 1, 0xa1, 777, stream));
        CHECK(cudaMemset2DAsync(large + 5 * MiB, 512, 0xa2, 100, 20, stream));
        CHECK(cudaMemset2DAsync(large + 6 * MiB, 4096, 0xa3, 2000, 300, stream));
        cudaPitchedPtr box = make_cudaPitchedPtr(large + 8 * MiB, 1024, 1024, 64);
        CHECK(cudaMemset3DAsync(box, 0xa4, make_cudaExtent(400, 40, 10), stream));
        CUdeviceptr address = reinterpret_cast<CUdeviceptr>(large);
        DRIVER(cuMemsetD16Async, address + 9 * MiB + 2, 0x1234, 501, stream);
        DRIVER(cuMemsetD32Async, address + 10 * MiB, 0x12345678, 1000, stream);
        DRIVER(cuMemsetD32Async, address + 11 * MiB, 0x9abcdef0, 100000, stream);
        DRIVER(cuStreamWriteValue32, stream, address + 12 * MiB, 0x0fedcba9, 0);
        CHECK(cudaMemsetAsync(large + 14 * MiB, 0, 16 * MiB, stream));
    });
}

constexpr uint32_t KEYS = 256;
__constant__ uint32_t fixed_keys[KEYS], changing_keys[KEYS];
__device__ uint32_t primes[4] = {2, 3, 5, 7}, launches_so_far;

__global__ void apply_keys(uint32_t *to, const uint32_t *from) {
    uint32_t i = thread_index();
    to[i] = (from[i] ^ fixed_keys[i % KEYS]) * 3 + changing_keys[i % KEYS] + primes[i % 4] * launches_so_far;
}

__global__ void count_launch() { launches_so_far++; }

// A constant bank changes between two launches, and a counter carries over from one run to the next.
static Step module_variables() {
    uint32_t keys[KEYS];
    fill_on_host(keys, KEYS);
    CHECK(cudaMemcpyToSymbol(fixed_keys, keys, sizeof keys));
    auto apply = [](uint32_t *to, const uint32_t *from) {
        CHECK(cudaMemcpyToSymbolAsync(changing_keys, from, sizeof keys, 0, cudaMemcpyDeviceToDevice, stream));
        count_launch<<<1, 1, 0, stream>>>();
        apply_keys<<<BLOCKS, THREADS, 0, stream>>>(to, from);
    };
    return [=] {
        apply(first, input);
        apply(output, first);
    };
}

// Buffers that live only inside the step. The second is larger, and may get the first one's address.
template <typename Allocate, typename Free>
Step with_temporaries(Allocate allocate, Free free) {
    return [=] {
        for (auto [count, result] : {std::pair{LARGE_WORDS / 4, first}, std::pair{LARGE_WORDS, second}}) {
            uint32_t *temporary;
            CHECK(allocate(&temporary, count * sizeof(uint32_t)));
            spread(temporary, count);
            fold(result, temporary, count);
            CHECK(free(temporary));
        }
        mix(output, first, second);
    };
}

static Step malloc_and_free() {
    return with_temporaries([](uint32_t **words, size_t size) { return cudaMalloc(words, size); },
                            [](uint32_t *words) {
                                CHECK(cudaStreamSynchronize(stream));
                                return cudaFree(words);
                            });
}

static Step memory_pool() {
    return with_temporaries(
        [](uint32_t **words, size_t size) { return cudaMallocAsync(words, size, stream); },
        [](uint32_t *words) { return cudaFreeAsync(words, stream); });
}
