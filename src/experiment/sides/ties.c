#include "experiment/sides/ties.h"

#define FAR_OFF 0.25

bool gs_is_sporadic(const gs_judged_sides *self) {
    bool is_sporadic = gs_first_wrong_step(self, GS_GRADIENT) >= 0;
    for (size_t i = 0; is_sporadic && i < self->matching.count; i++) {
        int64_t steps = 0;
        for (int64_t step = 0; step < self->steps; step++) {
            const gs_judged *cell = gs_judged_at(self, GS_GRADIENT, step, i);
            steps += gs_is_wrong(cell);
            is_sporadic &= !cell->measured.stats.nonfinite_mismatches;
        }
        is_sporadic &= 2 * steps <= self->steps;
    }
    for (int64_t step = 0; is_sporadic && step < self->steps; step++) {
        size_t far_off = 0;
        for (size_t i = 0; i < self->matching.count; i++) {
            const gs_judged *cell = gs_judged_at(self, GS_GRADIENT, step, i);
            far_off += gs_is_wrong(cell) && cell->error > FAR_OFF;
        }
        is_sporadic = 2 * far_off <= self->matching.count;
    }
    return is_sporadic;
}

bool gs_keep_what_recurs(gs_judged_sides *self, const gs_judged_sides *again) {
    bool is_alike = again->cells[GS_GRADIENT] && again->steps == self->steps &&
                    again->precisions[GS_GRADIENT] == self->precisions[GS_GRADIENT] &&
                    again->matching.count == self->matching.count;
    for (size_t i = 0; is_alike && i < self->matching.count; i++) {
        is_alike = strcmp(self->matching.matches[i]->sides[0].at[0]->name,
                          again->matching.matches[i]->sides[0].at[0]->name) == 0;
    }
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
