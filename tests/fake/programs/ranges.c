/* Three runs of an NVTX range, each with a range of the same name inside it. */
#include "nvtx_client.h"

int main(void)
{
    open_gpu(0);

    struct job job = new_job(NULL);
    for (int run = 1; run <= 3; run++) {
        nvtx(NVTX_CORE, PUSH_A, (uintptr_t) "forward", 0);
        launch(&job, run);
        nvtx(NVTX_CORE, PUSH_A, (uintptr_t) "forward", 0);
        launch(&job, 1);
        nvtx(NVTX_CORE, RANGE_POP, 0, 0);
        launch(&job, 1);
        nvtx(NVTX_CORE, RANGE_POP, 0, 0);
    }
    report(&job);
}
