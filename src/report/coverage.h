/* A report's `coverage`: how many gradients were judged, and why each other one was not. */
#ifndef GS_REPORT_COVERAGE_H
#define GS_REPORT_COVERAGE_H

#include "report/report.h"

/* What became of a gradient. Where one has several statuses, the later one here counts. */
typedef enum gs_coverage_status {
    GS_COVERAGE_TRUSTED,
    GS_COVERAGE_JUDGED,
    GS_COVERAGE_UNCHECKED,
    GS_COVERAGE_OVERFLOW,
    GS_COVERAGE_NOISE,
    GS_COVERAGE_OPAQUE,
    GS_COVERAGE_UNREPEATABLE,
    GS_COVERAGE_TIME,
    GS_COVERAGE_MEMORY,
    GS_COVERAGE_FAILED,
    GS_COVERAGE_UNRECORDED,
    GS_COVERAGE_UNWATCHED
} gs_coverage_status;

/* Whether a gradient with this status rules out `pass`. */
bool gs_coverage_blocks(gs_coverage_status status);

/* How a report spells it. */
const char *gs_coverage_word(gs_coverage_status status);

/* Why such gradients were not judged, and what would close the gap, in sentences. */
const char *gs_coverage_advice(gs_coverage_status status);

/* Gives the gradient of this name one more status. `statuses` is an object from names to statuses.
 */
void gs_statuses_add(gs_json_doc *doc, gs_json *statuses, const char *name,
                     gs_coverage_status status);

/* The coverage of one process with these statuses and so many graphs. `statuses` may be NULL. */
gs_json *gs_coverage_new(gs_json_doc *doc, const gs_json *statuses, size_t graphs,
                         size_t graphs_judged);

/* Gives a coverage its `step_counts`. `last` counts only if a step was checked. */
void gs_coverage_set_steps(gs_json_doc *doc, gs_json *coverage, double seen, double checked,
                           double last);

/* An entry's `optimizer_step` or, as in the reports of earlier releases, its `step`; or NULL. */
const gs_json *gs_optimizer_step(const gs_json *entry);

/* Gives a coverage its `unfinished`, if there are any: a copy of one of each kind of `entries`. */
void gs_coverage_set_unfinished(gs_json_doc *doc, gs_json *coverage, const gs_json *entries);

/* Whether a gradient was counted, there is a finding, or a check's failure rules out a pass;
 * and the same of a report's JSON text. */
bool gs_report_has_results(const gs_json *report);
bool gs_report_has_results_json(const char *json);

/* The coverage of all these reports, in which a name counts once for each subject. NULL unless
 * each of them has one. */
gs_json *gs_coverage_merge(gs_json_doc *doc, gs_json *const *reports, size_t count);

#endif
