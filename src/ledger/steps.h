/* The optimizer's steps: how many there were, which were checked, and what the `step` check saw. */
#ifndef GS_LEDGER_STEPS_H
#define GS_LEDGER_STEPS_H

#include "ledger/lists.h"

/* Hears that the job has had at least so many steps. */
void gs_ledger_steps_seen(gs_ledger *ledger, int64_t count);

/* Hears that a check has judged gradients of this step, which counts once. A step that lies 64 or
 * more before the latest such one is not counted. */
void gs_ledger_step_checked(gs_ledger *ledger, int64_t step);

/* Names a rule of the `step` check that had something to look at, by its mechanism. */
void gs_ledger_step_rule(gs_ledger *ledger, const char *mechanism);

/* Enters a rule of the `step` check that could not tell, for this `reason`. */
void gs_ledger_step_undecided(gs_ledger *ledger, const char *reason);

/* Gives `coverage` its `step_counts`; and `steps`, `rules` and `undecided` if the `step` check has
 * had `runs`. */
void gs_cover_steps(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger, double runs);

/* Writes which rules of the `step` check stayed silent, by this `coverage`. */
void gs_tell_silent_rules(const gs_json *coverage, gs_text *why);

#endif
