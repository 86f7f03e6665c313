/* Cuts a part out of a straight-line program, whose steps each make one value. */
#ifndef GS_SEARCH_CUT_H
#define GS_SEARCH_CUT_H

#include "base/error.h"

/* Step `reader` reads the value of the earlier step `source`. */
typedef struct {
    int64_t reader;
    int64_t source;
} gs_read;

typedef struct {
    int64_t count;
    const bool *recorded; /* by step: whether a recorded tensor can stand for its value */
    int64_t read_count;
    const gs_read *reads; /* ascending by reader */
} gs_steps;

typedef enum {
    GS_CUT_DROPPED,
    GS_CUT_INPUT,  /* replaced by its recorded value */
    GS_CUT_INNER,  /* kept */
    GS_CUT_OUTPUT, /* kept, and returned since no kept step reads it */
} gs_cut_role;

/* Writes all steps to `order`: the suspects, then the others by their distance from one, with steps
 * that no path joins to a suspect last. Among equals, later steps come first. */
bool gs_cut_order(const gs_steps *steps, const bool *suspect, int64_t *order, gradsan_error *error);

/* Writes each step's gs_cut_role when the `wanted` ones are kept. A value that was not recorded,
 * such as a tuple or a size, is kept if a kept step reads it. */
bool gs_cut(const gs_steps *steps, const bool *wanted, uint8_t *roles, gradsan_error *error);

#endif
