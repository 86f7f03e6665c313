#include "report/failure.h"

#include "report/amend.h"
#include "report/query.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The failure comes before any other reason, which it may well have caused. */
void gs_report_note_failure(gs_json_doc *doc, gs_json *report, const char *reason) {
    const char *other = gs_report_blocker(report);
    if (other && strstr(other, reason)) {
        return;
    }
    gs_text both = {0};
    gs_text_format(&both, "%s%s%s", reason, other ? " " : "", other ? other : "");
    gs_report_mark_inconclusive(doc, report, both.failed ? reason : both.data);
    gs_text_free(&both);
}

void gs_report_note_exit(gs_json_doc *doc, gs_json *report) {
    double status = gs_json_get_number(report, "script_exit", 0);
    if (status != 0) {
        char reason[96];
        (void)snprintf(reason, sizeof reason, "The job %s %.15g.",
                       status < 0 ? "was ended by signal" : "failed with status", fabs(status));
        gs_report_note_failure(doc, report, reason);
    }
}

char *gs_report_note_failure_json(const char *json, const char *reason, gradsan_error *error) {
    return gs_report_amended(gs_report_note_failure, json, reason, error);
}
