/* What a client can ask about the GPUs. The masks and capabilities are those that an H100 gave. */
#include <string.h>
#include <x86intrin.h>

#include "module.h"

enum { FIRST_GPU_ID = 0x600, FIRST_BUS = 6 };

static const uint32_t tpc_masks[] = {0x17f, 0x1ff, 0x1fd, 0x1bf, 0x1ff, 0x1ff, 0x1ff, 0x3f};
static const uint16_t copy_caps[] = {0x3e3, 0x3e3, 0x3e2, 0x3e2, 0x3e0};

void query_cards(struct card cards[MAX_CARDS])
{
    memset(cards, 0, MAX_CARDS * sizeof *cards);
    for (uint32_t i = 0; i < fake_config()->gpus; i++)
        cards[i] = (struct card){.valid = 1, .bus = (uint8_t)(FIRST_BUS + i), .gpu_id = FIRST_GPU_ID + i, .minor = i};
}

static void list_classes(uint32_t *count_then_classes)
{
    const struct generation *generation = fake_config()->generation;
    const uint32_t classes[] = {CLASS_CHANNEL_GROUP,       generation->usermode_class, generation->channel_class,
                                generation->compute_class, generation->copy_class};

    count_then_classes[0] = COUNT(classes);
    memcpy(count_then_classes + 1, classes, sizeof classes);
}

/* A sample is taken again if the thread lost the CPU in the middle of it. */
static uint32_t correlate_clocks(struct correlation_params *params)
{
    enum { UNDISTURBED_TICKS = 20000 };

    if (params->cpu_clock != CPU_CLOCK_TSC || params->count > COUNT(params->samples))
        return NV_ERR_INVALID_ARGUMENT;
    for (size_t i = 0; i < params->count; i += __rdtsc() - params->samples[i].cpu < UNDISTURBED_TICKS) {
        params->samples[i].cpu = __rdtsc();
        params->samples[i].gpu = gpu_time();
    }
    return NV_OK;
}

static uint32_t describe_memory(struct memory_info_params *params, unsigned gpu)
{
    if (params->count != 1 || params->list[0].index != MEMORY_INFO_FREE_KIB)
        return NV_ERR_NOT_SUPPORTED;
    params->list[0].data = (uint32_t)(rm_free_video_memory(gpu) / KIB);
    return NV_OK;
}

static size_t size_for(uint32_t command)
{
    switch (command) {
    case CTRL_GPU_GET_ID_INFO_V2: return sizeof(struct id_params);
    case CTRL_GPU_GET_CLASSLIST_V2: return class_list_params_size(fake_config()->release);
    case CTRL_GR_GET_GPC_MASK: return sizeof(struct gpc_params);
    case CTRL_GR_GET_TPC_MASK: return sizeof(struct tpc_params);
    case CTRL_FB_GET_INFO_V2: return memory_info_params_size(fake_config()->release);
    case CTRL_CE_GET_ALL_CAPS: return sizeof(struct copy_caps_params);
    case CTRL_TIMER_GET_CORRELATION: return sizeof(struct correlation_params);
    default: return 0;
    }
}

uint32_t query_control(const struct rm_control *request, unsigned gpu)
{
    union {
        struct id_params id;
        struct gpc_params gpcs;
        struct tpc_params tpcs;
        struct copy_caps_params copy;
    } *params = request->params;

    if (!size_for(request->command))
        return NV_ERR_NOT_SUPPORTED;
    if (request->params_size != size_for(request->command))
        return NV_ERR_INVALID_ARGUMENT;
    switch (request->command) {
    case CTRL_TIMER_GET_CORRELATION:
        return correlate_clocks(request->params);
    case CTRL_FB_GET_INFO_V2:
        return describe_memory(request->params, gpu);
    case CTRL_GPU_GET_ID_INFO_V2:
        params->id.device_id = params->id.gpu_id - FIRST_GPU_ID;
        break;
    case CTRL_GPU_GET_CLASSLIST_V2:
        list_classes(request->params);
        break;
    case CTRL_GR_GET_GPC_MASK:
        params->gpcs.mask = (1u << COUNT(tpc_masks)) - 1;
        break;
    case CTRL_GR_GET_TPC_MASK:
        params->tpcs.mask = params->tpcs.gpc < COUNT(tpc_masks) ? tpc_masks[params->tpcs.gpc] : 0;
        break;
    case CTRL_CE_GET_ALL_CAPS:
        memcpy(params->copy.caps, copy_caps, sizeof copy_caps);
        params->copy.present = (1u << COUNT(copy_caps)) - 1;
        break;
    }
    return NV_OK;
}
