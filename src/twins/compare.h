/* The `eager` check of a script: judges what the optimizers got in one launch against another. */
#ifndef GS_TWINS_COMPARE_H
#define GS_TWINS_COMPARE_H

#include "json/json.h"

/* `request` is an object with three lists of pairs of folders, each pair `[value, reference]`:
 *
 *   pairs     the launches to judge. A tensor is wrong only if it is so in each pair
 *   repeats   launches that should be equal. From the step at which they are not, nothing is wrong
 *   floors    launches that differ only by rounding
 *
 * and with `precision`, a dtype's name; `against`, as in the report; and `cause`, the keys of a
 * finding. Unless that has a line, a finding gets the one that first reads its worst tensor.
 * `warn_only` is as in ledger.h.
 *
 * The result has the `tensors` that are wrong, their `findings`, and:
 *
 *   doubt      a sentence on why the comparison cannot support a pass and what to do, or null
 *   left_out   otherwise a sentence on the steps that could not be compared, or null
 *   misaligned whether either is because the two sides drew other random numbers
 *
 * Rounding grows from step to step, so a later step that cannot be compared is only left out. There
 * is doubt if that happens before an optimizer's gradients have been compared once, if the sides
 * take other steps, or if no gradient is compared at all. */
gs_json *gs_twins_compare(gs_json_doc *doc, const gs_json *request);

/* Adds such a result to a report, as its `eager` check. A `doubt` rules out a pass. */
void gs_twins_join(gs_json_doc *doc, gs_json *report, const char *result_json);

/* The same as JSON text, for the Python package. Free results with gs_free. */
char *gs_twins_compare_json(const char *request, gradsan_error *error);
char *gs_twins_join_json(const char *report, const char *result, gradsan_error *error);

#endif
