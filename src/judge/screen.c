#include "judge/screen.h"

#include <math.h>
#include <stdlib.h>

enum {
    LOOKS_PER_FLOORS = 16, /* A floor that has fallen is noticed in no other way. */
    CALLS_TO_RECUR = 4,
    WORST_FEW = 4,
    /* With fewer elements, one sample of a floor is often far too small, and the gradient itself
     * often near 0. So its floor is remembered by its size, and it is sampled more often. */
    FEW_ELEMENTS = 64,
    SAMPLES_OF_FEW = 3
};

/* A warning takes 4 floors. A quick look's reference may lie one floor nearer, and three deviations
 * of the projections are 19%. */
#define SUSPECT_FLOORS 2.3
#define SUSPECT_SHARE 0.8 /* of the least bar */

/* No flipped near tie, and no floor that has risen since it was sampled, explains this much. */
#define FAR_ERROR 0.04
#define FAR_FLOORS 10.0
#define FAR_FLOORS_OF_FEW 100.0

/* What is left of a floor when a smaller one is sampled. */
#define FLOOR_MEMORY 0.7

/* An error must grow so much before the exact check is asked again. */
#define GROWTH_IF_EXCUSED 1.5
#define GROWTH_IF_WARNED 1.25

/* An error that is this share of an earlier one is the same error. */
#define SAME_ERROR 0.25

typedef struct gradient {
    double floor;    /* relative */
    double distance; /* the same, absolute */
    double size;     /* of the largest gradient, when that was sampled */
    double error;    /* at the latest look */
    /* What the exact check has said, and below which error that stands. */
    gradsan_verdict verdict;
    double settled;
    gs_look wants;
    int32_t strikes; /* looks in a row at which it passed the bars of a new floor */
    /* A look at which it was far off, and those since. */
    bool was_far;
    gs_evidence far;
    double far_error;
    int32_t calls_since;
} gradient;

struct gs_screen {
    int32_t count, looks_since_floors;
    bool may_overflow, has_confirmed;
    gradient gradients[];
};

gs_screen *gs_screen_new(int32_t count, bool may_overflow) {
    gs_screen *screen =
        count < 0 ? NULL : calloc(1, sizeof *screen + (size_t)count * sizeof(gradient));
    if (screen) {
        screen->count = count;
        screen->looks_since_floors = LOOKS_PER_FLOORS;
        screen->may_overflow = may_overflow;
    }
    return screen;
}

void gs_screen_free(gs_screen *screen) {
    free(screen);
}

static gs_look wanted(const gs_screen *screen) {
    gs_look look = GS_LOOK_QUICK;
    for (const gradient *own = screen->gradients; own < screen->gradients + screen->count; own++) {
        look = own->wants > look ? own->wants : look;
    }
    return look;
}

gs_look gs_screen_look(const gs_screen *screen) {
    gs_look look = wanted(screen);
    bool is_stale = screen->looks_since_floors >= LOOKS_PER_FLOORS;
    return look == GS_LOOK_QUICK && is_stale ? GS_LOOK_FLOORS : look;
}

bool gs_screen_is_waiting(const gs_screen *screen) {
    return wanted(screen) != GS_LOOK_QUICK;
}

static bool has_few(const gs_evidence *evidence) {
    return evidence->stats.count < FEW_ELEMENTS;
}

/* The remembered distance at the gradients' present size, which a loss scale may have changed. */
static double distance_at(const gradient *own, double size) {
    return own->size > 0 ? own->distance * (size / own->size) : 0;
}

/* Returns whether the floor could be sampled. */
static bool sample_floor(gradient *own, const gs_evidence *evidence, double size) {
    const gradsan_stats *stats = &evidence->stats;
    if (evidence->floor_overflows || stats->reference_nan || !isfinite(evidence->floor)) {
        return false;
    }
    double memory = own->wants == GS_LOOK_QUICK ? FLOOR_MEMORY : 1;
    /* A quick look knows only the rounded reference, which is all noise where the true one is 0. */
    double floor =
        evidence->floor > 0 ? evidence->floor / hypot(stats->reference_norm, evidence->floor) : 0;
    own->floor = fmax(floor, has_few(evidence) ? 0 : memory * own->floor);
    own->distance = fmax(evidence->floor, memory * distance_at(own, size));
    own->size = size;
    return true;
}

static void recall_floor(const gradient *own, gs_evidence *evidence, double size) {
    double floor =
        has_few(evidence) ? distance_at(own, size) : own->floor * evidence->stats.reference_norm;
    evidence->floor = fmax(evidence->floor, floor);
}

static bool looks_wrong(const gradient *own, const gs_comparison_row *row) {
    const gs_judgement *judgement = &row->judgement;
    return row->compared && judgement->verdict != GRADSAN_INCONCLUSIVE &&
           own->verdict != GRADSAN_FAULT && judgement->error >= own->settled &&
           judgement->error >= SUSPECT_FLOORS * judgement->floor &&
           judgement->error >= SUSPECT_SHARE * gs_least_bar(row->evidence.precision);
}

/* Where all gradients cancel on one batch, their relative floors are no guide. */
static bool is_far(const gs_screen *screen, const gradient *own, const gs_comparison_row *row) {
    const gradsan_stats *stats = &row->evidence.stats;
    if (stats->nonfinite_mismatches) {
        return !screen->may_overflow && !stats->reference_nan && !stats->reference_inf;
    }
    double floors = has_few(&row->evidence) ? FAR_FLOORS_OF_FEW : FAR_FLOORS;
    return row->judgement.error >= fmax(FAR_ERROR, floors * row->judgement.floor) &&
           stats->distance >= floors * own->distance;
}

static gs_sifting sift_wrong(const gs_screen *screen, gradient *own, const gs_comparison_row *row,
                             gs_look look) {
    if (!own->was_far && own->verdict == GRADSAN_PASS && is_far(screen, own, row)) {
        own->was_far = true;
        own->far = row->evidence;
        own->far_error = row->judgement.error;
        own->calls_since = 0;
    }
    own->strikes += look == GS_LOOK_FLOORS;
    bool is_sampled = own->strikes >= (has_few(&row->evidence) ? SAMPLES_OF_FEW : 1);
    own->wants =
        own->was_far || is_sampled || look == GS_LOOK_COPIES ? GS_LOOK_COPIES : GS_LOOK_FLOORS;
    return look == GS_LOOK_COPIES ? GS_SIFT_CONFIRM : GS_SIFT_WAIT;
}

static gs_sifting sift_other(gradient *own, gs_comparison_row *row) {
    if (own->was_far && ++own->calls_since < CALLS_TO_RECUR) {
        return GS_SIFT_WAIT;
    }
    own->wants = GS_LOOK_QUICK;
    own->strikes = 0;
    if (own->was_far) {
        own->was_far = false;
        row->evidence = own->far;
        row->compared = true;
        return GS_SIFT_WARN;
    }
    gradsan_verdict verdict = row->judgement.verdict;
    bool says_more = verdict != GRADSAN_INCONCLUSIVE &&
                     gs_verdict_severity(verdict) > gs_verdict_severity(own->verdict);
    return says_more ? GS_SIFT_IGNORE : GS_SIFT_ENTER;
}

static double excess_of(const gs_comparison_row *row) {
    return row->judgement.error - row->judgement.floor;
}

static void keep_the_worst(const gs_screen *screen, const gs_comparison_row *rows,
                           int8_t *siftings) {
    int32_t worst[WORST_FEW];
    int32_t found = 0;
    for (; found < WORST_FEW; found++) {
        int32_t best = -1;
        for (int32_t i = 0; i < screen->count; i++) {
            bool is_worse = best < 0 || excess_of(&rows[i]) > excess_of(&rows[best]);
            best = siftings[i] == GS_SIFT_CONFIRM && is_worse ? i : best;
        }
        if (best < 0) {
            break;
        }
        worst[found] = best;
        siftings[best] = GS_SIFT_WAIT;
    }
    for (int32_t i = 0; i < screen->count; i++) {
        siftings[i] = (int8_t)(siftings[i] == GS_SIFT_CONFIRM ? GS_SIFT_WAIT : siftings[i]);
    }
    while (found) {
        siftings[worst[--found]] = GS_SIFT_CONFIRM;
    }
}

void gs_screen_sift(gs_screen *screen, gs_comparison *comparison, bool is_quick, int8_t *siftings) {
    if (comparison->count != screen->count) {
        return;
    }
    gs_look look = gs_screen_look(screen);
    gs_comparison_row *rows = comparison->tensors;
    double size = gs_comparison_scale(comparison);
    bool has_floors = look == GS_LOOK_FLOORS;
    for (int32_t i = 0; i < screen->count; i++) {
        if (look == GS_LOOK_FLOORS && rows[i].compared) {
            has_floors &= sample_floor(&screen->gradients[i], &rows[i].evidence, size);
        }
        recall_floor(&screen->gradients[i], &rows[i].evidence, size);
    }
    screen->looks_since_floors =
        has_floors && size > 0
            ? 0
            : screen->looks_since_floors + (screen->looks_since_floors < LOOKS_PER_FLOORS);
    gs_comparison_judge(comparison, NULL);
    for (int32_t i = 0; i < screen->count; i++) {
        gradient *own = &screen->gradients[i];
        own->error = rows[i].judgement.error;
        siftings[i] = (int8_t)(looks_wrong(own, &rows[i]) ? sift_wrong(screen, own, &rows[i], look)
                                                          : sift_other(own, &rows[i]));
    }
    screen->has_confirmed &= look == GS_LOOK_COPIES;
    if (!is_quick && !screen->has_confirmed) {
        keep_the_worst(screen, rows, siftings);
    }
}

void gs_screen_confirm(gs_screen *screen, int32_t index, gradsan_verdict verdict, double floor) {
    if (index < 0 || index >= screen->count) {
        return;
    }
    gradient *own = &screen->gradients[index];
    screen->has_confirmed = true;
    own->strikes = 0;
    if (verdict == GRADSAN_WARN || verdict == GRADSAN_FAULT) {
        own->verdict = verdict;
        own->settled = fmax(own->settled, GROWTH_IF_WARNED * own->error);
        own->was_far = false;
    } else {
        /* A larger error than this always gets the exact check, however often that excuses it. */
        own->settled = fmax(own->settled, fmin(GROWTH_IF_EXCUSED * own->error, FAR_ERROR));
        own->floor = verdict == GRADSAN_PASS ? fmax(own->floor, fmin(floor, 1)) : own->floor;
        own->was_far &= own->error < SAME_ERROR * own->far_error;
    }
    own->wants = own->was_far ? GS_LOOK_COPIES : GS_LOOK_QUICK;
}
