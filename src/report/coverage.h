/* A report's `coverage`: how many gradients were judged, and why each other one was not. */
#ifndef GS_REPORT_COVERAGE_H
#define GS_REPORT_COVERAGE_H

#include "report/report.h"

/* What became of a gradient. Where one has several fates, the later one here counts. */
typedef enum gs_fate {
    GS_FATE_TRUSTED,
    GS_FATE_JUDGED,
    GS_FATE_UNCHECKED,
    GS_FATE_OVERFLOW,
    GS_FATE_NOISE,
    GS_FATE_UNREPEATABLE,
    GS_FATE_TIME,
    GS_FATE_MEMORY,
    GS_FATE_FAILED,
    GS_FATE_UNRECORDED,
    GS_FATE_UNWATCHED
} gs_fate;

/* Whether a gradient with this fate rules out `pass`. */
bool gs_fate_blocks(gs_fate fate);

/* How a report spells it. */
const char *gs_fate_word(gs_fate fate);

/* Why such gradients were not judged, and what would close the gap, in sentences. */
const char *gs_fate_advice(gs_fate fate);

/* Gives the gradient of this name one more fate. `fates` is an object from names to fates. */
void gs_fates_add(gs_json_doc *doc, gs_json *fates, const char *name, gs_fate fate);

/* The coverage of one process with these fates and so many graphs. `fates` may be NULL. */
gs_json *gs_coverage_new(gs_json_doc *doc, const gs_json *fates, size_t graphs,
                         size_t graphs_judged);

/* Gives a coverage its `step_counts`. `last` counts only if a step was checked. */
void gs_coverage_set_steps(gs_json_doc *doc, gs_json *coverage, double seen, double checked,
                           double last);

/* An entry's `optimizer_step` or, as in the reports of earlier releases, its `step`; or NULL. */
const gs_json *gs_optimizer_step(const gs_json *entry);

/* Gives a coverage its `unfinished`, if there are any: a copy of one of each kind of `entries`. */
void gs_coverage_set_unfinished(gs_json_doc *doc, gs_json *coverage, const gs_json *entries);

/* Whether compiled code gave a gradient, there is a finding, or a check's failure rules out a pass;
 * and the same of a report's JSON text. */
bool gs_report_has_a_say(const gs_json *report);
bool gs_report_has_a_say_json(const char *json);

/* The coverage of all these reports, in which a name counts once for each subject. NULL unless
 * each of them has one. */
gs_json *gs_coverage_merge(gs_json_doc *doc, gs_json *const *reports, size_t count);

#endif
