/* What a baseline knows: its findings, each once, and how wrong their tensors were. */
#ifndef GS_REPORT_KNOWN_H
#define GS_REPORT_KNOWN_H

#include "report/report.h"

/* The findings by kind, as gs_group gives them: many ranks or tests may have the same one. And an
 * array with the first of each kind. */
gs_json *gs_group_findings(gs_json_doc *doc, const gs_json *findings);
gs_json *gs_distinct_findings(gs_json_doc *doc, const gs_json *findings);

/* A new object with the keys that tell which finding this is. */
gs_json *gs_brief_finding(gs_json_doc *doc, const gs_json *finding);

/* The report's distinct findings in brief, each with what gs_known_error needs. */
gs_json *gs_known_findings(gs_json_doc *doc, const gs_json *report);

/* The largest error that one of those had in this tensor, or in its like in another copy of the
 * block. Infinite if it was NaN or is not on record; -1 if the finding did not reach it. */
double gs_known_error(const gs_json *known, const char *name);

/* An index of the report's tensors. With it, gs_worst_tensor gives the worst entry of any rank for
 * a tensor that a finding names, or NULL. */
gs_json *gs_index_tensors(gs_json_doc *doc, const gs_json *report);
const gs_json *gs_worst_tensor(const gs_json *index, const gs_json *finding, const char *name);

/* The name of each tensor that a finding affects, and then NULL. */
const char *gs_affected_at(const gs_json *finding, size_t place);

/* A tensor's error. NaN and infinity, which are stored as null, count as infinite. */
double gs_error_of(const gs_json *tensor);

#endif
