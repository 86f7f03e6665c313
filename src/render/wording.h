/* How figures and recurring phrases are written. Results belong to the page and are never NULL; a
 * figure that is not finite, or an entry that lacks the key, gives the empty string. */
#ifndef GS_RENDER_WORDING_H
#define GS_RENDER_WORDING_H

#include "render/page.h"

const char *gs_percent(gs_page *page, double share);     /* 37 %, 0.04 % */
const char *gs_change(gs_page *page, double share);      /* +2.1 % */
const char *gs_ratio(gs_page *page, double ratio);       /* 0.916 */
const char *gs_quantity(gs_page *page, double value);    /* 8.13, 300, 1065 */
const char *gs_duration(gs_page *page, double seconds);  /* 1.48 ms */
const char *gs_memory_size(gs_page *page, double bytes); /* 1.2 GB */

/* "1 gradient", "14 gradients". */
const char *gs_counted(gs_page *page, double count, const char *noun);
/* The optimizer's step of an entry, which is what a user calls a step; NaN if it has none. */
double gs_step_of(const gs_json *entry);
/* "rank 12" from the key "rank". */
const char *gs_numbered(gs_page *page, const gs_json *entry, const char *key);
/* The value between two texts, or nothing if the value is NULL or empty. */
const char *gs_framed(gs_page *page, const char *before, const char *value, const char *after);
/* "a, b, c and 4 more" from a list of strings. */
const char *gs_listed(gs_page *page, const gs_json *strings, size_t limit);
/* "-0.4 % to +1.2 %" from the entry's `interval`, whose ends are measured from `origin`. */
const char *gs_interval(gs_page *page, const gs_json *entry, double origin);
/* "0-6, 9" from the `rank` of some entries, or "0, 2, 4 and 61 more". */
const char *gs_ranks_of(gs_page *page, const gs_json *entries);
/* "model.py:41". */
const char *gs_location(gs_page *page, const gs_json *entry);

gs_tone gs_verdict_tone(gradsan_verdict verdict);
gs_span gs_verdict_span(const gs_json *entry);
/* Yes or no from a boolean; empty from anything else. */
gs_span gs_answer_span(const gs_json *value);

#endif
