/* Entering what a check yields, other than a comparison. */
#ifndef GS_LEDGER_FACTS_H
#define GS_LEDGER_FACTS_H

#include "ledger/lists.h"

/* `fact_json` is an object that says where it is from, with
 *   check, graph, optimizer_step   as in the report
 *   layer   optional: tells apart the layers that share the graph
 * and what it is, with `fact` and the keys of that kind:
 *   Coverage     ran, reason                  gs_ledger_check; a run also finishes the layer
 *   Unfinished   cause, reason, kernel, part  gs_ledger_unfinished; it also counts as a skip
 *   Finished     kernel, part                 gs_ledger_finished
 *   NotJudged        gradients, status              gs_ledger_cover
 *   Hazards      entries, step                gs_ledger_hazards
 *   KernelNotJudged   name, status, reason         gs_ledger_kernel
 *   KernelJudged name, gradients              the same, and they count as judged. With an `excuse`,
 *                                             `is_shared` or `untold`, it is trusted in part
 *   Note         text, blocks_pass                 gs_ledger_note, or gs_ledger_mark_inconclusive
 *   StepSeen     rules                        gs_ledger_step, and gs_ledger_step_rule for each
 *   Undecided    reason                       gs_ledger_step_undecided
 *   Violation    as gs_violation makes it     gs_ledger_enter
 * Returns a JSON array of the findings and hazards that are new, or NULL on failure. */
char *gs_ledger_enter_fact(gs_ledger *ledger, const char *fact_json, gradsan_error *error);

#endif
