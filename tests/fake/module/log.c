/* The ground truth: one JSON object a line, appended to $FAKE_LOG. A line is one write, made
 * before its entry is carried out, so whatever a program has waited for is in the log. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "module.h"

enum { LONGEST_TEXT = 512 };

static char line[LONGEST_TEXT + 2 * sizeof(uint32_t) * ENTRY_LENGTH_MASK];

static char *begin(const char *event)
{
    return line + sprintf(line, "{\"event\":\"%s\",\"pid\":%d", event, getpid());
}

static void finish(char *end)
{
    static int fd = -1;
    const char *path = fake_config()->log;

    if (!path)
        return;
    if (fd < 0)
        fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    end += sprintf(end, "}\n");
    if (write(fd, line, (size_t)(end - line)) != end - line)
        fake_die("cannot write to %s", path);
}

void log_entry(const struct channel *channel, uint64_t entry, uint64_t address)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = (const uint8_t *)channel->segment;

    if (!fake_config()->log)
        return;
    char *end = begin("entry");
    end += sprintf(end, ",\"gpu\":%u,\"token\":%u,\"entry\":%" PRIu64 ",\"address\":%" PRIu64 ",\"data\":\"",
                   channel->gpu, channel->token, entry, address);
    for (size_t i = 0; i < channel->segment_words * sizeof(uint32_t); i++) {
        *end++ = digits[bytes[i] >> 4];
        *end++ = digits[bytes[i] & 0xf];
    }
    *end++ = '"';
    finish(end);
}

void log_sweep(const struct channel *channel)
{
    char *end = begin("sweep");

    finish(end + sprintf(end, ",\"gpu\":%u,\"token\":%u", channel->gpu, channel->token));
}

void log_ioctl(const char *node, unsigned long number, struct ioctl_note note)
{
    char *end = begin("ioctl");

    finish(end + sprintf(end, ",\"node\":\"%s\",\"number\":%lu,\"subject\":%u,\"status\":%u", node, number,
                         note.subject, note.status));
}

void violation(const char *format, ...)
{
    char text[LONGEST_TEXT / 2];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "fake driver: violation: %s\n", text);

    char *end = begin("violation");
    finish(end + sprintf(end, ",\"text\":\"%s\"", text));
}
