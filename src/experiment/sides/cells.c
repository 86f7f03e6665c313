#include "experiment/sides/cells.h"

gs_judged *gs_judged_at(const gs_judged_sides *self, gs_quantity_kind kind, int64_t step,
                        size_t match) {
    return &self->cells[kind][(size_t)step * self->matching.count + match];
}

bool gs_is_wrong(const gs_judged *cell) {
    return cell->verdict == GRADSAN_WARN || cell->verdict == GRADSAN_FAULT;
}

int64_t gs_first_wrong_step(const gs_judged_sides *self, gs_quantity_kind kind) {
    for (size_t i = 0; self->cells[kind] && i < (size_t)self->steps * self->matching.count; i++) {
        if (gs_is_wrong(&self->cells[kind][i])) {
            return (int64_t)(i / self->matching.count);
        }
    }
    return -1;
}

void gs_mark_unclear(gs_judged_sides *result, gs_quantity_kind kind, size_t match, double error) {
    if (!result->unclear) {
        result->unclear = result->matching.matches[match];
        result->unclear_kind = kind;
        result->unclear_error = error;
    }
}
