#include "config.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "abi.h"

static const struct generation generations[] = {
    {"ampere", "Fake A100", 0xc561, 0xc56f, 0xc6c0, 0xc6b5, .has_gp_get = 1},
    {"hopper", "Fake H100", 0xc661, 0xc86f, 0xcbc0, 0xc8b5, .has_gp_get = 1},
    {"blackwell", "Fake B200", 0xc761, 0xc96f, 0xcdc0, 0xc9b5, .has_gp_get = 0},
};

/* The defaults are what libcuda 580 does on an H100. */
static struct config config = {
    .arch = "hopper",
    .driver = "580.178.04",
    .store = "plain",
    .teardown = "orderly",
    .gpus = 1,
#ifdef __SANITIZE_ADDRESS__
    .base = 0x5000000000, /* above its shadow memory */
#else
    .base = 0x200000000,
#endif
    .compute_channels = 8,
    .copy_channels = 12,
    .first_channel = 10,
    .ring_entries = 1024,
    .pageable_inline = 64 * KIB,
    .staging_piece = MIB,
    .log_entries = 1,
    .video_bytes = UINT64_C(80) << 30,
};

static const struct variable {
    const char *prefix;
    const char **text;
    uint64_t *number;
} variables[] = {
    {"FAKE_LOG=", .text = &config.log},
    {"FAKE_ARCH=", .text = &config.arch},
    {"FAKE_DRIVER=", .text = &config.driver},
    {"FAKE_STORE=", .text = &config.store},
    {"FAKE_TEARDOWN=", .text = &config.teardown},
    {"FAKE_CODE=", .text = &config.code},
    {"FAKE_CONTEXT_CODE=", .text = &config.context_code},
    {"FAKE_LAYOUTS_OF=", .number = &config.layouts_of},
    {"FAKE_GPUS=", .number = &config.gpus},
    {"FAKE_VIDEO_BYTES=", .number = &config.video_bytes},
    {"FAKE_BASE=", .number = &config.base},
    {"FAKE_PUSHBUFFER_BASE=", .number = &config.pushbuffer_base},
    {"FAKE_COMPUTE_CHANNELS=", .number = &config.compute_channels},
    {"FAKE_COPY_CHANNELS=", .number = &config.copy_channels},
    {"FAKE_FIRST_CHANNEL=", .number = &config.first_channel},
    {"FAKE_RING_ENTRIES=", .number = &config.ring_entries},
    {"FAKE_RING_GAP=", .number = &config.ring_gap},
    {"FAKE_HIDE_VERSION=", .number = &config.hide_version},
    {"FAKE_SCRIBBLE=", .number = &config.scribble},
    {"FAKE_EARLY_FETCH=", .number = &config.early_fetch},
    {"FAKE_SPLIT_PACKETS=", .number = &config.split_packets},
    {"FAKE_CONTROL_ENTRIES=", .number = &config.control_entries},
    {"FAKE_SHARED_USERD=", .number = &config.shared_userd},
    {"FAKE_READABLE_USERMODE=", .number = &config.readable_usermode},
    {"FAKE_WAIT_ON_GP_GET=", .number = &config.wait_on_gp_get},
    {"FAKE_UPLOAD_MODULES=", .number = &config.upload_modules},
    {"FAKE_MOVED_MEMBERS=", .number = &config.moved_members},
    {"FAKE_PAGEABLE_INLINE=", .number = &config.pageable_inline},
    {"FAKE_PINNED_INLINE=", .number = &config.pinned_inline},
    {"FAKE_STAGING_PIECE=", .number = &config.staging_piece},
    {"FAKE_KERNEL_NS=", .number = &config.kernel_ns},
    {"FAKE_DEBUGGER=", .number = &config.debugger},
    {"FAKE_LOG_ENTRIES=", .number = &config.log_entries},
    {"FAKE_DROP_COPIES_OF=", .number = &config.drop_copies_of},
};

void fake_die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    dprintf(STDERR_FILENO, "fake driver: ");
    vdprintf(STDERR_FILENO, format, arguments);
    dprintf(STDERR_FILENO, "\n");
    va_end(arguments);
    abort();
}

static void apply(const char *setting)
{
    for (const struct variable *variable = variables; variable < variables + COUNT(variables); variable++) {
        size_t length = strlen(variable->prefix);

        if (strncmp(setting, variable->prefix, length) != 0)
            continue;
        if (variable->text)
            *variable->text = setting + length;
        else
            *variable->number = strtoull(setting + length, NULL, 0);
        return;
    }
    /* A misspelt quirk would otherwise make its test pass without testing anything. */
    fake_die("unknown setting %s", setting);
}

static void load(void)
{
    for (char **setting = environ; *setting; setting++)
        if (strncmp(*setting, "FAKE_", strlen("FAKE_")) == 0)
            apply(*setting);
    for (size_t i = 0; i < COUNT(generations); i++)
        if (strcmp(generations[i].name, config.arch) == 0)
            config.generation = &generations[i];
    if (!config.generation)
        fake_die("unknown architecture %s", config.arch);
    if (config.gpus > MAX_GPUS || config.compute_channels + config.copy_channels > MAX_CHANNELS)
        fake_die("too many GPUs or channels");
    config.release = (unsigned)(config.layouts_of ? config.layouts_of : strtoul(config.driver, NULL, 10));
}

const struct config *fake_config(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return &config;
}
