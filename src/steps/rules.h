/* The rules of the `step` check, on what happens between the backward pass and the update.
 *
 * The Python package reads the tensors. What the rules conclude are facts, as ledger/facts.h lists
 * them. Throughout this folder a `site` is {file, line, source, module} or null, and `tensors` maps
 * each name to [dtype, shape]. Returned strings are JSON, for the caller to free, and NULL on
 * failure. Nothing here is thread-safe. */
#ifndef GS_STEPS_RULES_H
#define GS_STEPS_RULES_H

#include "judge/wording.h"

/* After so many steps, what has not happened yet counts as never happening. */
enum { GS_PATIENCE_STEPS = 2048 };

/* Bits, in the order in which a report lists their mechanisms. */
typedef enum gs_step_rule {
    GS_RULE_CLEARED = 1,
    GS_RULE_CLIPPED = 2,
    GS_RULE_FROZEN = 4,
    GS_RULE_NARROW_SUM = 8,
    GS_RULE_NO_GRADIENT = 16,
    GS_RULE_NON_FINITE = 32,
    GS_RULE_RECOMPUTED = 64,
    GS_RULE_STALE = 128,
    GS_RULE_UNCLEARED = 256,
    GS_RULE_UNSYNCED = 512
} gs_step_rule;

/* An array with the mechanism of each of these rules. */
gs_json *gs_rule_mechanisms(gs_json_doc *doc, uint32_t rules);

/* The cause of a finding under the rule. `words` fill in `pattern`, or if that is NULL the rule's
 * own message. Its `{names}` are those of `tensors`. */
gs_json *gs_rule_cause(gs_json_doc *doc, gs_step_rule rule, const gs_json *site,
                       const char *pattern, gs_json *words, const gs_json *tensors);

/* The fact that these tensors break the rule at a step: a context as for gs_ledger_enter, whose
 * tensors also have a `dtype`. With a `note` they all get its `verdict`. Without one, each needs
 * gs_violation_measure. */
gs_json *gs_violation(gs_json_doc *doc, gs_step_rule rule, int64_t step, gs_json *cause,
                      const gs_json *tensors);
void gs_violation_measure(gs_json_doc *doc, gs_json *violation, size_t tensor, double norm,
                          double reference_norm, double distance);

/* Appends to `facts` that a rule could not tell: "whether ...". */
void gs_add_undecided(gs_json_doc *doc, gs_json *facts, const char *reason);

/* Appends a sentence for the report, which may rule out a pass. */
void gs_add_note(gs_json_doc *doc, gs_json *facts, const char *text, bool blocks_pass);

/* gs_violation, with the rule's own message. */
char *gs_violation_json(gs_step_rule rule, int64_t step, const char *site, const char *tensors,
                        const char *words, gradsan_error *error);

#endif
