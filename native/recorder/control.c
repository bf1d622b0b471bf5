#include "control.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/next.h"
#include "base/system.h"
#include "base/warnings.h"

_Static_assert(sizeof(struct control) == 48 + 1024 + 64 + 4 * 4096 + 112, "capture/control.py writes this layout");

struct control settings;
char control_path[PATH_MAX];
static bool is_present;

static int open_control(int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, control_path, flags | O_CLOEXEC);
}

static void read_control(void)
{
    const char *path = getenv(CONTROL_VARIABLE);
    if (!path || strlen(path) >= sizeof control_path)
        return;
    int saved_errno = errno;
    strcpy(control_path, path);
    int fd = open_control(O_RDONLY);
    if (fd >= 0) {
        is_present = syscall(SYS_read, fd, &settings, sizeof settings) == sizeof settings;
        descriptor_close(fd);
    } else if (errno != ENOENT) { /* which means that `record` has ended */
        print_warning("the run's control file cannot be opened; this process runs unrecorded");
    }
    errno = saved_errno;
}

/* Another library's constructor may call us before our own has run. */
bool control_is_present(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_control);
    return is_present;
}

const _Atomic uint32_t *control_map_switch(void)
{
    static const struct control *shared;
    int fd = shared ? -1 : open_control(O_RDONLY);
    if (fd >= 0) {
        void *page = next_mmap(NULL, PAGE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
        shared = page == MAP_FAILED ? NULL : page;
        descriptor_close(fd);
    }
    return shared ? &shared->recording : &settings.recording;
}

/* Writes the value of the placeholder that follows a percent sign, and returns what follows that. */
static const char *expand_placeholder(const char *pattern, char *value, size_t size)
{
    struct utsname system;
    const char *name_end = pattern[0] == 'q' && pattern[1] == '{' ? strchr(pattern, '}') : NULL;
    if (name_end) {
        snprintf(value, size, "%.*s", (int)(name_end - pattern - 2), pattern + 2);
        const char *found = getenv(value);
        snprintf(value, size, "%s", found && *found ? found : "unset");
        return name_end + 1;
    }
    if (*pattern == 'p')
        snprintf(value, size, "%d", getpid());
    else if (*pattern == 'h' && uname(&system) == 0)
        snprintf(value, size, "%s", system.nodename);
    else
        snprintf(value, size, "%%");
    return *pattern ? pattern + 1 : pattern;
}

bool control_make_directory(char *path, size_t size)
{
    size_t length = 0;
    for (const char *pattern = settings.directory; *pattern;) {
        char value[NAME_MAX + 1] = {*pattern++};
        if (*value == '%') {
            pattern = expand_placeholder(pattern, value, sizeof value);
            /* A variable's value names one folder, and must not lead out of the chosen place. */
            for (char *slash; (slash = strchr(value, '/'));)
                *slash = '_';
            if (!value[strspn(value, ".")])
                memset(value, '_', strlen(value));
        } else if (*value == '/' && length) {
            mkdir(path, S_IRWXU);
        }
        if (length + strlen(value) >= size) {
            errno = ENAMETOOLONG;
            return false;
        }
        length = (size_t)(stpcpy(path + length, value) - path);
    }
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
}

static void report(int flags, const void *bytes, size_t length, size_t offset)
{
    int fd = open_control(O_WRONLY | flags);
    if (fd < 0)
        return;
    if (file_size_is_allowed(offset + length))
        syscall(SYS_pwrite64, fd, bytes, length, offset);
    descriptor_close(fd);
}

void control_report_loaded(void)
{
    if (!settings.loaded)
        report(0, &(uint16_t){1}, sizeof(uint16_t), offsetof(struct control, loaded));
}

void control_report_file(const char *path)
{
    /* With O_APPEND, Linux writes at the end whatever the offset. */
    report(O_APPEND, path, strlen(path) + 1, sizeof(struct control));
}

bool control_report_limit(void)
{
    uint16_t was_reached = 0;
    int saved_errno = errno, fd = open_control(O_RDONLY);
    if (fd >= 0) {
        syscall(SYS_pread64, fd, &was_reached, sizeof was_reached, offsetof(struct control, reached_limit));
        descriptor_close(fd);
    }
    report(0, &(uint16_t){1}, sizeof(uint16_t), offsetof(struct control, reached_limit));
    errno = saved_errno;
    return !was_reached;
}

void control_report_error(int error)
{
    report(0, &error, sizeof error, offsetof(struct control, open_error));
}
