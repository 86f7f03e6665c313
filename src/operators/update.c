#include "operators/update.h"

#include <math.h>

#include "tensor/dtype.h"

/* Weight decay and the step each round the weight, and another path may round elsewhere. */
#define ROUNDINGS 2.0
#define MUCH 0.25

void gs_judge_update(const double *values, size_t count, gradsan_dtype dtype, gs_update *update) {
    *update = (gs_update){.stats = {.count = (int64_t)count}};
    gradsan_stats *stats = &update->stats;
    double roundoff = gs_unit_roundoff(dtype);
    double smallest = gs_dtype(dtype) ? gs_dtype(dtype)->smallest : 0;
    for (size_t i = 0; i < count; i++) {
        double before = values[i], after = values[count + i];
        double exact = values[2 * count + i], plain = values[3 * count + i];
        if (!isfinite(before) || !isfinite(exact) || (!isfinite(after) && !isfinite(plain))) {
            continue; /* The rules of the `step` check speak of those. */
        }
        if (!isfinite(after)) {
            stats->nonfinite_mismatches++;
            stats->nan += isnan(after) != 0;
            stats->inf += isinf(after) != 0;
            continue;
        }
        double rounding = roundoff * fmax(fabs(before), fabs(exact)) + smallest;
        double reach = ROUNDINGS * (rounding + (isfinite(plain) ? fabs(plain - exact) : 0));
        double excess = fmax(fabs(after - exact) - reach, 0), change = fabs(exact - before);
        stats->distance += excess * excess;
        stats->norm += (after - before) * (after - before);
        stats->reference_norm += change * change;
        update->size += change;
        update->lost += after == before && plain == before ? change : 0;
    }
    stats->distance = sqrt(stats->distance);
    stats->norm = sqrt(stats->norm);
    stats->reference_norm = sqrt(stats->reference_norm);
}

bool gs_loses_much(double lost, double size) {
    return lost > MUCH * size;
}
