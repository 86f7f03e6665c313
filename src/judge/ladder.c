#include "judge/ladder.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"

enum { MOST_SAMPLES = 32 };

struct gs_ladder {
    gs_slopes slopes;
    int32_t counts[GS_SLOPE_RUNGS];
    struct {
        double measured, claimed;
    } samples[GS_SLOPE_RUNGS][MOST_SAMPLES];
    /* The same, with no gaps between the rungs. */
    double measured[GS_SLOPE_RUNGS * MOST_SAMPLES], claimed[GS_SLOPE_RUNGS * MOST_SAMPLES];
};

gs_ladder *gs_ladder_new(gradsan_dtype dtype, gradsan_dtype precision, double least_floor) {
    gs_ladder *ladder = calloc(1, sizeof *ladder);
    if (ladder) {
        ladder->slopes =
            (gs_slopes){ladder->measured, ladder->claimed, 1, dtype, precision, least_floor};
    }
    return ladder;
}

void gs_ladder_free(gs_ladder *ladder) {
    free(ladder);
}

bool gs_ladder_add(gs_ladder *ladder, int32_t rung, double measured, double claimed,
                   gradsan_error *error) {
    if (rung < 0 || rung >= GS_SLOPE_RUNGS || ladder->counts[rung] == MOST_SAMPLES) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "rung %d takes no sample", (int)rung);
    }
    int32_t place = ladder->counts[rung]++;
    ladder->samples[rung][place].measured = isfinite(measured) ? measured : INFINITY;
    ladder->samples[rung][place].claimed = isfinite(claimed) ? claimed : INFINITY;
    if (place >= ladder->slopes.samples) {
        ladder->slopes.samples = place + 1;
    }
    return true;
}

bool gs_ladder_has(const gs_ladder *ladder, int32_t rung) {
    return rung >= 0 && rung < GS_SLOPE_RUNGS && ladder->counts[rung] > 0;
}

int32_t gs_ladder_height(const gs_ladder *ladder) {
    int32_t height = 0;
    for (int32_t rung = 0; rung < GS_SLOPE_RUNGS; rung++) {
        height += gs_ladder_has(ladder, rung);
    }
    return height;
}

static const gs_slopes *slopes_of(gs_ladder *ladder) {
    size_t next = 0;
    for (int32_t rung = 0; rung < GS_SLOPE_RUNGS; rung++) {
        for (int32_t i = 0; i < ladder->slopes.samples; i++, next++) {
            bool is_taken = i < ladder->counts[rung];
            ladder->measured[next] = is_taken ? ladder->samples[rung][i].measured : NAN;
            ladder->claimed[next] = is_taken ? ladder->samples[rung][i].claimed : NAN;
        }
    }
    return &ladder->slopes;
}

int32_t gs_ladder_next(gs_ladder *ladder) {
    return gs_slopes_next(slopes_of(ladder));
}

bool gs_ladder_is_a_multiple(gs_ladder *ladder) {
    return gs_slopes_are_a_multiple(slopes_of(ladder));
}

void gs_ladder_offer(gs_ladder *ladder, gs_comparison *comparison, int32_t tensor, int64_t count) {
    gs_slopes_offer(slopes_of(ladder), comparison, tensor, count);
}
