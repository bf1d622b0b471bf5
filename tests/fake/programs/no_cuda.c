/* Probes for CUDA as optional users of it do. Not linked to libcuda, so it must find none. */
#include <dlfcn.h>

#include "program.h"

int main(void)
{
    REQUIRE(!dlsym(RTLD_DEFAULT, "cuInit"));
    REQUIRE(dlerror());
    REQUIRE(!dlsym(RTLD_NEXT, "cuLaunchKernel"));
    REQUIRE(!dlsym(dlopen(NULL, RTLD_NOW), "cuGetProcAddress_v2"));
    REQUIRE(dlsym(RTLD_DEFAULT, "puts") && !dlerror());
    puts("no CUDA here");
}
