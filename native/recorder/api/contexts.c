#include "api/contexts.h"

#include "api/entry_points.h"

enum { MOST_DEVICES = 64 };

static _Atomic uint64_t first_context, latest_context;
static atomic_bool are_several;
static _Atomic uint32_t ended;
static _Atomic int32_t primary_users[MOST_DEVICES];

static int (*_Atomic get_current)(uint64_t *context);
static int (*_Atomic get_streams)(uint64_t stream, uint64_t *context);

static void note_several(void)
{
    if (are_several)
        return;
    get_current = libcuda_function("cuCtxGetCurrent");
    get_streams = libcuda_function("cuStreamGetCtx");
    are_several = true;
}

void contexts_created(uint64_t context)
{
    uint64_t first = 0;
    latest_context = context;
    if (!atomic_compare_exchange_strong(&first_context, &first, context) && first != context)
        note_several();
}

void contexts_destroyed(void)
{
    ended++;
    latest_context = 0;
    note_several();
}

void contexts_retained(uint64_t context, uint32_t device)
{
    primary_users[device % MOST_DEVICES]++;
    contexts_created(context);
}

void contexts_released(uint32_t device)
{
    if (--primary_users[device % MOST_DEVICES] <= 0)
        contexts_destroyed();
}

bool contexts_are_several(void)
{
    return are_several;
}

uint64_t contexts_latest(void)
{
    return latest_context;
}

uint32_t contexts_ended(void)
{
    return ended;
}

uint64_t contexts_of_stream(uint64_t stream)
{
    uint64_t context = 0;
    if (stream > LAST_DEFAULT_STREAM && get_streams && get_streams(stream, &context) == 0)
        return context;
    return get_current && get_current(&context) == 0 ? context : 0;
}
