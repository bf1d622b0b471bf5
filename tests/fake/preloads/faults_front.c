/* Notes the program's calls to the functions that the recorder both wraps and uses. */
#include <pthread.h>
#include <sys/mman.h>

#include "faults.h"

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    passing_call = (struct passing_call){__func__, address, length};
    return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

EXPORT int mprotect(void *address, size_t length, int protection)
{
    passing_call = (struct passing_call){__func__, address, length};
    return NEXT(mprotect)(address, length, protection);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                          void *argument)
{
    passing_call = (struct passing_call){__func__, thread, 0};
    return NEXT(pthread_create)(thread, attributes, start, argument);
}
