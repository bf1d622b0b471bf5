/* launches COUNT STREAMS [lockstep]: COUNT launches in each stream, waiting for each if asked. */
#include "program.h"

enum { MAX_STREAMS = 128 };

int main(int argc, char **argv)
{
    static struct job jobs[MAX_STREAMS];

    REQUIRE(argc >= 3 && atoi(argv[2]) <= MAX_STREAMS);

    struct job *end = jobs + atoi(argv[2]);
    CUcontext context = open_gpu(0);

    for (struct job *job = jobs; job < end; job++)
        *job = new_job(new_stream());
    for (int i = atoi(argv[1]); i > 0; i--) {
        for (struct job *job = jobs; job < end; job++) {
            launch(job, 1);
            if (argc > 3)
                CU(cuStreamSynchronize(job->stream));
        }
    }
    for (struct job *job = jobs; job < end; job++)
        report(job);
    CU(cuCtxDestroy_v2(context));
}
