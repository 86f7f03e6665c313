/* Changes to a report that is already made, by rules that several commands share. */
#ifndef GS_REPORT_AMEND_H
#define GS_REPORT_AMEND_H

#include "report/report.h"

/* Gives `to` a deep copy of the member that `from` has under `key`; null if it has none. */
void gs_copy_member(gs_json_doc *doc, gs_json *to, const gs_json *from, const char *key);
/* The same of each member that it has. */
void gs_take_members(gs_json_doc *doc, gs_json *to, const gs_json *from);

/* Sets a tensor's counts of NaN and infinity, and its largest error. */
void gs_set_counts(gs_json_doc *doc, gs_json *entry, const gradsan_stats *stats);

/* A list of the report or of an entry, made if it is missing. */
gs_json *gs_report_list(gs_json_doc *doc, gs_json *report, const char *key);

/* Appends a string to a list that lacks it. */
void gs_add_once(gs_json_doc *doc, gs_json *list, const char *string);

/* Adds a sentence to the notes, once. An empty one, or NULL, adds nothing. */
void gs_report_add_note(gs_json_doc *doc, gs_json *report, const char *sentence);

/* The same, for a sentence that the call frees. */
void gs_report_take_note(gs_json_doc *doc, gs_json *report, gs_text *sentence);

/* Rules out `pass` and `warn` for this reason. A fault stays one, and keeps it as its `doubt`. */
void gs_report_mark_inconclusive(gs_json_doc *doc, gs_json *report, const char *reason);

/* Marks the work as unfinished. A fault that was found stays one; any better verdict has not been
 * earned, and becomes `inconclusive` for this reason. */
void gs_report_cut_short(gs_json_doc *doc, gs_json *report, const char *reason);

/* Lets the report's `convergence` overrule its check: training `worse` is a fault. A flat
 * loss gets a note. */
void gs_report_conclude_training(gs_json_doc *doc, gs_json *report);

/* Takes out what no change to the compiler could cure, and lets the rest give the verdict. */
void gs_report_blame_compiler(gs_json_doc *doc, gs_json *report);

/* Amends the report of a program under a cure, so that `pass` means that the cure works. A pass
 * says nothing if no graph was compiled, or if the cure keeps a telling check from running. */
void gs_report_conclude_cure(gs_json_doc *doc, gs_json *report, const gs_json *uncured);

/* ---- The same as JSON text, for the Python package. Free results with gs_free. ---- */

typedef void gs_amendment(gs_json_doc *doc, gs_json *report, const char *argument);
char *gs_report_amended(gs_amendment *amend, const char *json, const char *argument,
                        gradsan_error *error);

char *gs_report_cut_short_json(const char *json, const char *reason, gradsan_error *error);

#endif
