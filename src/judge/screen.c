#include "judge/screen.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Floors are sampled anew after this many looks, and then after twice as many, up to the most.
     */
    FIRST_FLOORS_GAP = 2,
    MOST_FLOORS_GAP = 16,
    /* After so many errors that came and went, so many looks take copies. The former then doubles.
     */
    FIRST_LAPSES = 2,
    LOOKS_AFTER_LAPSES = 4,
    CALLS_TO_RECUR = 4,
    WORST_FEW = 4,
    /* With fewer elements, one sample of a floor is often far too small, and the gradient itself
     * often near 0. So its floor is remembered by its size, and it is sampled more often. */
    FEW_ELEMENTS = 64,
    SAMPLES_OF_FEW = 3
};

/* A warning takes 4 floors, and three deviations of the projections are 19%. A quick look's
 * reference may lie one floor nearer. Among many elements its rounding is at right angles to a
 * fault, which leaves the root of 15. */
#define SUSPECT_FLOORS 2.3
#define SUSPECT_FLOORS_OF_MANY 3.1
#define SUSPECT_SHARE 0.8 /* of the least bar */

/* No flipped near tie, and no floor that has risen since it was sampled, explains this much. */
#define FAR_ERROR 0.04
#define FAR_FLOORS 10.0
#define FAR_FLOORS_OF_FEW 100.0

/* A gradient that is noisy in the next calls may be this many times as noisy in one. */
#define WORST_BATCH 100.0

/* What is left of a floor when a smaller one is sampled. */
#define FLOOR_MEMORY 0.7

/* A floor that is only remembered may be this many times what a sample of it says. */
#define FLOOR_SLACK 2.0

/* An error must grow so much before the exact check is asked again. */
#define GROWTH_IF_EXCUSED 1.5
#define GROWTH_IF_WARNED 1.25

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
    double sighted;  /* the error with which it began to look wrong, or the one that was far off */
    bool was_far;
    gs_evidence far;
    int32_t calls_since;
} gradient;

struct gs_screen {
    int32_t count, looks_until_floors, floors_gap;
    int32_t lapses, lapses_for_copies, looks_with_copies;
    bool may_overflow, has_confirmed;
    gradient gradients[];
};

gs_screen *gs_screen_new(int32_t count, bool may_overflow) {
    gs_screen *screen =
        count < 0 ? NULL : calloc(1, sizeof *screen + (size_t)count * sizeof(gradient));
    if (screen) {
        screen->count = count;
        screen->floors_gap = FIRST_FLOORS_GAP;
        screen->lapses_for_copies = FIRST_LAPSES;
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
    if (look != GS_LOOK_QUICK) {
        return look;
    }
    if (screen->looks_with_copies > 0) {
        return GS_LOOK_COPIES;
    }
    return screen->looks_until_floors > 0 ? GS_LOOK_QUICK : GS_LOOK_FLOORS;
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
    double most = has_few(evidence) ? INFINITY : FLOOR_SLACK * evidence->floor;
    own->floor = fmax(floor, fmin(memory * own->floor, FLOOR_SLACK * floor));
    own->distance = fmax(evidence->floor, fmin(memory * distance_at(own, size), most));
    own->size = size;
    return true;
}

/* A gradient may have grown out of its noise since, or have shrunk together with it. */
static void recall_floor(const gradient *own, gs_evidence *evidence, double size) {
    double floor = distance_at(own, size);
    if (!has_few(evidence)) {
        floor = fmin(FLOOR_SLACK * floor, own->floor * evidence->stats.reference_norm);
    }
    evidence->floor = fmax(evidence->floor, floor);
}

static bool is_wrong(gradsan_verdict verdict) {
    return verdict == GRADSAN_WARN || verdict == GRADSAN_FAULT;
}

static double suspect_from(const gs_comparison_row *row) {
    return row->judgement.floor *
           (has_few(&row->evidence) ? SUSPECT_FLOORS : SUSPECT_FLOORS_OF_MANY);
}

static bool looks_wrong(const gradient *own, const gs_comparison_row *row) {
    const gs_judgement *judgement = &row->judgement;
    return row->compared && judgement->verdict != GRADSAN_INCONCLUSIVE &&
           own->verdict != GRADSAN_FAULT && judgement->error >= own->settled &&
           judgement->error >= suspect_from(row) &&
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
    own->sighted = own->wants == GS_LOOK_QUICK ? own->error : own->sighted;
    if (!own->was_far && own->verdict == GRADSAN_PASS && is_far(screen, own, row)) {
        own->was_far = true;
        own->far = row->evidence;
        own->sighted = own->error;
        own->calls_since = 0;
    }
    own->strikes += look == GS_LOOK_FLOORS;
    bool is_sampled = own->strikes >= (has_few(&row->evidence) ? SAMPLES_OF_FEW : 1);
    own->wants =
        own->was_far || is_sampled || look == GS_LOOK_COPIES ? GS_LOOK_COPIES : GS_LOOK_FLOORS;
    if (look == GS_LOOK_COPIES) {
        return GS_SIFT_CONFIRM;
    }
    bool is_grave = own->was_far || (is_sampled && is_wrong(row->judgement.verdict));
    return is_grave ? GS_SIFT_WAIT : GS_SIFT_DOUBT;
}

/* Whether an error that is no fault makes the one that was far off look like a bad batch. */
static bool explains_far(const gradient *own, double error) {
    return WORST_BATCH * error >= own->sighted;
}

/* Sets `*has_lapsed` if an error has gone that the floor does not explain. */
static gs_sifting sift_other(gradient *own, gs_comparison_row *row, bool *has_lapsed) {
    const gs_judgement *judgement = &row->judgement;
    bool is_noisy = own->error > SUSPECT_FLOORS * judgement->floor;
    own->was_far &= !(is_noisy && explains_far(own, own->error));
    if (own->was_far && ++own->calls_since < CALLS_TO_RECUR) {
        return GS_SIFT_WAIT;
    }
    *has_lapsed |= own->wants != GS_LOOK_QUICK && own->sighted >= suspect_from(row);
    own->wants = GS_LOOK_QUICK;
    own->strikes = 0;
    if (own->was_far) {
        own->was_far = false;
        row->evidence = own->far;
        row->compared = true;
        return GS_SIFT_WARN;
    }
    bool says_more = is_wrong(judgement->verdict) &&
                     gs_verdict_severity(judgement->verdict) > gs_verdict_severity(own->verdict);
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

static void give_floors(gs_screen *screen, gs_comparison *comparison, gs_look look) {
    gs_comparison_row *rows = comparison->tensors;
    double size = gs_comparison_scale(comparison);
    bool has_floors = look == GS_LOOK_FLOORS && size > 0;
    for (int32_t i = 0; i < screen->count; i++) {
        if (look == GS_LOOK_FLOORS && rows[i].compared) {
            has_floors &= sample_floor(&screen->gradients[i], &rows[i].evidence, size);
        }
        recall_floor(&screen->gradients[i], &rows[i].evidence, size);
    }
    screen->looks_until_floors -= screen->looks_until_floors > 0;
    if (has_floors) {
        screen->looks_until_floors = screen->floors_gap;
        screen->floors_gap *= screen->floors_gap < MOST_FLOORS_GAP ? 2 : 1;
    }
}

static void count_lapse(gs_screen *screen) {
    if (++screen->lapses >= screen->lapses_for_copies) {
        screen->lapses = 0;
        screen->lapses_for_copies *= screen->lapses_for_copies < INT32_MAX / 2 ? 2 : 1;
        screen->looks_with_copies = LOOKS_AFTER_LAPSES;
    }
}

void gs_screen_sift(gs_screen *screen, gs_comparison *comparison, bool is_quick, int8_t *siftings) {
    if (comparison->count != screen->count) {
        memset(siftings, GS_SIFT_WAIT, (size_t)comparison->count);
        return;
    }
    gs_look look = gs_screen_look(screen);
    gs_comparison_row *rows = comparison->tensors;
    screen->looks_with_copies -= screen->looks_with_copies > 0 && !gs_screen_is_waiting(screen);
    give_floors(screen, comparison, look);
    gs_comparison_judge(comparison, NULL);
    bool has_lapsed = false;
    for (int32_t i = 0; i < screen->count; i++) {
        gradient *own = &screen->gradients[i];
        own->error = rows[i].judgement.error;
        siftings[i] = (int8_t)(looks_wrong(own, &rows[i]) ? sift_wrong(screen, own, &rows[i], look)
                                                          : sift_other(own, &rows[i], &has_lapsed));
    }
    if (has_lapsed) {
        count_lapse(screen);
    }
    screen->has_confirmed &= look == GS_LOOK_COPIES;
    if (!is_quick && !screen->has_confirmed) {
        keep_the_worst(screen, rows, siftings);
    }
}

void gs_screen_excuse(gs_screen *screen, int32_t index, double error) {
    gradient *own = index >= 0 && index < screen->count ? &screen->gradients[index] : NULL;
    if (own && error > SUSPECT_FLOORS * own->floor && explains_far(own, error)) {
        own->was_far = false;
        own->sighted = 0;
    }
}

void gs_screen_confirm(gs_screen *screen, int32_t index, gradsan_verdict verdict, double floor) {
    if (index < 0 || index >= screen->count) {
        return;
    }
    gradient *own = &screen->gradients[index];
    screen->has_confirmed = true;
    own->strikes = 0;
    screen->looks_with_copies = 0;
    if (is_wrong(verdict)) {
        own->verdict = verdict;
        own->settled = fmax(own->settled, GROWTH_IF_WARNED * own->error);
        own->was_far = false;
    } else {
        /* A larger error than this always gets the exact check, however often that excuses it. */
        own->settled = fmax(own->settled, fmin(GROWTH_IF_EXCUSED * own->error, FAR_ERROR));
        own->floor = verdict == GRADSAN_PASS ? fmax(own->floor, fmin(floor, 1)) : own->floor;
        own->was_far &= !explains_far(own, own->error);
    }
    own->wants = own->was_far ? GS_LOOK_COPIES : GS_LOOK_QUICK;
}
