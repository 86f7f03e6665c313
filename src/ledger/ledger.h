/* Gathers what the checks found, over graphs and steps, into one report with one verdict.
 *
 * Arguments named `*_json` are JSON text, and returned strings are the caller's to free, because
 * the caller is the Python package. A ledger's size is bounded by its tensors, graphs and hazards,
 * not by the number of steps. It is not thread-safe. */
#ifndef GS_LEDGER_LEDGER_H
#define GS_LEDGER_LEDGER_H

#include "ledger/gradients.h"
#include "ledger/hazards.h"
#include "ledger/kernels.h"
#include "ledger/opaque.h"
#include "ledger/steps.h"
#include "ledger/unfinished.h"

gs_ledger *gs_ledger_new(const char *command, const char *subject, gradsan_error *error);
void gs_ledger_free(gs_ledger *ledger);

/* Adds a sentence to the notes, once. */
void gs_ledger_note(gs_ledger *ledger, const char *note);

/* Rules out `pass` and `warn`. The first reason is kept. */
void gs_ledger_mark_inconclusive(gs_ledger *ledger, const char *reason);

/* Enters the `outcome` of the self-test on a PyTorch that gradsan was not tested with: "caught",
 * "missed", or why it could not run. */
void gs_ledger_self_test(gs_ledger *ledger, const char *version, const char *outcome);

/* Counts one attempt at a check of `graph`, which is -1 for the whole program. `reason` may be
 * NULL. */
void gs_ledger_check(gs_ledger *ledger, const char *name, int32_t graph, bool ran,
                     const char *reason);

/* Hears of the end of an optimizer step that the `step` check has followed. If the check did not
 * fail in it, that counts as a run, and makes up for earlier failures. */
void gs_ledger_step(gs_ledger *ledger);

/* Enters a judged comparison. `context_json` is an object with
 *   check, graph, step   as in the report
 *   against   as in the report, if it is not what the check's row says
 *   optimizer_step   as in the report, if it is not `step`
 *   tensors   for each of the comparison's: {name, kind, shape, internal}; an internal one is
 * entered only if it is wrong cause     the keys that a finding would have, such as its line
 *   lenient   if true, tensors that no verdict was reached on are left out
 *   rough     if true, the comparison has passed, and its figures replace no earlier ones
 *   warn_only if true, a fault counts as a warning
 *   vouches_for  graphs whose gradients this comparison of a whole step judges. A comparison of the
 *             `backward` check judges those of its own graph
 * Returns a JSON array of the findings that are new, or NULL on failure. */
char *gs_ledger_enter(gs_ledger *ledger, const gs_comparison *comparison, const char *context_json,
                      gradsan_error *error);

/* The report so far, or NULL on failure. */
char *gs_ledger_report(const gs_ledger *ledger, gradsan_error *error);

#endif
