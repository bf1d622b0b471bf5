#include "hw/qmd.h"

/* The names that one field has had in different versions. */
typedef enum qmd_key aliases[3];

#define NUMBER(qmd, ...) number_of(qmd, (aliases){__VA_ARGS__})
#define VALUE(qmd, ...) value_of(qmd, (aliases){__VA_ARGS__})

static const struct field *first_field(const struct qmd *qmd, const aliases keys)
{
    for (size_t i = 0; i < sizeof(aliases) / sizeof *keys && keys[i]; i++)
        if (qmd->layout->field_by_key[keys[i]])
            return qmd_field(qmd->layout, keys[i]);
    return NULL;
}

uint32_t qmd_field_number(const struct qmd *qmd, const struct field *field)
{
    return field_number(field, load_word(qmd->data + field->low / 32 * WORD));
}

/* 0 if this version has no such field. */
static uint64_t number_of(const struct qmd *qmd, const aliases keys)
{
    const struct field *field = first_field(qmd, keys);
    return field ? qmd_field_number(qmd, field) : 0;
}

static enum name value_of(const struct qmd *qmd, const aliases keys)
{
    const struct field *field = first_field(qmd, keys);
    return field ? value_name(field, qmd_field_number(qmd, field)) : NO_NAME;
}

enum qmd_action qmd_action_named(enum name name)
{
    switch (name) {
    case NAME_NOP:
    case NAME_INVALIDATE:
    case NAME_PREFETCH:
    case NAME_INCREMENT_CWD_REF_COUNTER:
        return ACTION_NOTHING;
    case NAME_INVALIDATE_PREFETCH_COPY_SCHEDULE:
    case NAME_INVALIDATE_COPY_SCHEDULE:
    case NAME_QMD_INVALIDATE_COPY_SCHEDULE:
        return ACTION_ARM;
    case NAME_INVALIDATE_PREFETCH_COPY_FORCE_REQUIRE_SCHEDULING:
        return ACTION_ARM_ONLY;
    case NAME_SCHEDULE:
    case NAME_PREFETCH_SCHEDULE:
    case NAME_QMD_SCHEDULE:
        return ACTION_SCHEDULE;
    case NAME_DECREMENT_DEPENDENCE:
    case NAME_QMD_DECREMENT_DEPENDENCE:
        return ACTION_DECREMENT;
    case NAME_INCREMENT_DEPENDENCE:
        return ACTION_INCREMENT;
    case NAME_INCREMENT_PUT:
    case NAME_QMD_INCREMENT_PUT:
        return ACTION_INCREMENT_PUT;
    default:
        return ACTION_UNKNOWN;
    }
}

/* The QMD itself counts clusters, and a cooperative launch is one group that holds them all. */
static void read_sizes(struct qmd *qmd)
{
#define AXIS(name, i)                                                              \
    {{QMD_GRID_##name, QMD_CTA_RASTER_##name, QMD_SUB_TASK_GRID_##name##_0},       \
     {QMD_CTA_THREAD_DIMENSION##i, QMD_SUB_TASK_CTA_THREAD_DIMENSION##i##_0},      \
     QMD_GPC_CGA_##name, QMD_GPU_CGA_##name}
    static const struct {
        aliases grid, block;
        enum qmd_key cluster, group;
    } axes[] = {AXIS(WIDTH, 0), AXIS(HEIGHT, 1), AXIS(DEPTH, 2)};
    /* Versions before V04 have only a flag for a queue. */
    enum name type = qmd_field(qmd->layout, QMD_QMD_TYPE) ? VALUE(qmd, QMD_QMD_TYPE)
                     : NUMBER(qmd, QMD_IS_QUEUE)          ? NAME_QUEUE
                                                          : NAME_GRID_CTA;
    bool has_clusters = type == NAME_GRID_GPC_CGA || type == NAME_GRID_GPU_GPC_CGA;
    bool has_group = type == NAME_GRID_GPU_CGA || type == NAME_GRID_GPU_GPC_CGA;
    qmd->is_queue = type == NAME_QUEUE;
    qmd->runs_kernel = type == NAME_GRID_CTA || has_clusters || has_group;
    for (size_t i = 0; i < COUNT(axes); i++) {
        uint64_t cluster = has_clusters ? NUMBER(qmd, axes[i].cluster) : 1;
        uint64_t group = has_group ? NUMBER(qmd, axes[i].group) : 1;
        qmd->cluster[i] = (int64_t)cluster;
        qmd->grid[i] = (int64_t)product(number_of(qmd, axes[i].grid), product(group, cluster));
        qmd->block[i] = (int64_t)number_of(qmd, axes[i].block);
        qmd->runs_kernel &= qmd->grid[i] != 0;
    }
}

/* Of a V05_01 QMD, the first sub-task's. */
static void read_kernel(struct qmd *qmd)
{
    if (qmd_field(qmd->layout, QMD_PROGRAM_ADDRESS_LOWER))
        qmd->program = NUMBER(qmd, QMD_PROGRAM_ADDRESS_UPPER) << 32 | NUMBER(qmd, QMD_PROGRAM_ADDRESS_LOWER);
    else
        qmd->program =
            (NUMBER(qmd, QMD_PROGRAM_ADDRESS_UPPER_SHIFTED4, QMD_SUB_TASK_PROGRAM_ADDRESS_UPPER_SHIFTED4_0) << 32 |
             NUMBER(qmd, QMD_PROGRAM_ADDRESS_LOWER_SHIFTED4, QMD_SUB_TASK_PROGRAM_ADDRESS_LOWER_SHIFTED4_0))
            << 4;
    qmd->has_more_sub_tasks = NUMBER(qmd, QMD_SUB_TASK_PROGRAM_ADDRESS_LOWER_SHIFTED4_1) ||
                              NUMBER(qmd, QMD_SUB_TASK_PROGRAM_ADDRESS_UPPER_SHIFTED4_1);
    qmd->registers = (uint32_t)NUMBER(qmd, QMD_REGISTER_COUNT_V, QMD_REGISTER_COUNT, QMD_SUB_TASK_REGISTER_COUNT_0);
    qmd->shared_bytes = (uint32_t)NUMBER(qmd, QMD_SHARED_MEMORY_SIZE);
    if (!qmd->shared_bytes)
        qmd->shared_bytes =
            (uint32_t)NUMBER(qmd, QMD_SHARED_MEMORY_SIZE_SHIFTED7, QMD_SUB_TASK_SHARED_MEMORY_SIZE_SHIFTED7_0) << 7;
}

static void read_bank(struct qmd *qmd)
{
    qmd->has_bank = NUMBER(qmd, QMD_CONSTANT_BUFFER_VALID_0, QMD_SUB_TASK_CONSTANT_BANK0_VALID_0);
    qmd->bank_size =
        (uint32_t)NUMBER(qmd, QMD_CONSTANT_BUFFER_SIZE_SHIFTED4_0, QMD_SUB_TASK_CONSTANT_BANK0_SIZE_SHIFTED4_0) << 4;
    if (qmd_field(qmd->layout, QMD_CONSTANT_BUFFER_ADDR_LOWER_0))
        qmd->bank = NUMBER(qmd, QMD_CONSTANT_BUFFER_ADDR_UPPER_0) << 32 | NUMBER(qmd, QMD_CONSTANT_BUFFER_ADDR_LOWER_0);
    else
        qmd->bank =
            (NUMBER(qmd, QMD_CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6_0, QMD_SUB_TASK_CONSTANT_BANK0_ADDR_UPPER_SHIFTED6_0)
                 << 32 |
             NUMBER(qmd, QMD_CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6_0, QMD_SUB_TASK_CONSTANT_BANK0_ADDR_LOWER_SHIFTED6_0))
            << 6;
}

static void add_dependent(struct qmd *qmd, enum qmd_key pointer, enum qmd_action action)
{
    if (qmd_field(qmd->layout, pointer))
        qmd->dependents[qmd->dependent_count++] = (struct qmd_dependent){NUMBER(qmd, pointer) * QMD_ALIGNMENT, action};
    else
        qmd->has_unnamed_dependent = true;
}

static void read_dependents(struct qmd *qmd)
{
    qmd->counter = (uint32_t)NUMBER(qmd, QMD_DEPENDENCE_COUNTER);
    qmd->needs_scheduling = NUMBER(qmd, QMD_REQUIRE_SCHEDULING_PCAS);
    qmd->rearms = NUMBER(qmd, QMD_SELF_COPY_ON_COMPLETION);
    qmd->dependent_count = 0;
    qmd->has_unnamed_dependent = false;
    if (NUMBER(qmd, QMD_DEPENDENT_QMD0_ENABLE, QMD_DEPENDENT_QMD_ENABLE_0))
        add_dependent(qmd, QMD_DEPENDENT_QMD0_POINTER,
                      qmd_action_named(VALUE(qmd, QMD_DEPENDENT_QMD0_ACTION, QMD_DEPENDENT_QMD_ACTION_0)));
    if (NUMBER(qmd, QMD_DEPENDENT_QMD1_ENABLE, QMD_DEPENDENT_QMD_ENABLE_1))
        add_dependent(qmd, QMD_DEPENDENT_QMD1_POINTER,
                      qmd_action_named(VALUE(qmd, QMD_DEPENDENT_QMD1_ACTION, QMD_DEPENDENT_QMD_ACTION_1)));
    if (NUMBER(qmd, QMD_DEPENDENT_QMD_SCHEDULE_ENABLE))
        add_dependent(qmd, QMD_DEPENDENT_QMD_POINTER,
                      VALUE(qmd, QMD_DEPENDENT_QMD_TYPE) == NAME_GRID ? ACTION_SCHEDULE : ACTION_INCREMENT_PUT);
}

static void read_releases(struct qmd *qmd)
{
#define SETTING(name, i) {QMD_RELEASE_##name##_##i, QMD_RELEASE##i##_##name}
#define SLOT(i, old_enable, old_value)                                                       \
    {{QMD_RELEASE_ENABLE_##i, QMD_RELEASE##i##_ENABLE, old_enable},                          \
     {QMD_RELEASE_SEMAPHORE##i##_ADDR_UPPER, QMD_RELEASE##i##_ADDRESS_UPPER},                \
     {QMD_RELEASE_SEMAPHORE##i##_ADDR_LOWER, QMD_RELEASE##i##_ADDRESS_LOWER},                \
     {QMD_RELEASE_SEMAPHORE##i##_PAYLOAD_UPPER, QMD_RELEASE##i##_PAYLOAD_UPPER},             \
     {QMD_RELEASE_SEMAPHORE##i##_PAYLOAD_LOWER, QMD_RELEASE##i##_PAYLOAD_LOWER, old_value},  \
     SETTING(PAYLOAD64B, i), SETTING(STRUCTURE_SIZE, i), SETTING(REDUCTION_ENABLE, i),       \
     SETTING(REDUCTION_OP, i), SETTING(REDUCTION_FORMAT, i)}
    static const struct release_keys {
        aliases enable, upper, lower, value_upper, value, is_wide, structure, reduces, operation, sign;
    } slots[QMD_RELEASES] = {SLOT(0, QMD_SEMAPHORE_RELEASE_ENABLE0, QMD_RELEASE0_PAYLOAD),
                             SLOT(1, QMD_SEMAPHORE_RELEASE_ENABLE1, QMD_RELEASE1_PAYLOAD),
                             SLOT(2, NO_QMD_KEY, NO_QMD_KEY)};
    qmd->release_count = 0;
    for (const struct release_keys *keys = slots; keys < slots + QMD_RELEASES; keys++) {
        if (!number_of(qmd, keys->enable))
            continue;
        enum name structure = value_of(qmd, keys->structure);
        bool is_wide = number_of(qmd, keys->is_wide);
        struct qmd_release *release = &qmd->releases[qmd->release_count++];
        *release = (struct qmd_release){
            .address = number_of(qmd, keys->upper) << 32 | number_of(qmd, keys->lower),
            .value = (is_wide ? number_of(qmd, keys->value_upper) << 32 : 0) | number_of(qmd, keys->value),
            .size = is_wide ? 8 : 4,
            .has_timestamp = structure == NAME_FOUR_WORDS || structure == NAME_SEMAPHORE_FOUR_WORDS,
        };
        if (number_of(qmd, keys->reduces))
            release->reduction =
                (struct reduction){first_field(qmd, keys->operation), (uint32_t)number_of(qmd, keys->operation),
                                   value_of(qmd, keys->sign)};
    }
}

static size_t count_unknown_bits(const struct qmd_layout *layout, const uint8_t *data)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->size / WORD; i++)
        for (uint32_t unknown = load_word(data + i * WORD) & ~layout->covered[i]; unknown; unknown &= unknown - 1)
            count++;
    return count;
}

int qmd_first_unknown_bit(const struct qmd *qmd)
{
    /* There is mostly none, and the compiler makes vector code of this loop. */
    uint32_t any = 0;
    for (size_t i = 0; i < qmd->layout->size / WORD; i++)
        any |= load_word(qmd->data + i * WORD) & ~qmd->layout->covered[i];
    for (int i = 0; any && i < qmd->layout->size / WORD; i++) {
        uint32_t unknown = load_word(qmd->data + i * WORD) & ~qmd->layout->covered[i];
        for (int bit = 0; unknown; bit++)
            if (unknown >> bit & 1)
                return 32 * i + bit;
    }
    return NONE;
}

static void read_as(struct qmd *qmd, const uint8_t *data, const struct qmd_layout *layout)
{
    qmd->layout = layout;
    memcpy(qmd->data, data, layout->size);
    read_sizes(qmd);
    read_kernel(qmd);
    read_bank(qmd);
    read_dependents(qmd);
    read_releases(qmd);
}

static const struct qmd_layout *layout_of(const uint8_t *data, size_t size, int32_t compute_class)
{
    const struct qmd_layout *best = NULL;
    for (const struct qmd_layout *layout = qmd_layouts; layout < qmd_layouts + qmd_layouts_count; layout++)
        if (size >= layout->size && data[layout->stamp_offset] == layout->stamp &&
            (compute_class <= 0 || (uint32_t)compute_class >= layout->first_class) &&
            (!best || count_unknown_bits(layout, data) < count_unknown_bits(best, data)))
            best = layout;
    return best;
}

bool qmd_read(struct qmd *qmd, const uint8_t *data, size_t size, int32_t compute_class)
{
    const struct qmd_layout *layout = layout_of(data, size, compute_class);
    if (layout)
        read_as(qmd, data, layout);
    return layout != NULL;
}

bool qmd_read_sizes(struct qmd *qmd, size_t size, int32_t compute_class)
{
    if ((qmd->layout = layout_of(qmd->data, size, compute_class)))
        read_sizes(qmd);
    return qmd->layout != NULL;
}

bool qmd_read_without_version(struct qmd *qmd, const uint8_t *data, size_t size, const struct qmd_layout *layout)
{
    if (size < layout->size || data[layout->stamp_offset] || count_unknown_bits(layout, data))
        return false;
    read_as(qmd, data, layout);
    return qmd->runs_kernel;
}
