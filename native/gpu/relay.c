#include "gpu/relay.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "file/sink.h"
#include "gpu/mode.h"
#include "gpu/submit.h"

enum {
    SPIN_NS = 2 * 1000 * 1000,
    /*
     * Each look at the doorbell takes its line from the launching core. A call that returns claims for
     * itself, so unless one may be blocked, the thread looks only once in this many polls of the queue.
     */
    POLLS_BETWEEN_LOOKS = 512,
    /*
     * A store to RAM wakes nobody, and a profiler's thread rings outside any call. So the thread never
     * sleeps outright: it naps for a small part of the time that it has been idle.
     */
    IDLE_TIME_PER_NAP = 16,
    LONGEST_NAP_NS = 2 * 1000 * 1000,
    /* Launches in a row, without a wait, after which the thread is worth waking. */
    LAUNCHES_BEFORE_WAKING = 4,
    /* What the next call writes itself, when it leaves its commands to the relay and when it does not. */
    CALL_BYTES = 256,
    CALL_AND_LAUNCH_BYTES = 2048,
};

enum activity { NAPPING, WOKEN, SPINNING };

static struct relay {
    OWN_CACHE_LINE _Atomic uint32_t activity;
    atomic_bool exiting;
    OWN_CACHE_LINE _Atomic int32_t blocking_calls;
} relay;

static _Thread_local uint32_t submissions_since_wait;
static bool launches_block;

static void forward_under_lock(void (*step)(void))
{
    lock_acquire(&gpu_lock);
    step();
    if (submit_saw_stranger())
        mode_fall_back("a doorbell was rung for an unknown channel");
    lock_release(&gpu_lock);
}

static bool poll_for_a_while(void)
{
    bool worked = false;
    for (int i = 1; i <= POLLS_BETWEEN_LOOKS; i++) {
        bool looks = i == POLLS_BETWEEN_LOOKS || relay.blocking_calls > 0;
        if (submit_has_backlog()) {
            forward_under_lock(submit_forward);
            worked = true;
        } else if (looks && doorbells_rung()) {
            forward_under_lock(submit_drain);
            worked = true;
        }
        _mm_pause();
    }
    return worked;
}

static void spin_until_idle(void)
{
    relay.activity = SPINNING;
    uint64_t last_work = clock_ns(CLOCK_MONOTONIC);
    for (bool idle = false; !idle && mode_current() == MODE_RELAY;) {
        bool worked = poll_for_a_while();
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        last_work = worked ? now : last_work;
        idle = now - last_work > SPIN_NS;
    }
}

static void nap_until_needed(void)
{
    relay.activity = NAPPING;
    uint64_t idle_ns = SPIN_NS;
    while (relay.activity == NAPPING && !doorbells_rung() && !submit_has_backlog() && mode_current() == MODE_RELAY) {
        uint64_t nap_ns = smaller(idle_ns / IDLE_TIME_PER_NAP, LONGEST_NAP_NS);
        futex_wait(&relay.activity, NAPPING, (long)nap_ns);
        idle_ns += nap_ns;
    }
}

static void *run(void *unused)
{
    while (mode_current() == MODE_RELAY) {
        spin_until_idle();
        nap_until_needed();
    }
    return unused;
}

bool relay_start(void)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    launches_block = blocking && strcmp(blocking, "0") != 0;
    return thread_spawn("pushtrace-relay", run);
}

static void wake(void)
{
    uint32_t napping = NAPPING;
    if (relay.activity == NAPPING && atomic_compare_exchange_strong(&relay.activity, &napping, WOKEN))
        futex_wake(&relay.activity);
}

static bool may_block(enum call_manner manner)
{
    return manner == MANNER_BLOCKING || (manner == MANNER_ASYNC && launches_block);
}

void relay_call_begins(enum call_manner manner)
{
    if (may_block(manner))
        relay.blocking_calls++;
    if (mode_current() != MODE_RELAY)
        return;
    submit_settle();
    if (may_block(manner)) {
        wake();
    } else if (manner == MANNER_WAIT) {
        submissions_since_wait = 0;
        /* This thread is about to spin, perhaps on the very core that the relay is waiting for. */
        if (submit_has_backlog() && !lock_is_held(&gpu_lock))
            forward_under_lock(submit_forward);
        sink_prepare(CALL_AND_LAUNCH_BYTES);
    }
}

void relay_call_ends(enum call_manner manner)
{
    if (may_block(manner))
        relay.blocking_calls--;
    if (mode_current() != MODE_RELAY)
        return;
    bool rung = doorbells_rung();
    bool relay_is_ready = relay.activity == SPINNING && !relay.exiting;
    if (rung && (submissions_since_wait == 0 || !relay_is_ready)) {
        forward_under_lock(submit_drain);
    } else {
        submit_settle();
        if (rung)
            sink_prepare(CALL_BYTES);
        /* The relay may have begun to nap meanwhile, and waking it would take longer than this. */
        if ((relay.activity != SPINNING || relay.exiting) && submit_has_backlog())
            forward_under_lock(submit_forward);
    }
    if (rung && ++submissions_since_wait >= LAUNCHES_BEFORE_WAKING)
        wake();
}

void relay_set_exiting(bool exiting)
{
    relay.exiting = exiting;
}

void relay_forget(void)
{
    relay = (struct relay){0};
}
