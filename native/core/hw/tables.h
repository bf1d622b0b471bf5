/* NVIDIA's classes, methods, QMDs and ioctls. generate.py writes the data from src/pushtrace/hw. */
#pragma once

#include "base/base.h"
#include "hw_names.h"
#include "schema.h"

enum { QMD_ALIGNMENT = 256, SMALL_QMD_BYTES = 256, LARGE_QMD_BYTES = 384 };

/* By `enum name`, which has one member for each name of a method, a field or a value. */
extern const char *const name_texts[];

struct named_value {
    uint32_t number;
    enum name name;
};

struct field {
    const struct named_value *values;
    uint16_t value_count;
    enum name name;
    uint16_t low; /* no field crosses a word's end */
    uint32_t mask;
    bool is_closed; /* it takes only its named values */
};

struct method_spec {
    const struct field *fields;
    uint16_t field_count;
    enum name name;
    enum method_key key; /* the same in every class that has the method. The copy engine's have their own. */
    uint16_t offset;
    uint16_t stride; /* 0 unless it is an array */
    uint32_t unknown_bits; /* those that no field covers */
    enum category category;
    bool has_closed_field;
    bool is_volatile; /* its words differ between two runs of one program */
};

struct gpu_class {
    uint32_t number;
    const struct method_spec *methods;
    const uint16_t *method_by_word; /* from 1; 0 where there is none */
    uint16_t word_count;
    uint32_t most_shared_bytes; /* of a compute class's SM */
};

struct qmd_layout {
    const char *name;
    uint16_t size;
    uint8_t stamp_offset, stamp; /* the byte that holds the version, and its value */
    uint32_t first_class;        /* the oldest compute class that takes it */
    const struct field *fields;
    uint16_t field_count;
    uint32_t covered[LARGE_QMD_BYTES / WORD];
    uint32_t volatile_bits[LARGE_QMD_BYTES / WORD]; /* those that differ between two runs of one program */
    uint16_t field_by_key[QMD_KEYS]; /* from 1; 0 where there is none */
};

struct architecture {
    const char *name;
    uint32_t host, compute, copy; /* its newest classes */
    const uint32_t *introduced;
    size_t introduced_count;
    uint32_t arguments_offset;   /* in constant bank 0 */
    uint32_t own_address_offset; /* where libcuda puts the kernel's address there; 0 if that is not known */
    const uint32_t *classes;     /* those of a channel and its engines that some GPU of it has */
    size_t class_count;
    uint32_t most_shared_bytes; /* of any of its compute classes */
    const struct qmd_layout *usual_qmd;
};

struct member {
    const char *name;
    uint16_t offset, size;
};

/* The outer structure of an RM ioctl. Its size tells the layouts of different releases apart. */
struct escape_layout {
    const char *escape;
    uint32_t size;
    const struct member *members;
    size_t member_count;
};

struct numbered_name {
    uint32_t number;
    const char *name;
};

extern const struct gpu_class gpu_classes[];
extern const struct qmd_layout qmd_layouts[];
extern const struct architecture architectures[]; /* the oldest first */
extern const struct escape_layout escape_layouts[];
extern const struct numbered_name class_names[], rm_escapes[], uvm_commands[];
extern const size_t gpu_classes_count, qmd_layouts_count, architectures_count, escape_layouts_count;
extern const size_t class_names_count, rm_escapes_count, uvm_commands_count;
