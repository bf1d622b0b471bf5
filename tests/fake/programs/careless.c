/* Makes each mistake that a recorder could, to show that the fake catches it. Never recorded. */
#include <sys/mman.h>

#include "abi.h"
#include "program.h"

static CUcontext context;
static struct job job;
static const struct private_table *private;

static void start(void)
{
    context = open_gpu(0);
    job = new_job(NULL);
    private = private_table();
    launch(&job, 2);
    check(&job);
}

static void *alias_of(void *page)
{
    void *alias = mremap(page, 0, PAGE, MREMAP_MAYMOVE);

    REQUIRE(alias != MAP_FAILED);
    return alias;
}

static void shadow(void *page)
{
    REQUIRE(mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
}

static void store(void *base, size_t offset, uint32_t value)
{
    ((volatile uint32_t *)base)[offset / sizeof value] = value;
}

static void set_gp_put(uint32_t value)
{
    start();
    store(private->userd(NULL), USERD_GP_PUT, value);
    store(private->usermode(), USERMODE_DOORBELL, 10); /* the first channel's token */
    private->ask_module();
}

static void gp_put_outside_ring(void)
{
    set_gp_put(1 << 20);
}

static void gp_put_too_far(void)
{
    set_gp_put(100);
}

static void wrong_token(void)
{
    start();
    store(private->usermode(), USERMODE_DOORBELL, 0x7f);
    private->ask_module();
}

static void keep_userd_alias(void)
{
    start();
    alias_of(private->userd(NULL));
    CU(cuCtxDestroy_v2(context));
}

static void keep_usermode_alias(void)
{
    start();
    alias_of(private->usermode());
    CU(cuCtxDestroy_v2(context));
}

static void ioctl_before_drain(void)
{
    start();
    shadow(private->userd(NULL));
    launch(&job, 1);
    private->ask_module();
}

static void swallow_doorbell(void)
{
    start();
    shadow(private->usermode());
    launch(&job, 1);
    CU(cuCtxDestroy_v2(context));
}

SCENARIOS(SCENARIO(gp_put_outside_ring), SCENARIO(gp_put_too_far), SCENARIO(wrong_token),
          SCENARIO(keep_userd_alias), SCENARIO(keep_usermode_alias), SCENARIO(ioctl_before_drain),
          SCENARIO(swallow_doorbell))
