#include "base/error.h"
#include "stats/plan.h"

bool gs_compare_list(gs_comparison *list, size_t count, gradsan_error *error) {
    for (size_t item = 0; item < count; item++) {
        gs_job job;
        if (!gs_plan(&list[item], &job, error)) {
            return false;
        }
        for (int side = 0; side < job.side_count; side++) {
            gs_sums sums = {0};
            for (int64_t index = 0; index < job.count; index++) {
                double gap =
                    gs_sums_add(&sums, gs_operand_at(&job.sides[side], index),
                                gs_operand_at(&job.reference, index), job.arithmetic[side]);
                if (gap >= sums.largest) {
                    gs_note_gap(&sums, gap, gs_walk_offset(&job.positions, index));
                }
            }
            gs_finish(&list[item], side, &sums, job.count);
        }
    }
    return true;
}

bool gradsan_compare(const gradsan_view *value, const gradsan_view *reference, gradsan_stats *stats,
                     gradsan_error *error) {
    if (!value || !reference || !stats) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "value, reference and stats must not be NULL");
    }
    gs_comparison comparison = {.value = *value, .reference = *reference};
    if (!gs_compare_list(&comparison, 1, error)) {
        return false;
    }
    *stats = comparison.stats;
    return true;
}
