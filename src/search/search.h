/* Searches for the smallest subset, or the smallest size, that keeps a property.
 *
 * The caller drives: while gs_search_next offers a candidate, it tries that candidate and gives the
 * outcome to gs_search_answer. A probe may cost a compile, so no candidate is offered twice.
 *
 * The property is taken to hold for the starting point, which is never offered. It need not be
 * monotone: the best so far is always the starting point or a candidate that was seen to hold. */
#ifndef GS_SEARCH_SEARCH_H
#define GS_SEARCH_SEARCH_H

#include "base/error.h"

typedef struct gs_search gs_search;

/* Both searches stop offering candidates after `probes` answers or `seconds` of wall time. */

/* Over subsets of the items 0..count-1, likeliest first. Finding k items takes O(k log count)
 * probes. The empty subset is offered only once the first item is known to hold alone. */
gs_search *gs_search_subsets(int64_t count, int64_t probes, double seconds, gradsan_error *error);

/* Over the sizes low..high, from `low` upwards. A candidate is one number. */
gs_search *gs_search_sizes(int64_t low, int64_t high, int64_t probes, double seconds,
                           gradsan_error *error);

void gs_search_free(gs_search *search);

/* Writes the next candidate to `values`, ascending, and returns its length; -1 if the search or its
 * budget has ended. `values` has room for `count` numbers, or for one size. */
int64_t gs_search_next(const gs_search *search, int64_t *values);

/* Whether the property holds for the candidate just offered. */
void gs_search_answer(gs_search *search, bool holds);

/* Writes the best so far, as gs_search_next writes a candidate. */
int64_t gs_search_best(const gs_search *search, int64_t *values);

/* Whether the search ran to its end. If so, and the property is monotone, the best is minimal: no
 * item can be left out of it, or no smaller size holds. */
bool gs_search_finished(const gs_search *search);

#endif
