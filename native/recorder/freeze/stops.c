#include "freeze/stops.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "api/calls.h"
#include "api/handles.h"
#include "api/hash.h"
#include "api/marks.h"
#include "base/table.h"
#include "base/thread.h"
#include "control.h"
#include "freeze/reader.h"
#include "process.h"

/* The path of the process's recording follows it, and then the text. */
struct stop_message {
    uint32_t kind;
    uint32_t is_capturing; /* some stream is being captured into a graph, so nothing may wait for the GPU */
    uint64_t handle;
    uint64_t file_end; /* all that was sent so far lies before this position in the recording */
    uint32_t path_bytes, text_bytes;
};

enum request_kind {
    REQUEST_GO_ON,             /* its argument has a bit for each kind of stop that is wanted from now on */
    REQUEST_GO_ON_AND_IGNORE,  /* likewise, but never stop for this kernel or graph again */
    REQUEST_HOLD,              /* comes with the descriptor of the reader's memory */
    REQUEST_READ,              /* its argument is the number of pieces */
    REQUEST_COPY,
};

struct request {
    uint32_t kind, argument;
};

struct reply {
    int64_t result; /* as in reader.h */
    uint64_t file_end;
    uint64_t reader_address;
};

static struct stops {
    pthread_mutex_t stopped; /* one thread stops at a time. It also guards `ignored`. */
    pthread_rwlock_t calls;  /* driver calls hold it for reading */
    struct table ignored;
} stops = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};

/* How the wanted stops differ from those that the run began with. */
static _Atomic uint32_t changed_stops;
static _Thread_local bool is_stopped, has_stopped_before_launch;

static bool is_wanted(enum stop_kind kind)
{
    return (settings.stops ^ changed_stops) >> kind & 1;
}

static void want(uint32_t wanted)
{
    changed_stops = settings.stops ^ wanted;
}

static bool send_all(int connection, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t sent = send(connection, (const char *)bytes + done, count - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent < 0 ? 0 : (size_t)sent;
    }
    return true;
}

/* `descriptor` is -1 unless one came with the request. */
static bool receive(int connection, struct request *request, int *descriptor)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } rights;
    struct iovec part = {request, sizeof *request};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    ssize_t count = TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC));
    *descriptor = -1;
    if (count > 0 && CMSG_FIRSTHDR(&message))
        memcpy(descriptor, CMSG_DATA(&rights.header), sizeof *descriptor);
    return count == sizeof *request;
}

static int connect_to_freeze(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    _Static_assert(sizeof address.sun_path == sizeof settings.freeze_socket, "the path is copied whole");
    memcpy(address.sun_path, settings.freeze_socket, sizeof address.sun_path);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection >= 0 && TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&address, sizeof address)) != 0) {
        close(connection);
        return -1;
    }
    return connection;
}

static bool announce(int connection, enum stop_kind kind, uint64_t handle, const char *text)
{
    const char *path = "";
    struct stop_message message = {kind, calls_are_captured(), handle, pushtrace_settle(&path)};
    message.path_bytes = (uint32_t)strlen(path);
    message.text_bytes = (uint32_t)strlen(text);
    return send_all(connection, &message, sizeof message) && send_all(connection, path, message.path_bytes) &&
           send_all(connection, text, message.text_bytes);
}

/* Keeps the other threads out of the driver, so that no memory changes or goes away while it is read. */
static int hold(bool *is_holding, int descriptor)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += settings.most_hold_wait_s;
    *is_holding = *is_holding || pthread_rwlock_timedwrlock(&stops.calls, &deadline) == 0;
    if (!*is_holding)
        return READER_TIMED_OUT;
    /* Another thread may have begun a capture while this one waited. */
    return calls_are_captured() ? READER_IN_CAPTURE : reader_prepare(descriptor, &deadline);
}

/* Returns whether this kernel or graph is to be ignored from now on. */
static bool serve(int connection)
{
    struct request request;
    bool is_holding = false, is_connected;
    int descriptor;
    while ((is_connected = receive(connection, &request, &descriptor)) && request.kind >= REQUEST_HOLD) {
        const char *path;
        struct reply reply;
        reply.result = request.kind == REQUEST_HOLD ? hold(&is_holding, descriptor)
                                                    : reader_run(request.argument, request.kind == REQUEST_COPY);
        reply.file_end = pushtrace_settle(&path);
        reply.reader_address = reader_address();
        if (descriptor >= 0)
            close(descriptor);
        if (!(is_connected = send_all(connection, &reply, sizeof reply)))
            break;
    }
    if (!is_connected)
        request = (struct request){REQUEST_GO_ON};
    /* The other threads must know the new stops before they go on, or they could pass one. */
    want(request.argument);
    if (is_holding)
        pthread_rwlock_unlock(&stops.calls);
    return request.kind == REQUEST_GO_ON_AND_IGNORE;
}

/* A handle may come to mean another kernel or graph. */
static uint64_t key_of(enum stop_kind kind, uint64_t handle)
{
    return hash_mix(hash_mix(1, handle), kind == STOP_BEFORE_LAUNCH ? handles_unloads() : handles_graph_changes()) | 1;
}

/* Returns whether it stopped. */
static bool stop(enum stop_kind kind, uint64_t handle, const char *text)
{
    if (!is_wanted(kind) || is_stopped || this_thread.depth || thread_is_reentering() || !process_is_recording())
        return false;
    int saved_errno = errno, cancel_state;
    uint64_t unused;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&stops.stopped);
    bool stops_here = is_wanted(kind) && !(handle && table_get(&stops.ignored, key_of(kind, handle), &unused));
    if (stops_here) {
        is_stopped = true;
        int connection = connect_to_freeze();
        bool is_heard = connection >= 0 && announce(connection, kind, handle, text ? text : handles_kernel_name(handle));
        if (!is_heard)
            want(0);
        else if (serve(connection))
            table_put(&stops.ignored, key_of(kind, handle), 0);
        if (connection >= 0)
            close(connection);
        is_stopped = false;
    }
    pthread_mutex_unlock(&stops.stopped);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return stops_here;
}

void stop_at(enum stop_kind kind, const char *text)
{
    stop(kind, 0, text);
}

bool stops_call_begins(enum api_kind kind, uint64_t handle)
{
    /* The reader's own calls, and those that a callback makes inside another call, must not wait. */
    if (is_stopped || this_thread.depth || kind == API_QUERY || kind == API_WAIT || settings.stops == changed_stops)
        return false;
    has_stopped_before_launch = kind == API_LAUNCH         ? stop(STOP_BEFORE_LAUNCH, handle, NULL)
                                : kind == API_GRAPH_LAUNCH ? stop(STOP_BEFORE_GRAPH_LAUNCH, handle, "")
                                                           : false;
    return pthread_rwlock_rdlock(&stops.calls) == 0;
}

void stops_call_ends(enum api_kind kind)
{
    pthread_rwlock_unlock(&stops.calls);
    if (has_stopped_before_launch)
        stop_at(STOP_AFTER_LAUNCH, "");
    else if (kind == API_COPY || kind == API_GRAPH_LAUNCH)
        stop_at(STOP_AFTER_COPY, "");
}

void stops_forget(void)
{
    stops = (struct stops){PTHREAD_MUTEX_INITIALIZER, PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    reader_forget();
}

bool pushtrace_stops_at_steps(void)
{
    return control_is_present() && is_wanted(STOP_STEP_BEGINS);
}

void pushtrace_begin_step(const char *name, const char *description)
{
    stop_at(STOP_STEP_BEGINS, description);
    marks_push(MARK_STEP_DOMAIN, name);
}

void pushtrace_end_step(const char *description)
{
    marks_pop(MARK_STEP_DOMAIN);
    stop_at(STOP_STEP_ENDS, description);
}
