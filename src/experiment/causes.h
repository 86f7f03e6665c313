/* The keys of the findings that a comparison of whole steps can lead to. */
#ifndef GS_EXPERIMENT_CAUSES_H
#define GS_EXPERIMENT_CAUSES_H

#include "json/json.h"

typedef enum gs_cause {
    GS_CAUSE_DIFFERS_FROM_EAGER,
    GS_CAUSE_STALE_CACHE,
    GS_CAUSE_SKIPPED_CAST
} gs_cause;

gs_json *gs_cause_entry(gs_json_doc *doc, gs_cause cause);

/* The same as JSON text. Free it with gs_free. */
char *gs_cause_json(gs_cause cause, gradsan_error *error);

#endif
