/* One of each common kind of call, with arguments that the tests know. */
#include "program.h"

enum { SMALL = 1000, LARGE = 2500000, NODES = 5 };

static void copy_both_ways(CUdeviceptr buffer, size_t size)
{
    static unsigned char sent[LARGE], received[LARGE];

    for (size_t i = 0; i < size; i++)
        sent[i] = (unsigned char)(i * size % 251);
    CU(cuMemcpyHtoD_v2(buffer, sent, size));
    CU(cuMemcpyDtoH_v2(received, buffer, size));
    REQUIRE(memcmp(sent, received, size) == 0);
    printf("copied %zu bytes\n", size);
}

static void fill_across_streams(CUdeviceptr buffer, CUstream stream)
{
    uint32_t words[2];
    CUevent filled;

    CU(cuEventCreate(&filled, 0));
    CU(cuMemsetD32Async(buffer, 0xabcd1234, 77, stream));
    CU(cuEventRecord(filled, stream));
    CU(cuStreamWaitEvent(NULL, filled, 0));
    CU(cuMemsetD8_v2(buffer, 0x5c, 3));
    CU(cuMemcpyDtoH_v2(words, buffer, sizeof words));
    REQUIRE(words[0] == 0xab5c5c5c && words[1] == 0xabcd1234);
    CU(cuEventDestroy_v2(filled));
}

static void replay_graph(struct job *job)
{
    CUgraphExec executable;
    CUgraph graph;

    CU(cuStreamBeginCapture_v2(job->stream, 0));
    launch(job, NODES);
    CU(cuStreamEndCapture(job->stream, &graph));
    CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CU(cuGraphLaunch(executable, job->stream));
}

int main(void)
{
    CUdeviceptr buffer;
    CUcontext context;

    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxSetCurrent(context));

    struct job job = new_job(new_stream());
    CUlaunchConfig config = {{5, 4, 1}, {8, 2, 4}, 512, job.stream, NULL, 0};

    CU(cuLaunchKernel(job.kernel, 7, 3, 2, 96, 1, 1, 256, job.stream, next_parameters(&job, 42 * 96), NULL));
    CU(cuLaunchKernelEx(&config, job.kernel, next_parameters(&job, 20 * 64), NULL));
    replay_graph(&job);
    report(&job);

    CU(cuMemAlloc_v2(&buffer, LARGE));
    printf("buffer at %llu\n", buffer);
    copy_both_ways(buffer, SMALL);
    copy_both_ways(buffer, LARGE);
    fill_across_streams(buffer, job.stream);
    CU(cuMemFree_v2(buffer));
    REQUIRE(cuMemFree_v2(buffer) == CUDA_ERROR_INVALID_VALUE);

    CU(cuStreamSynchronize(job.stream));
    CU(cuStreamDestroy_v2(job.stream));
    CU(cuDevicePrimaryCtxRelease_v2(0));
}
