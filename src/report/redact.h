/* Taking secrets out of a report, on its way to a terminal or a file. */
#ifndef GS_REPORT_REDACT_H
#define GS_REPORT_REDACT_H

#include "json/json.h"

/* A copy of a report, or of one of its entries, with what looks like a secret masked. If it is to
 * be stored, its command lines also lose their values, as report/command_line.h describes, and so
 * do the messages that it quotes. Test gs_json_failed before the copy is used. */
gs_json *gs_report_redacted(gs_json_doc *doc, const gs_json *report, bool stores);

#endif
