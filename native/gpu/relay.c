#include "relay.h"

#include "../system.h"
#include "mode.h"
#include "submit.h"

enum {
    SPIN_NS = 2 * 1000 * 1000,
    POLLS_BETWEEN_CLOCK_READS = 256,
    /*
     * A store to RAM wakes nobody, and a call may ring and then wait for the GPU. So the thread never
     * sleeps outright: it naps for a small part of the time that it has been idle.
     */
    IDLE_TIME_PER_NAP = 16,
    LONGEST_NAP_NS = 2 * 1000 * 1000,
};

enum activity { NAPPING, WOKEN, SPINNING };

static struct relay {
    OWN_CACHE_LINE _Atomic uint32_t activity;
    atomic_bool exiting;
} relay;

static void forward_backlog(void)
{
    lock_acquire(&gpu_lock);
    submit_forward();
    if (submit_saw_stranger())
        mode_fall_back("a doorbell was rung for an unknown channel");
    lock_release(&gpu_lock);
}

static bool poll_for_a_while(void)
{
    for (int i = 0; i < POLLS_BETWEEN_CLOCK_READS; i++) {
        if (doorbells_rung())
            submit_settle();
        if (submit_has_backlog()) {
            forward_backlog();
            return true;
        }
        _mm_pause();
    }
    return false;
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
    return thread_spawn("pushtrace-relay", run);
}

void relay_call_begins(enum api_kind kind)
{
    if (kind == API_QUERY)
        return;
    submit_settle();
    if (kind == API_WAIT) {
        /* This thread is about to spin, perhaps on the very core that the relay is waiting for. */
        if (submit_has_backlog() && !lock_is_held(&gpu_lock))
            forward_backlog();
        return;
    }
    uint32_t napping = NAPPING;
    if (relay.activity == NAPPING && atomic_compare_exchange_strong(&relay.activity, &napping, WOKEN))
        futex_wake(&relay.activity);
}

void relay_call_ended(void)
{
    /* Waking a thread takes longer than forwarding. */
    if ((relay.activity != SPINNING || relay.exiting) && submit_has_backlog())
        forward_backlog();
}

void relay_stop_deferring(void)
{
    relay.exiting = true;
}

void relay_forget(void)
{
    relay = (struct relay){0};
}
