#include "experiment/sides/floors.h"

#define LEAST_FLOOR 1e-6

static gs_floor pool(const gs_match *with_rerun, gs_quantity_kind kind, int64_t steps) {
    gs_floor all = {0};
    for (int64_t step = 1; step < steps; step++) {
        gs_measured one = gs_measure_match(with_rerun, kind, step);
        if (one.steps[0] && one.steps[1] && !one.stats.nan && !one.stats.reference_nan) {
            all.widest = fmax(all.widest, one.stats.distance);
            all.distance = hypot(all.distance, one.stats.distance);
            all.norm = hypot(all.norm, one.stats.reference_norm);
            all.scale =
                hypot(all.scale, one.stats.reference_norm > 0 ? one.stats.norm_ratio - 1 : 0);
            all.samples++;
        }
    }
    double root = sqrt(fmax((double)all.samples, 1));
    return (gs_floor){all.widest,       all.distance / root, all.norm / root,
                      all.scale / root, all.samples,         0};
}

void gs_measure_floors(gs_experiment *experiment, const gs_matching *matching, int side,
                       const gs_sketched_run *moved, const gs_floor *floors[GS_KINDS]) {
    gs_model rerun = gs_model_of(experiment, moved);
    int64_t own = matching->models[side].run->steps,
            steps = own < moved->steps ? own : moved->steps;
    for (int kind = 0; kind < GS_KINDS; kind++) {
        gs_floor *all = gs_allocate(experiment, matching->count, sizeof *all);
        double widest = LEAST_FLOOR;
        floors[kind] = NULL;
        for (size_t i = 0; i < matching->count; i++) {
            gs_match match;
            if (gs_match_with_rerun(experiment, matching->matches[i], side, &rerun, &match)) {
                all[i] = pool(&match, kind, steps);
                floors[kind] = all[i].samples ? all : floors[kind];
            }
            /* One that is wider is of a true 0. */
            if (all[i].widest < GS_HIDING_ERROR * all[i].norm) {
                widest = fmax(widest, all[i].widest / all[i].norm);
            }
        }
        for (size_t i = 0; i < matching->count; i++) {
            all[i].least = all[i].samples ? LEAST_FLOOR : widest;
        }
    }
}

double gs_floor_at(const gs_judged_sides *result, const gs_floor *floors, gs_quantity_kind kind,
                   int64_t step, size_t match) {
    const gs_floor *own = &floors[match];
    double norm = gs_judged_at(result, kind, step, match)->measured.stats.reference_norm;
    double floor =
        fmax(own->widest * fmax(1, own->norm > 0 ? norm / own->norm : 1), own->least * norm);
    return fmax(floor,
                kind == GS_UPDATE ? gs_update_rounding(result->matching.matches[match], norm) : 0);
}
