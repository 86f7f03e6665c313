/* Guessing which name a mistyped word meant. */
#ifndef GS_BASE_SUGGEST_H
#define GS_BASE_SUGGEST_H

#include <stddef.h>

/* Set `typed` and `length`, and offer each name. `best` stays NULL if none is close. */
typedef struct gs_suggestion {
    const char *typed;
    size_t length;
    const char *best;
    size_t distance;
} gs_suggestion;

void gs_suggestion_consider(gs_suggestion *suggestion, const char *name);

#endif
