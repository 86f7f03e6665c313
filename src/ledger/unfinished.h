/* The checks that should have run and did not finish, until a later one does their work. */
#ifndef GS_LEDGER_UNFINISHED_H
#define GS_LEDGER_UNFINISHED_H

#include "ledger/lists.h"
#include "report/coverage.h"

/* A check is of `graph`, which is -1 for none, and of `kernel`, which may be NULL. `part` tells
 * apart what is checked separately within those, such as layers or shapes; NULL is for any part. */

/* Enters a check that crashed (GS_COVERAGE_FAILED), ran out of time or memory, or could not compare
 * (GS_COVERAGE_UNREPEATABLE). It rules out `pass` and `warn`, unless it lacked memory and its row
 * allows that. `reason` is a phrase. */
void gs_ledger_unfinished(gs_ledger *ledger, const char *check, int32_t graph, const char *kernel,
                          const char *part, gs_coverage_status cause, const char *reason);

/* Hears that a check of the same thing has finished. */
void gs_ledger_finished(gs_ledger *ledger, const char *check, int32_t graph, const char *kernel,
                        const char *part);

/* Gives `coverage` its `unfinished`, if there are any. */
void gs_cover_unfinished(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger);

/* Writes why the unfinished checks of this `coverage` rule out `pass`, if they do. */
void gs_tell_unfinished(const gs_json *coverage, gs_text *why);

#endif
