#include "experiment/sides/ties.h"

#define FAR_OFF 0.25
#define SUMS_AGREE 1e-11

bool gs_is_sporadic(const gs_judged_sides *self) {
    bool is_sporadic = gs_first_wrong_step(self, GS_GRADIENT) >= 0;
    for (size_t i = 0; is_sporadic && i < self->matching.count; i++) {
        int64_t steps = 0, measured = 0;
        for (int64_t step = 0; step < self->steps; step++) {
            const gs_judged *cell = gs_judged_at(self, GS_GRADIENT, step, i);
            steps += gs_is_wrong(cell);
            measured += cell->measured.is_measured;
            is_sporadic &= !cell->measured.stats.nonfinite_mismatches;
        }
        is_sporadic &= 2 * steps <= measured;
    }
    for (int64_t step = 0; is_sporadic && step < self->steps; step++) {
        size_t far_off = 0, measured = 0;
        for (size_t i = 0; i < self->matching.count; i++) {
            const gs_judged *cell = gs_judged_at(self, GS_GRADIENT, step, i);
            measured += cell->measured.is_measured;
            far_off += gs_is_wrong(cell) && cell->error > FAR_OFF;
        }
        is_sporadic = 2 * far_off <= measured;
    }
    return is_sporadic;
}

bool gs_keep_what_recurs(gs_judged_sides *self, const gs_judged_sides *again) {
    bool is_alike = again->cells[GS_GRADIENT] && again->steps == self->steps &&
                    again->precisions[GS_GRADIENT] == self->precisions[GS_GRADIENT] &&
                    again->matching.count == self->matching.count;
    bool is_nudged = false;
    for (size_t i = 0; is_alike && i < self->matching.count; i++) {
        const gs_model_parameter *ours = self->matching.matches[i]->sides[0].at[0];
        const gs_model_parameter *theirs = again->matching.matches[i]->sides[0].at[0];
        is_alike = strcmp(ours->name, theirs->name) == 0;
        is_nudged |= fabs(theirs->weights.squares / ours->weights.squares - 1) > SUMS_AGREE;
    }
    is_alike &= is_nudged;
    for (size_t i = 0; is_alike && i < (size_t)self->steps * self->matching.count; i++) {
        const gs_judged *other = &again->cells[GS_GRADIENT][i];
        if (gs_is_wrong(&self->cells[GS_GRADIENT][i]) && other->verdict == GRADSAN_PASS &&
            other->error < self->cells[GS_GRADIENT][i].error / 2) {
            self->cells[GS_GRADIENT][i] = *other;
        }
    }
    return is_alike;
}

void gs_doubt_gradients(gs_judged_sides *self) {
    self->unclear_error = 0;
    for (size_t i = 0; i < (size_t)self->steps * self->matching.count; i++) {
        gs_judged *cell = &self->cells[GS_GRADIENT][i];
        if (gs_is_wrong(cell) && cell->error > self->unclear_error) {
            self->unclear = self->matching.matches[i % self->matching.count];
            self->unclear_kind = GS_GRADIENT;
            self->unclear_error = cell->error;
            self->may_be_tie = true;
        }
        cell->verdict = gs_is_wrong(cell) ? GRADSAN_INCONCLUSIVE : cell->verdict;
    }
}
