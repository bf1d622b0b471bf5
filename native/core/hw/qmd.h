/* Launch descriptors (QMDs), read into one form for every version. */
#pragma once

#include "hw/classes.h"

enum { QMD_DEPENDENTS = 3, QMD_RELEASES = 3 };

/* What a method or a completed QMD does to a QMD. */
enum qmd_action {
    ACTION_NOTHING,
    ACTION_UNKNOWN,
    ACTION_ARM,      /* copies it, with its dependence counter, and runs it if nothing holds it back */
    ACTION_ARM_ONLY, /* the same, but it never runs at once */
    ACTION_SCHEDULE,
    ACTION_DECREMENT,
    ACTION_INCREMENT,
    ACTION_INCREMENT_PUT,
};

enum qmd_action qmd_action_named(enum name name);

/* A reduction's operation and signedness, as one engine's fields name them. */
struct reduction {
    const struct field *field; /* NULL for a plain release */
    uint32_t number;
    enum name sign;
};

struct qmd_release {
    uint64_t address, value;
    uint8_t size;
    bool has_timestamp;
    struct reduction reduction;
};

struct qmd_dependent {
    uint64_t address;
    enum qmd_action action;
};

struct qmd {
    const struct qmd_layout *layout;
    bool runs_kernel; /* false for GRID_NULL and for an empty grid, which only order other work */
    bool is_queue;
    bool has_unnamed_dependent; /* it enables one whose pointer no field of its version holds */
    bool has_more_sub_tasks;    /* only the first is read */
    int64_t grid[3], block[3], cluster[3]; /* the grid is in blocks, as CUDA counts it */
    uint32_t shared_bytes, registers;
    uint64_t program;
    uint32_t counter;
    bool needs_scheduling, rearms;
    bool has_bank;
    uint64_t bank; /* the address of constant bank 0 */
    uint32_t bank_size;
    size_t dependent_count, release_count;
    struct qmd_dependent dependents[QMD_DEPENDENTS];
    struct qmd_release releases[QMD_RELEASES];
    uint8_t data[LARGE_QMD_BYTES];
};

/*
 * Reads the QMD that `data` starts with. False if it is too short, or has no version that the class takes.
 * V05 moved the version field, so other fields can imitate either one. Of two versions that the class
 * leaves possible, the one that explains more bits wins.
 */
bool qmd_read(struct qmd *qmd, const uint8_t *data, size_t size, int32_t compute_class);

/* The same for the `size` bytes that are in `qmd->data`, but it reads only the sizes and `runs_kernel`. */
bool qmd_read_sizes(struct qmd *qmd, size_t size, int32_t compute_class);

/* Reads a QMD whose version field is 0 with this layout. False unless it then is a kernel's, with no unknown bit. */
bool qmd_read_without_version(struct qmd *qmd, const uint8_t *data, size_t size, const struct qmd_layout *layout);

/* The index of the first set bit that no field covers, or NONE. */
int qmd_first_unknown_bit(const struct qmd *qmd);
uint32_t qmd_field_number(const struct qmd *qmd, const struct field *field);

static inline const struct field *qmd_field(const struct qmd_layout *layout, enum qmd_key key)
{
    return layout->field_by_key[key] ? &layout->fields[layout->field_by_key[key] - 1] : NULL;
}

static inline uint8_t qmd_version(const struct qmd *qmd)
{
    return (uint8_t)(qmd->layout - qmd_layouts);
}
