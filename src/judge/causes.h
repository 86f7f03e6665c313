/* Causes that a graph and its call show by themselves. */
#ifndef GS_JUDGE_CAUSES_H
#define GS_JUDGE_CAUSES_H

#include "base/error.h"

/* The cause for a call that its graph was not made for: "ignored-hook" or "missing-guard".
 * `site_json` is as for gs_cause_at. The caller frees it. NULL on failure. */
char *gs_misuse_cause(const char *mechanism, const char *site_json, gradsan_error *error);

/* Of an array of hazards that lie on the way to a wrong tensor, each as in the report or null: the
 * index of the one that explains it best, or -1 if none does. */
int32_t gs_likeliest_hazard(const char *hazards_json, bool is_gradient);

#endif
