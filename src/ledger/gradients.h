/* What has become of each gradient that each graph gave. Once judged, a gradient stays so. */
#ifndef GS_LEDGER_GRADIENTS_H
#define GS_LEDGER_GRADIENTS_H

#include "judge/comparison.h"
#include "ledger/lists.h"
#include "report/coverage.h"

/* In place of a graph: the gradient is a result of eager code. */
enum { GS_OF_EAGER_CODE = -2 };

/* Gives a status to gradients of `graph`, which is -1 for none. `labels_json` is an array of
 * {name, internal}. GS_COVERAGE_UNCHECKED only enters those that are new. False on failure. */
bool gs_ledger_cover(gs_ledger *ledger, int32_t graph, const char *labels_json,
                     gs_coverage_status status, gradsan_error *error);
void gs_cover_labels(gs_ledger *ledger, int32_t graph, const gs_json *labels,
                     gs_coverage_status status);

/* Takes the statuses of gradients from a judged comparison, whose context is as for
 * gs_ledger_enter. Its step counts as checked if it could vouch for one of them. */
void gs_cover_comparison(gs_ledger *ledger, const gs_comparison *comparison,
                         const gs_json *context);

/* The report's `coverage`. A gradient between two graphs counts only if it is left out, or if no
 * other was judged. */
gs_json *gs_ledger_coverage(gs_json_doc *doc, const gs_ledger *ledger);

/* Writes why the gradients that are left out rule out `pass`, if one has the `least` status
 * or a later one. */
void gs_tell_shortfall(const gs_ledger *ledger, gs_coverage_status least, gs_text *why);

#endif
