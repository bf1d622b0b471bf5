/* Takes turns on two GPUs, whose channels have the same tokens. One outlives the other. */
#include "program.h"

int main(void)
{
    CUcontext contexts[2];
    struct job jobs[2];

    for (int gpu = 0; gpu < 2; gpu++) {
        contexts[gpu] = open_gpu(gpu);
        jobs[gpu] = new_job(new_stream());
    }
    for (int i = 0; i < 40; i++) {
        launch(&jobs[i % 2], 1);
        check(&jobs[i % 2]);
    }
    report(&jobs[0]);
    CU(cuCtxDestroy_v2(contexts[0]));
    launch(&jobs[1], 7);
    report(&jobs[1]);
    CU(cuCtxDestroy_v2(contexts[1]));
}
