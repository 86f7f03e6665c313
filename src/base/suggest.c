#include "base/suggest.h"

#include <string.h>

#define LONGEST_WORD 48

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t edits[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            edits[i][j] = smaller(smaller(edits[i - 1][j], edits[i][j - 1]) + 1,
                                  edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                edits[i][j] = smaller(edits[i][j], edits[i - 2][j - 2] + 1);
            }
        }
    }
    return edits[a_length][b_length];
}

void gs_suggestion_consider(gs_suggestion *suggestion, const char *name) {
    size_t typed_length = suggestion->length, name_length = strlen(name);
    if (typed_length > LONGEST_WORD || name_length > LONGEST_WORD) {
        return;
    }
    size_t distance = edit_distance(suggestion->typed, typed_length, name, name_length);
    size_t shared = smaller(typed_length, name_length);
    if (shared >= 3 && strncmp(suggestion->typed, name, shared) == 0) {
        distance = smaller(distance, 1); /* One abbreviates the other. */
    }
    size_t allowed = name_length > 4 ? 2 : 1;
    if (distance <= allowed && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}
