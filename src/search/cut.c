#include "search/cut.h"

#include <stdlib.h>

typedef struct {
    int64_t distance;
    int64_t step;
} ranked_step;

static bool validate(const gs_steps *steps, gradsan_error *error) {
    int64_t previous = 0;
    for (int64_t i = 0; i < steps->read_count; i++) {
        gs_read read = steps->reads[i];
        if (read.source < 0 || read.source >= read.reader || read.reader >= steps->count ||
            read.reader < previous) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                           "read %lld, of step %lld by step %lld, is out of order or of range",
                           (long long)i, (long long)read.source, (long long)read.reader);
        }
        previous = read.reader;
    }
    return true;
}

static bool approach(ranked_step *step, const ranked_step *neighbour) {
    bool is_nearer = neighbour->distance + 1 < step->distance;
    if (is_nearer) {
        step->distance = neighbour->distance + 1;
    }
    return is_nearer;
}

/* One sweep each way carries distances along whole chains, so only a turn costs another round. */
static bool spread(const gs_steps *steps, ranked_step *ranks) {
    bool changed = false;
    for (int64_t i = 0; i < steps->read_count; i++) {
        changed |= approach(&ranks[steps->reads[i].reader], &ranks[steps->reads[i].source]);
    }
    for (int64_t i = steps->read_count - 1; i >= 0; i--) {
        changed |= approach(&ranks[steps->reads[i].source], &ranks[steps->reads[i].reader]);
    }
    return changed;
}

static int nearest_first(const void *left, const void *right) {
    const ranked_step *a = left;
    const ranked_step *b = right;
    if (a->distance != b->distance) {
        return a->distance < b->distance ? -1 : 1;
    }
    return (a->step < b->step) - (a->step > b->step);
}

bool gs_cut_order(const gs_steps *steps, const bool *suspect, int64_t *order,
                  gradsan_error *error) {
    if (!validate(steps, error)) {
        return false;
    }
    ranked_step *ranks = calloc((size_t)steps->count + 1, sizeof *ranks);
    if (!ranks) {
        return gs_no_memory(error);
    }
    for (int64_t step = 0; step < steps->count; step++) {
        ranks[step] = (ranked_step){suspect[step] ? 0 : steps->count, step};
    }
    while (spread(steps, ranks)) {
    }
    qsort(ranks, (size_t)steps->count, sizeof *ranks, nearest_first);
    for (int64_t i = 0; i < steps->count; i++) {
        order[i] = ranks[i].step;
    }
    free(ranks);
    return true;
}

bool gs_cut(const gs_steps *steps, const bool *wanted, uint8_t *roles, gradsan_error *error) {
    if (!validate(steps, error)) {
        return false;
    }
    for (int64_t step = 0; step < steps->count; step++) {
        gs_cut_role kept = steps->recorded[step] ? GS_CUT_OUTPUT : GS_CUT_INNER;
        roles[step] = (uint8_t)(wanted[step] ? kept : GS_CUT_DROPPED);
    }
    /* Backwards, so that whether a step is kept is settled before its own reads are seen. */
    for (int64_t i = steps->read_count - 1; i >= 0; i--) {
        gs_read read = steps->reads[i];
        if (roles[read.reader] >= GS_CUT_INNER) {
            bool is_kept = wanted[read.source] || !steps->recorded[read.source];
            roles[read.source] = (uint8_t)(is_kept ? GS_CUT_INNER : GS_CUT_INPUT);
        }
    }
    return true;
}
