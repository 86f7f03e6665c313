/* Growing an array, and sorting one. */
#ifndef GS_BASE_ARRAY_H
#define GS_BASE_ARRAY_H

#include <stdint.h>
#include <stdlib.h>

/* Makes room for `needed` items, which are fewer than INT32_MAX. Returns the array, moved if it had
 * to grow; NULL, with the array intact, if it could not. */
static inline void *gs_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
    if (array && needed <= *capacity) {
        return array;
    }
    size_t larger = 2 * needed + 16;
    void *grown = needed < INT32_MAX ? realloc(array, larger * item_size) : NULL;
    if (grown) {
        *capacity = larger;
    }
    return grown;
}

/* Orders doubles for qsort. */
static inline int gs_ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

#endif
