/* Keeping hazards up to date, watching them grow, and ranking them. */
#ifndef GS_LEDGER_HAZARDS_H
#define GS_LEDGER_HAZARDS_H

#include "ledger/lists.h"

/* Enters or updates the hazards of `graph`. With a `step` of 0 or more, each one's history grows.
 * That is the graph's call, made in `optimizer_step`.
 * Returns a JSON array of those that have just begun to grow towards a fault, or NULL on failure.
 */
char *gs_ledger_hazards(gs_ledger *ledger, int32_t graph, int64_t step, int64_t optimizer_step,
                        const char *hazards_json, gradsan_error *error);

/* Sorts a copy of the report's hazards, and leaves at most three of them notable. */
void gs_rank_hazards(gs_json_doc *doc, gs_json *hazards);

#endif
