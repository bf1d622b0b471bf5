/* Success leaves errno alone, and failure sets the real cause. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "abi.h"
#include "program.h"

enum { MARKER = 4242, UNKNOWN_ESCAPE = 0xfe };

#define KEEPS_ERRNO(statement) (errno = MARKER, (statement), REQUIRE(errno == MARKER))

int main(void)
{
    CUcontext context;
    struct job job;
    uint64_t argument = 0;

    KEEPS_ERRNO(context = open_gpu(0));
    KEEPS_ERRNO(job = new_job(NULL));
    for (int i = 0; i < 200; i++)
        KEEPS_ERRNO(launch(&job, 1));
    KEEPS_ERRNO(private_table()->launch(job.kernel, NULL, next_parameters(&job, 1)));
    KEEPS_ERRNO(check(&job));
    report(&job);

    int node = open("/dev/nvidiactl", O_RDWR);
    REQUIRE(ioctl(node, RM_REQUEST(UNKNOWN_ESCAPE, sizeof argument), &argument) == -1 && errno == EINVAL);
    REQUIRE(ioctl(-1, RM_REQUEST(ESC_RM_FREE, sizeof argument), &argument) == -1 && errno == EBADF);
    REQUIRE(ioctl(open("/dev/null", O_RDONLY), TIOCGWINSZ, &argument) == -1 && errno == ENOTTY);
    REQUIRE(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, -1, 0) == MAP_FAILED && errno == EBADF);
    REQUIRE(munmap((void *)1, PAGE) == -1 && errno == EINVAL);
    KEEPS_ERRNO(CU(cuCtxDestroy_v2(context)));
}
