/* What the commands do: semaphores, inline and engine copies, and fills. */
#include <emmintrin.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "module.h"

static uint32_t value_of(const struct channel *channel, enum engine engine, unsigned method)
{
    return channel->decoder.registers[engine][method / sizeof(uint32_t)];
}

/* Engines take an address as two methods, the upper half first. */
static uint64_t address_of(const struct channel *channel, enum engine engine, unsigned upper)
{
    return (uint64_t)value_of(channel, engine, upper) << 32 | value_of(channel, engine, upper + 4);
}

void engines_release(const struct channel *channel, uint64_t address, uint32_t payload, uint64_t time)
{
    struct report *report = uvm_translate(channel->gpu, address, time ? sizeof *report : sizeof payload);

    if (report && time)
        _mm_storeu_si128((__m128i *)report, _mm_set_epi64x((long long)time, payload));
    else if (report)
        *(_Atomic uint32_t *)(void *)report = payload;
}

static void release(const struct channel *channel, uint64_t address, uint32_t payload, bool timestamp)
{
    engines_release(channel, address, payload, timestamp ? gpu_time() : 0);
}

static bool execute_semaphore(const struct channel *channel, uint32_t flags)
{
    uint64_t address = (uint64_t)value_of(channel, ENGINE_NONE, SEM_ADDR_HI) << 32 |
                       value_of(channel, ENGINE_NONE, SEM_ADDR_LO);
    uint32_t payload = value_of(channel, ENGINE_NONE, SEM_PAYLOAD_LO);

    if ((flags & SEM_OPERATION_MASK) == SEM_RELEASE) {
        release(channel, address, payload, flags & SEM_TIMESTAMP);
        return true;
    }

    _Atomic uint32_t *word = uvm_translate(channel->gpu, address, sizeof *word);
    if (!word)
        return true;
    return (flags & SEM_OPERATION_MASK) == SEM_ACQUIRE ? *word == payload : (int32_t)(*word - payload) >= 0;
}

static void bind(struct channel *channel, uint32_t class)
{
    const struct generation *generation = fake_config()->generation;

    if (class != generation->compute_class && class != generation->copy_class)
        violation("channel %#x bound the unknown class %#x", channel->token, class);
    channel->decoder.bound[channel->decoder.subchannel] =
        class == generation->copy_class ? ENGINE_COPY : ENGINE_COMPUTE;
}

static void load_inline(struct channel *channel, uint32_t word)
{
    struct decoder *decoder = &channel->decoder;
    size_t size = decoder->inline_remaining < sizeof word ? decoder->inline_remaining : sizeof word;
    void *target = uvm_translate(channel->gpu, decoder->inline_address, size);

    if (target)
        memcpy(target, &word, size);
    decoder->inline_address += size;
    decoder->inline_remaining -= size;
}

/* With a flush it is written once the channel's kernels have ended. Either way the channel goes on at once. */
static void report(struct channel *channel, uint32_t flags)
{
    uint64_t address = address_of(channel, ENGINE_COMPUTE, REPORT_SEMAPHORE_A);
    uint32_t payload = value_of(channel, ENGINE_COMPUTE, REPORT_SEMAPHORE_C);

    if (!channel->grid_count || flags & REPORT_WITHOUT_FLUSH) {
        release(channel, address, payload, !(flags & REPORT_ONE_WORD));
        return;
    }
    channel->late_report.address = address;
    channel->late_report.payload = payload;
    channel->late_report.has_time = !(flags & REPORT_ONE_WORD);
}

static void execute_compute(struct channel *channel, unsigned method, uint32_t value)
{
    switch (method) {
    case INLINE_LAUNCH_DMA:
        channel->decoder.inline_address = address_of(channel, ENGINE_COMPUTE, INLINE_OFFSET_OUT_UPPER);
        channel->decoder.inline_remaining = value_of(channel, ENGINE_COMPUTE, INLINE_LINE_LENGTH_IN);
        break;
    case INLINE_LOAD_DATA:
        load_inline(channel, value);
        break;
    case SEND_SIGNALING_PCAS2_B:
        scheduler_signal(channel, value_of(channel, ENGINE_COMPUTE, SEND_PCAS_A), value & PCAS_ACTION_MASK);
        break;
    case REPORT_SEMAPHORE_D:
        report(channel, value);
        break;
    }
}

/* Large fills with zeros take no memory and no time this way. */
static bool drop_pages(uint8_t *start, size_t size)
{
    return (uintptr_t)start % PAGE == 0 && size % PAGE == 0 && syscall(SYS_madvise, start, size, MADV_REMOVE) == 0;
}

/* A line may go on from one mapping into the next. */
static void fill(const struct channel *channel, uint64_t to, size_t count)
{
    uint32_t pattern = value_of(channel, ENGINE_COPY, COPY_REMAP_CONST_A);
    size_t size =
        1 + (value_of(channel, ENGINE_COPY, COPY_REMAP_COMPONENTS) >> REMAP_SIZE_SHIFT & REMAP_SIZE_MASK);

    for (size_t done = 0, part; done < count * size; done += part) {
        part = uvm_contiguous(channel->gpu, to + done, count * size - done);
        uint8_t *target = uvm_translate(channel->gpu, to + done, part);

        if (target && !pattern && drop_pages(target, part))
            continue;
        if (target && size == 1)
            memset(target, (uint8_t)pattern, part);
        for (size_t i = 0; target && size > 1 && i + size <= part; i += size)
            memcpy(target + i, &pattern, size);
    }
}

static void copy(const struct channel *channel, uint64_t to, uint64_t from, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = uvm_contiguous(channel->gpu, to + done, uvm_contiguous(channel->gpu, from + done, size - done));
        void *source = uvm_translate(channel->gpu, from + done, part);
        void *target = uvm_translate(channel->gpu, to + done, part);

        if (source && target)
            memmove(target, source, part);
    }
}

static void launch_dma(const struct channel *channel, uint32_t flags)
{
    uint64_t to = address_of(channel, ENGINE_COPY, COPY_OFFSET_OUT_UPPER), begin_ns = gpu_time();
    uint64_t from = address_of(channel, ENGINE_COPY, COPY_OFFSET_IN_UPPER);
    size_t length = value_of(channel, ENGINE_COPY, COPY_LINE_LENGTH_IN);
    uint32_t lines = flags & DMA_MULTI_LINE ? value_of(channel, ENGINE_COPY, COPY_LINE_COUNT) : 1;

    for (uint32_t line = 0; flags & DMA_TRANSFER_MASK && line < lines; line++) {
        if (flags & DMA_REMAP)
            fill(channel, to, length);
        else
            copy(channel, to, from, length);
        to += value_of(channel, ENGINE_COPY, COPY_PITCH_OUT);
        from += value_of(channel, ENGINE_COPY, COPY_PITCH_IN);
    }
    if (flags & DMA_TRANSFER_MASK)
        log_work(channel, 0, begin_ns, gpu_time());
    if (flags & (DMA_RELEASE | DMA_RELEASE_TIMESTAMP))
        release(channel, address_of(channel, ENGINE_COPY, COPY_SEMAPHORE_A),
                value_of(channel, ENGINE_COPY, COPY_SEMAPHORE_PAYLOAD), flags & DMA_RELEASE_TIMESTAMP);
}

static bool execute(struct channel *channel, uint32_t value)
{
    struct decoder *decoder = &channel->decoder;
    unsigned method = decoder->method * sizeof(uint32_t);
    enum engine engine = method < HOST_METHODS_END ? ENGINE_NONE : decoder->bound[decoder->subchannel];

    decoder->registers[engine][decoder->method] = value;
    if (method == SEM_EXECUTE)
        return execute_semaphore(channel, value);
    if (method == HOST_WFI || (engine == ENGINE_COMPUTE && method == WAIT_FOR_IDLE))
        return !channel->grid_count;
    if (method == SET_OBJECT)
        bind(channel, value);
    else if (engine == ENGINE_COMPUTE)
        execute_compute(channel, method, value);
    else if (engine == ENGINE_COPY && method == COPY_LAUNCH_DMA)
        launch_dma(channel, value);
    else if (engine == ENGINE_NONE && method >= HOST_METHODS_END)
        violation("channel %#x sent %#x to the unbound subchannel %u", channel->token, method,
                  decoder->subchannel);
    return true;
}

static bool consume_header(struct channel *channel, uint32_t header)
{
    struct decoder *decoder = &channel->decoder;
    unsigned count = header >> PACKET_COUNT_SHIFT & PACKET_COUNT_MASK;

    decoder->form = header >> PACKET_FORM_SHIFT;
    decoder->subchannel = header >> PACKET_SUBCHANNEL_SHIFT & PACKET_SUBCHANNEL_MASK;
    decoder->method = header & PACKET_METHOD_MASK;
    if (decoder->form == IMMEDIATE)
        return execute(channel, count);
    if (decoder->form == INCREASING || decoder->form == NON_INCREASING || decoder->form == INCREASE_ONCE) {
        decoder->remaining = count;
    } else if (header) {
        violation("channel %#x has the bad packet header %#x", channel->token, header);
        channel->segment_words = 0;
    }
    return true;
}

bool engines_consume(struct channel *channel, uint32_t word)
{
    struct decoder *decoder = &channel->decoder;

    if (!decoder->remaining)
        return consume_header(channel, word);
    if (!execute(channel, word))
        return false;
    decoder->remaining--;
    if (decoder->form != NON_INCREASING)
        decoder->method = (decoder->method + 1) & PACKET_METHOD_MASK;
    if (decoder->form == INCREASE_ONCE)
        decoder->form = NON_INCREASING;
    return true;
}
