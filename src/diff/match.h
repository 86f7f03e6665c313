/* A tensor's counterparts in the things that are compared, and the steps from finding them to
 * judging them. */
#ifndef GS_DIFF_MATCH_H
#define GS_DIFF_MATCH_H

#include "io/tensor_set.h"

enum { GS_A, GS_B, GS_REFERENCE, GS_SIDES };

typedef struct gs_match {
    const char *name;
    const gs_stored_tensor *sides[GS_SIDES]; /* NULL where a side lacks it */
    bool is_spare; /* one side lacks it, and on the other it is tied to one that both have */
    /* The results. Those against the reference are filled in only if gs_uses_reference. */
    gradsan_stats b_to_a, b_to_reference, a_to_reference;
} gs_match;

/* One match for each tensor of A or B, in an array that the caller frees. */
gs_match *gs_match_names(gs_json_doc *arena, const gs_tensor_set sets[GS_SIDES], size_t *count,
                         gradsan_error *error);

/* Whether the values of A and B can be compared, and those of the reference with them. */
bool gs_is_comparable(const gs_match *match);
bool gs_uses_reference(const gs_match *match);

/* Reads the comparable matches and fills in their results, which no thread count changes. */
bool gs_measure_matches(gs_match *matches, size_t count, gradsan_error *error);

/* The match's entry for a report's `tensors`. */
gs_json *gs_judge_match(gs_json_doc *doc, const gs_match *match, bool has_reference);

#endif
