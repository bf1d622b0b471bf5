// The buffers and kernels that the C++ steps share. Every step turns `input` into `output`.
#pragma once

#include <functional>

#include "../workloads/workload.cuh"

constexpr uint32_t WORDS = 1 << 16, BYTES = WORDS * sizeof(uint32_t);
constexpr uint32_t THREADS = 256, BLOCKS = WORDS / THREADS;
constexpr uint32_t LARGE_WORDS = 128 * WORDS;

// A function that returns a Step sets it up. The Step is the part that is frozen.
using Step = std::function<void()>;

extern "C" {
uint32_t *input, *output;
}
static uint32_t *first, *second, *third;
static cudaStream_t stream;

static void allocate_words() {
    for (uint32_t **words : {&input, &output, &first, &second, &third}) *words = zeroed_device_words(WORDS);
    stream = new_stream();
}

__device__ inline uint32_t thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The index of a word that another block writes.
__device__ inline uint32_t far_from(uint32_t i) { return (i + WORDS / 2 + 1) % WORDS; }

// About 50 microseconds, so that work which fails to wait for the caller sees old data.
__device__ inline void delay() {
    for (long long start = clock64(); clock64() - start < 100000;) {}
}

__global__ void mix_kernel(uint32_t *to, const uint32_t *left, const uint32_t *right) {
    delay();
    uint32_t i = thread_index();
    to[i] = left[i] * 1664525u + (right[far_from(i)] >> 1) + i;
}

__global__ void spread_kernel(uint32_t *large, const uint32_t *from) {
    uint32_t i = thread_index();
    large[i] = from[i % WORDS] * 22695477u + i;
}

__global__ void fold_kernel(uint32_t *to, const uint32_t *large, uint32_t count) {
    uint32_t sum = 0;
    for (uint32_t i = thread_index(); i < count; i += WORDS) sum = sum * 1664525u + large[i];
    to[thread_index()] = sum;
}

// `to` must differ from `right`.
static void mix(uint32_t *to, const uint32_t *left, const uint32_t *right, cudaStream_t on = stream) {
    mix_kernel<<<BLOCKS, THREADS, 0, on>>>(to, left, right);
}

// Makes every word of `large` depend on the input.
static void spread(uint32_t *large, uint32_t count = LARGE_WORDS) {
    spread_kernel<<<count / THREADS, THREADS, 0, stream>>>(large, input);
}

// Makes `to` depend on every word of `large`.
static void fold(uint32_t *to, const uint32_t *large, uint32_t count = LARGE_WORDS) {
    fold_kernel<<<BLOCKS, THREADS, 0, stream>>>(to, large, count);
}

static void fill_on_host(uint32_t *words, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) words[i] = i * 2654435761u + 1;
}
