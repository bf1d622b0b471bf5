/* QMDs: arming and starting them, and their releases and dependents. */
#include <stdatomic.h>
#include <string.h>

#include "module.h"

struct mmu_faults kernel_faults[MAX_GPUS];

/* 0 if it runs no kernel. */
static uint32_t blocks_of(const uint32_t *qmd)
{
    uint32_t type = qmd[QMD_TYPE] >> QMD_TYPE_SHIFT & QMD_TYPE_MASK, cluster = qmd[QMD_CLUSTER];
    uint32_t blocks = type >= QMD_GRID_CTA ? qmd[QMD_GRID] * qmd[QMD_GRID + 1] * qmd[QMD_GRID + 2] : 0;

    if (type == QMD_GRID_OF_CLUSTERS || type == QMD_GRID_COOPERATIVE_CLUSTERS)
        blocks *= (cluster & 0xff) * (cluster >> 8 & 0xff) * (cluster >> 16 & 0xff);
    if (type >= QMD_GRID_COOPERATIVE)
        blocks *= (qmd[QMD_GROUP_XY] & 0xffff) * (qmd[QMD_GROUP_XY] >> 16) * (qmd[QMD_GROUP_Z] & 0xffff);
    return blocks;
}

static void run_kernel(const struct channel *channel, const uint32_t *qmd)
{
    uint64_t upper = qmd[QMD_BANK0 + 1] & ((1u << QMD_BANK_UPPER_BITS) - 1);
    uint64_t bank = (upper << 32 | qmd[QMD_BANK0]) << QMD_BANK_ADDRESS_SHIFT;
    uint32_t threads = (qmd[QMD_BLOCK_XY] & 0xffff) * (qmd[QMD_BLOCK_XY] >> 16) * (qmd[QMD_BLOCK_Z] & 0xffff);
    uint64_t code = (uint64_t)(qmd[QMD_PROGRAM + 1] & QMD_PROGRAM_UPPER_MASK) << 32 | qmd[QMD_PROGRAM];

    kernels_run(channel->gpu, code, bank, blocks_of(qmd), blocks_of(qmd) * threads);
}

/* No kernel starts early here, so a wait on a latch only needs a grid to have arrived there. */
static void use_latches(struct channel *channel, uint32_t pointer, const uint32_t *qmd)
{
    uint32_t awaited = qmd[QMD_WAIT_LATCH] % MAX_LATCHES;

    if (qmd[QMD_TYPE] & QMD_WAITS) {
        if (!channel->arrived[awaited])
            violation("the QMD at %#x00 waits on latch %u, at which no grid has arrived", pointer, awaited);
        channel->arrived[awaited] = false;
    }
    if (qmd[QMD_TYPE] & QMD_ARRIVES)
        channel->arrived[qmd[QMD_ARRIVE_LATCH] % MAX_LATCHES] = true;
}

/* A kernel that faults never ends. Its channel goes on to a wait or the segment's end, as a real one has by then. */
static void start(struct channel *channel, uint32_t pointer, const uint32_t *qmd, uint64_t now_ns)
{
    unsigned long faults = uvm_faults;

    use_latches(channel, pointer, qmd);
    if (blocks_of(qmd))
        run_kernel(channel, qmd);
    if (channel->grid_count == MAX_GRIDS)
        fake_die("too many kernels run at once");

    struct grid *grid = &channel->grids[channel->grid_count++];
    grid->pointer = pointer;
    grid->begin_ns = now_ns;
    grid->has_faulted = uvm_faults != faults;
    uvm_faults = faults;
    if (grid->has_faulted)
        kernel_faults[channel->gpu] = (struct mmu_faults){{{uvm_fault_address, FAULT_PTE, ACCESS_WRITE}}, 1};
    memcpy(grid->qmd, qmd, sizeof grid->qmd);
}

static uint32_t *qmd_at(const struct channel *channel, uint32_t pointer)
{
    return uvm_translate(channel->gpu, (uint64_t)pointer << QMD_ADDRESS_SHIFT, QMD_WORDS * sizeof(uint32_t));
}

static void act(struct channel *channel, uint32_t pointer, enum qmd_action action, uint64_t now_ns)
{
    uint32_t *qmd = qmd_at(channel, pointer);

    if (!qmd)
        return;
    if (action != ACTION_ARM && !(qmd[QMD_STATE] & STATE_ARMED)) {
        violation("the QMD at %#x00 was signalled, but is not armed", pointer);
        return;
    }

    uint32_t counter = qmd[action == ACTION_ARM ? QMD_TYPE : QMD_STATE] & QMD_COUNTER_MASK;
    counter = (counter - (action == ACTION_DECREMENT)) & QMD_COUNTER_MASK;
    bool waits = counter || (action == ACTION_ARM && qmd[QMD_TYPE] & QMD_REQUIRE_SCHEDULING);

    qmd[QMD_STATE] = waits ? STATE_ARMED | counter : 0;
    if (!waits)
        start(channel, pointer, qmd, now_ns);
}

static void release_from_qmd(const struct channel *channel, const uint32_t *qmd, unsigned index, uint64_t now_ns)
{
    const uint32_t *words = &qmd[QMD_RELEASES + 4 * index];
    uint32_t flags = qmd[QMD_RELEASE_FLAGS + index / 2] >> index % 2 * 16, payload = words[2];
    uint64_t address = (uint64_t)words[1] << 32 | words[0];

    if (!(flags & RELEASE_ENABLE))
        return;
    if (flags & RELEASE_ADD) {
        const _Atomic uint32_t *word = uvm_translate(channel->gpu, address, sizeof *word);

        payload += word ? *word : 0;
    }
    engines_release(channel, address, payload, flags & RELEASE_SIZE_MASK ? 0 : now_ns);
}

static void complete(struct channel *channel, const struct grid *grid, uint64_t now_ns)
{
    uint32_t links = grid->qmd[QMD_LINKS], *resident = links & QMD_SELF_COPY ? qmd_at(channel, grid->pointer) : NULL;

    if (blocks_of(grid->qmd))
        log_work(channel, grid->pointer, grid->begin_ns, now_ns);
    for (unsigned i = 0; i < QMD_RELEASE_COUNT; i++)
        release_from_qmd(channel, grid->qmd, i, now_ns);
    if (resident)
        resident[QMD_STATE] = STATE_ARMED | (resident[QMD_TYPE] & QMD_COUNTER_MASK);
    for (unsigned i = 0; i < QMD_DEPENDENT_COUNT; i++) {
        uint32_t link = links >> (QMD_DEPENDENT_SHIFT + i * QMD_DEPENDENT_BITS), action = link >> 1 & 7;

        if (link & 1)
            act(channel, grid->qmd[QMD_DEPENDENTS + i],
                action == DEPENDENT_SCHEDULE ? ACTION_SCHEDULE
                : action == DEPENDENT_DECREMENT ? ACTION_DECREMENT : ACTION_ARM, now_ns);
    }
}

bool scheduler_run(struct channel *channel)
{
    bool progress = false;

    for (size_t i = 0; i < channel->grid_count;) {
        uint64_t now_ns = gpu_time(), duration_ns = blocks_of(channel->grids[i].qmd) * fake_config()->kernel_ns;

        if (channel->grids[i].has_faulted || (duration_ns && now_ns < channel->grids[i].begin_ns + duration_ns)) {
            i++;
            continue;
        }

        struct grid ended = channel->grids[i];
        channel->grids[i] = channel->grids[--channel->grid_count];
        complete(channel, &ended, now_ns);
        progress = true;
    }
    if (!channel->grid_count && channel->late_report.address) {
        engines_release(channel, channel->late_report.address, channel->late_report.payload,
                        channel->late_report.has_time ? gpu_time() : 0);
        channel->late_report.address = 0;
    }
    return progress;
}

void scheduler_signal(struct channel *channel, uint32_t pointer, uint32_t action)
{
    act(channel, pointer,
        action == PCAS_DECREMENT ? ACTION_DECREMENT : action == PCAS_SCHEDULE ? ACTION_SCHEDULE : ACTION_ARM,
        gpu_time());
    if (!fake_config()->kernel_ns)
        scheduler_run(channel);
}
