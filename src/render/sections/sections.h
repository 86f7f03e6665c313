/* What a report tells, section by section. A section whose keys the report lacks tells nothing. */
#ifndef GS_RENDER_SECTIONS_H
#define GS_RENDER_SECTIONS_H

#include "render/wording.h"

/* Every section, in order. */
void gs_tell_report(gs_page *page, const gs_json *report);

void gs_tell_coverage(gs_page *page, const gs_json *report);
void gs_tell_next(gs_page *page, const gs_json *report);
void gs_tell_parts(gs_page *page, const gs_json *report);
void gs_tell_story(gs_page *page, const gs_json *report);
void gs_tell_tensors(gs_page *page, const gs_json *report);
void gs_tell_sides(gs_page *page, const gs_json *report);
void gs_tell_differences(gs_page *page, const gs_json *report);
void gs_tell_findings(gs_page *page, const gs_json *report);
void gs_tell_acceptance(gs_page *page, const gs_json *report);
void gs_tell_gone(gs_page *page, const gs_json *report);
void gs_tell_hazards(gs_page *page, const gs_json *report);
void gs_tell_training(gs_page *page, const gs_json *report);
void gs_tell_cures(gs_page *page, const gs_json *report);
void gs_tell_convergence(gs_page *page, const gs_json *report);
void gs_tell_repro(gs_page *page, const gs_json *report);
void gs_tell_versions(gs_page *page, const gs_json *report);
void gs_tell_audit(gs_page *page, const gs_json *report);
void gs_tell_sweep(gs_page *page, const gs_json *report);
void gs_tell_checks(gs_page *page, const gs_json *report);
void gs_tell_notes(gs_page *page, const gs_json *report);
void gs_tell_environment(gs_page *page, const gs_json *report);

/* One finding, or one hazard. */
void gs_tell_cause(gs_page *page, const gs_json *cause);
/* "Split rounding", or "Fault in conv.weight". */
const char *gs_cause_name(gs_page *page, const gs_json *cause);

/* "FAULT", "gradsan check case.py", and the result in one phrase. */
const char *gs_verdict_label(gs_page *page, const gs_json *report);
const char *gs_title(gs_page *page, const gs_json *report);
const char *gs_headline(gs_page *page, const gs_json *report);

/* Each section's candidate for the headline; NULL if it has none. */
const char *gs_tensors_headline(gs_page *page, const gs_json *report);
const char *gs_cures_headline(gs_page *page, const gs_json *report);
const char *gs_convergence_headline(gs_page *page, const gs_json *report);
const char *gs_repro_headline(gs_page *page, const gs_json *report);
const char *gs_versions_headline(gs_page *page, const gs_json *report);
const char *gs_comparison_headline(gs_page *page, const gs_json *report);
const char *gs_audit_headline(gs_page *page, const gs_json *report);

/* "error 37 %, rounding explains 0.04 %", and what those figures do not tell. */
const char *gs_error_phrase(gs_page *page, const gs_json *tensor);
const char *gs_passing_phrase(gs_page *page, const gs_json *tensor); /* for one that has passed */
const char *gs_tensor_note(gs_page *page, const gs_json *tensor);

/* Whether a version passes that is later than all that have the fault. */
const gs_json *gs_recommended_cure(const gs_json *workarounds); /* or NULL */
bool gs_is_gone_upstream(const gs_json *report);

#endif
