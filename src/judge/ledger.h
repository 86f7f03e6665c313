/* Gathers what the checks found, over graphs and steps, into one report with one verdict.
 *
 * Arguments named `*_json` are JSON text, and returned strings are the caller's to free, because
 * the caller is the Python package. A ledger's size is bounded by its tensors, graphs and hazards,
 * not by the number of steps. It is not thread-safe. */
#ifndef GS_JUDGE_LEDGER_H
#define GS_JUDGE_LEDGER_H

#include "io/json.h"
#include "judge/trial.h"

typedef struct gs_ledger {
    gs_json_doc *doc;
    gs_json *report;
    gs_json *places;   /* for each list that is searched by name, the place of each name */
    gs_json *required; /* the checks that `pass` cannot do without */
    const char *doubt;
    uint32_t attempts;
} gs_ledger;

gs_ledger *gs_ledger_new(const char *command, const char *subject, gradsan_error *error);
void gs_ledger_free(gs_ledger *ledger);

/* Adds a sentence to the notes, once. */
void gs_ledger_note(gs_ledger *ledger, const char *note);

/* Rules out `pass` and `warn`. The first reason is kept. */
void gs_ledger_doubt(gs_ledger *ledger, const char *reason);

/* Counts one attempt at a check of `graph`, which is -1 for the whole program. A `required` check
 * that never runs rules out `pass`. `reason` may be NULL. */
void gs_ledger_check(gs_ledger *ledger, const char *name, int32_t graph, bool ran, bool required,
                     const char *reason);

/* Enters a judged trial. `context_json` is an object with
 *   check, against, graph, step   as in the report
 *   tensors   for each of the trial's: {name, kind, shape, internal}; an internal one is entered
 *             only if it is wrong
 *   cause     the keys that a finding would have, such as its line
 *   lenient   if true, tensors that no verdict was reached on are left out
 *   rough     if true, the trial has passed, and its figures replace no earlier ones
 *   warn_only if true, a fault counts as a warning
 * Returns a JSON array of the findings that are new, or NULL on failure. */
char *gs_ledger_enter(gs_ledger *ledger, const gs_trial *trial, const char *context_json,
                      gradsan_error *error);

/* Enters or updates the hazards of `graph`. With a `step` of 0 or more, each one's history grows.
 * Returns a JSON array of those that have just begun to grow towards a fault, or NULL on failure.
 */
char *gs_ledger_hazards(gs_ledger *ledger, int32_t graph, int64_t step, const char *hazards_json,
                        gradsan_error *error);

/* The report so far, or NULL on failure. */
char *gs_ledger_report(const gs_ledger *ledger, gradsan_error *error);

/* ---- Shared by the ledger's files ---- */

/* A list of the report, made if it is missing. */
gs_json *gs_ledger_list(gs_ledger *ledger, const char *key);

/* The entry that was added to that list under `name`, or NULL. */
gs_json *gs_ledger_find(const gs_ledger *ledger, const char *list, const char *name);

/* Returns `entry`. */
gs_json *gs_ledger_add(gs_ledger *ledger, const char *list, const char *name, gs_json *entry);

/* Whether a series of `length` points takes one at `step`, given the last one's. Long series take
 * points ever more rarely, so they grow only as the logarithm of the steps. */
bool gs_series_takes(size_t length, double last_step, double step);

/* Sorts a copy of the report's hazards, and leaves at most three of them notable. */
void gs_rank_hazards(gs_json_doc *doc, gs_json *hazards);

#endif
