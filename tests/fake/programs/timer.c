/* Reads the GPU's clock from a usermode page that was mapped readable, between launches. */
#include "program.h"

enum { NAP_US = 1000, PATIENCE_NAPS = 20000 };

int main(void)
{
    open_gpu(0);

    const volatile uint32_t *clock =
        (const uint32_t *)private_table()->usermode() + USERMODE_TIME / sizeof *clock;
    struct job job = new_job(NULL);

    for (int i = 0; i < 3; i++) {
        uint32_t before = *clock;

        launch(&job, 2);
        for (int naps = 0; *clock == before; naps++) {
            REQUIRE(naps < PATIENCE_NAPS);
            usleep(NAP_US);
        }
        puts("tick");
    }
    report(&job);
}
