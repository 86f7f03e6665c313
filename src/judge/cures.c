#include "judge/cures.h"

#include <math.h>
#include <string.h>

/* Reasons to try a cure. Each outweighs all the weaker ones together. */
enum { STAGE_GUESSED = 1, STAGE_SHOWN = 2, REQUIRED = 4, MADE_FOR_IT = 8 };

enum { ENOUGH_TO_CHOOSE_FROM = 2 };

gs_cure_outcome gs_outcome_of_cure(gradsan_verdict verdict) {
    return verdict == GRADSAN_PASS           ? GS_CURE_WORKS
           : verdict == GRADSAN_INCONCLUSIVE ? GS_CURE_UNCLEAR
                                             : GS_CURE_FAILS;
}

/* Moves `*words` to the start of its next word, and gives that word's length: 0 at the end. */
static size_t next_word(const char **words) {
    *words += strspn(*words, " ");
    return strcspn(*words, " ");
}

static bool has_word(const char *words, const char *word, size_t length) {
    for (size_t size = 0; (size = next_word(&words)) > 0; words += size) {
        if (size == length && memcmp(words, word, length) == 0) {
            return true;
        }
    }
    return false;
}

/* Whether any of `words` is among `others` or, if not `inside`, is missing from them. */
static bool any_word(const char *words, const char *others, bool inside) {
    for (size_t size = 0; (size = next_word(&words)) > 0; words += size) {
        if (has_word(others, words, size) == inside) {
            return true;
        }
    }
    return false;
}

static int promise_of(const gs_cure *cure, const gs_cure *cures, int32_t count,
                      const char *mechanisms, const char *stages) {
    int promise = (any_word(cure->mechanisms, mechanisms, true) ? MADE_FOR_IT : 0) |
                  (cure->required ? REQUIRED : 0) |
                  (any_word(cure->stages, stages, true) ? STAGE_GUESSED : 0);
    for (const gs_cure *witness = cures; witness < cures + count; witness++) {
        bool works = witness->outcome == GS_CURE_WORKS;
        if (witness->removes_stages && (works || witness->outcome == GS_CURE_FAILS) &&
            any_word(cure->stages, witness->stages, works)) {
            promise |= STAGE_SHOWN;
        }
    }
    return promise;
}

static bool is_worth_trying(const gs_cure *cure, int promise, int32_t found, gs_effort effort) {
    switch (effort) {
    case GS_EFFORT_REQUIRED:
        return cure->required;
    case GS_EFFORT_FIRST:
        return found == 0 && promise >= REQUIRED;
    case GS_EFFORT_SEVERAL:
        return cure->required || found == 0 ||
               (found < ENOUGH_TO_CHOOSE_FROM && promise >= STAGE_SHOWN);
    default:
        return true;
    }
}

int32_t gs_next_cure(const gs_cure *cures, int32_t count, const char *mechanisms,
                     const char *stages, gs_effort effort) {
    int32_t found = 0;
    for (int32_t i = 0; i < count; i++) {
        found += cures[i].outcome == GS_CURE_WORKS && cures[i].keeps_inductor;
    }
    int32_t best = -1;
    int most = -1;
    for (int32_t i = 0; i < count; i++) {
        int promise = promise_of(&cures[i], cures, count, mechanisms, stages);
        if (cures[i].outcome == GS_CURE_UNTRIED && promise > most &&
            is_worth_trying(&cures[i], promise, found, effort)) {
            best = i;
            most = promise;
        }
    }
    return best;
}

static const gs_cure *fastest_that_works(const gs_cure *cures, int32_t count) {
    const gs_cure *fastest = NULL;
    for (const gs_cure *cure = cures; cure < cures + count; cure++) {
        if (cure->outcome == GS_CURE_WORKS && !isnan(cure->ratio) &&
            (!fastest || cure->ratio < fastest->ratio)) {
            fastest = cure;
        }
    }
    return fastest;
}

int32_t gs_recommend_cure(const gs_cure *cures, int32_t count) {
    const gs_cure *fastest = fastest_that_works(cures, count);
    int32_t best = -1;
    for (int32_t i = 0; i < count; i++) {
        const gs_cure *cure = &cures[i];
        bool cheapest = !fastest || cure == fastest || cure->low <= fastest->high;
        if (cure->outcome == GS_CURE_WORKS && cheapest &&
            (best < 0 || (cure->keeps_inductor && !cures[best].keeps_inductor))) {
            best = i;
        }
    }
    return best;
}
