/* libcuda's side of own_channel.py: own_channel CUBIN KERNEL COPY_BYTES REQUESTS REPLIES.
 * It answers requests as players.py describes, and needs no CUDA toolkit. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* As in own_channel.py. */
enum { WARM_UP = 200, ROUND_TRIPS = 1000, CHAIN = 200, CHAINS = 11, COPIES = 3, THREADS = 32 };
#define FACTOR (1 + 0x1p-20f)

enum { STREAM_NON_BLOCKING = 1, LARGEST_CUBIN = 1 << 20 };

typedef int result;
#define FUNCTIONS(X) \
    X(cuInit, unsigned) \
    X(cuDevicePrimaryCtxRetain, void **, int) \
    X(cuCtxSetCurrent, void *) \
    X(cuStreamCreate, void **, unsigned) \
    X(cuStreamSynchronize, void *) \
    X(cuModuleLoadData, void **, const void *) \
    X(cuModuleGetFunction, void **, void *, const char *) \
    X(cuMemAlloc_v2, uint64_t *, size_t) \
    X(cuMemAllocHost_v2, void **, size_t) \
    X(cuMemcpyHtoD_v2, uint64_t, const void *, size_t) \
    X(cuMemcpyDtoH_v2, void *, uint64_t, size_t) \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
      void **, void **)
#define DECLARE(name, ...) static result (*name)(__VA_ARGS__);
#define FIND(name, ...) require((*(void **)&name = dlsym(library, #name)) != NULL, "libcuda has no " #name);
#define CHECK(call) require((call) == 0, #call " failed")

FUNCTIONS(DECLARE)

static void *stream, *kernel, *pinned;
static uint64_t cell, video;
static size_t copy_bytes;
static long launches;

static void require(int holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static double now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

static void prepare(const char *cubin, const char *name)
{
    static char image[LARGEST_CUBIN];
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *context, *module;
    FILE *file = fopen(cubin, "rb");

    require(library != NULL, "cannot load libcuda.so.1");
    require(file && fread(image, 1, sizeof image, file), "cannot read the cubin");
    FUNCTIONS(FIND)
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, STREAM_NON_BLOCKING));
    CHECK(cuModuleLoadData(&module, image));
    CHECK(cuModuleGetFunction(&kernel, module, name));
    CHECK(cuMemAlloc_v2(&cell, sizeof(float)));
    CHECK(cuMemcpyHtoD_v2(cell, &(float){1}, sizeof(float)));
    CHECK(cuMemAlloc_v2(&video, copy_bytes));
    CHECK(cuMemAllocHost_v2(&pinned, copy_bytes));
    memset(pinned, 1, copy_bytes);
    CHECK(cuMemcpyHtoD_v2(video, pinned, copy_bytes));
}

static void launch(int times)
{
    void *arguments[] = {&cell, &(float){FACTOR}, &(int){1}};

    for (int i = 0; i < times; i++)
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, THREADS, 1, 1, 0, stream, arguments, NULL));
    launches += times;
}

static void take_turn(FILE *replies)
{
    double round_trip[ROUND_TRIPS], host[CHAINS], whole[CHAINS], up[COPIES], down[COPIES];

    for (int i = -WARM_UP; i < ROUND_TRIPS; i++) {
        double start = now_us();
        launch(1);
        CHECK(cuStreamSynchronize(stream));
        round_trip[i < 0 ? 0 : i] = now_us() - start;
    }
    for (int i = 0; i < CHAINS; i++) {
        double start = now_us();
        launch(CHAIN);
        host[i] = (now_us() - start) / CHAIN;
        CHECK(cuStreamSynchronize(stream));
        whole[i] = (now_us() - start) / CHAIN;
    }
    for (int i = 0; i < COPIES; i++) {
        double start = now_us();
        CHECK(cuMemcpyHtoD_v2(video, pinned, copy_bytes));
        double middle = now_us();
        CHECK(cuMemcpyDtoH_v2(pinned, video, copy_bytes));
        up[i] = middle - start, down[i] = now_us() - middle;
    }
    fprintf(replies, "{\"round_trip\": %f, \"host\": %f, \"whole\": %f, \"up\": %f, \"down\": %f}\n",
            median(round_trip, ROUND_TRIPS), median(host, CHAINS), median(whole, CHAINS), median(up, COPIES),
            median(down, COPIES));
}

int main(int count, char **arguments)
{
    require(count == 6, "usage: own_channel CUBIN KERNEL COPY_BYTES REQUESTS REPLIES");
    FILE *requests = fopen(arguments[4], "r"), *replies = fopen(arguments[5], "w");

    require(requests && replies, "cannot open the pipes");
    copy_bytes = strtoull(arguments[3], NULL, 10);
    for (char request[16]; fscanf(requests, "%15s", request) == 1; fflush(replies)) {
        float value;

        if (strcmp(request, "prepare") == 0) {
            prepare(arguments[1], arguments[2]);
            fprintf(replies, "{}\n");
        } else if (strcmp(request, "turn") == 0) {
            take_turn(replies);
        } else {
            CHECK(cuMemcpyDtoH_v2(&value, cell, sizeof value));
            fprintf(replies, "{\"launches\": %ld, \"cell\": %.9e}\n", launches, value);
        }
    }
}
