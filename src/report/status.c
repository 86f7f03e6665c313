/* The exit status that each command derives from its report. */
#include "report/accept.h"
#include "report/query.h"

#include <string.h>

enum { EXIT_CLEAN, EXIT_FOUND, EXIT_BAD_INPUT, EXIT_INCONCLUSIVE, EXIT_SIGNAL_BASE = 128 };

int gs_verdict_exit_status(gradsan_verdict verdict, bool strict) {
    if (verdict == GRADSAN_INCONCLUSIVE) {
        return EXIT_INCONCLUSIVE;
    }
    return verdict == GRADSAN_FAULT || (verdict == GRADSAN_WARN && strict) ? EXIT_FOUND
                                                                           : EXIT_CLEAN;
}

/* The script's own status as a shell shows it. Python gives death by a signal a negative one. */
static int script_status(const gs_json *report) {
    int64_t status = 0;
    if (!gs_json_as_integer(gs_json_get(report, "script_exit"), &status) || status == 0) {
        return EXIT_CLEAN;
    }
    if (status < 0 && status > -EXIT_SIGNAL_BASE) {
        return EXIT_SIGNAL_BASE - (int)status;
    }
    return status > 0 && status <= UINT8_MAX ? (int)status : EXIT_FOUND;
}

static int status_by_command(const gs_json *report, bool strict) {
    int by_verdict = gs_verdict_exit_status(gs_unaccepted_verdict(report), strict);
    int otherwise = by_verdict == EXIT_INCONCLUSIVE ? EXIT_INCONCLUSIVE : EXIT_CLEAN;
    if (gs_is(report, "command", "run")) {
        return script_status(report) ? script_status(report) : by_verdict;
    }
    if (gs_is(report, "command", "fix")) {
        const gs_json *worst = gs_json_at(gs_list(report, "findings"), 0);
        bool cured =
            gs_count_true(gs_list(report, "workarounds"), "cures") && !gs_is_incurable(worst);
        return cured ? otherwise : by_verdict;
    }
    if (gs_is(report, "command", "converge")) {
        const gs_json *convergence = gs_json_get(report, "convergence");
        return gs_is(convergence, "verdict", "worse") ? EXIT_FOUND : otherwise;
    }
    if (gs_is(report, "command", "repro")) {
        if (gs_json_count(gs_list(gs_json_get(report, "repro"), "files"))) {
            return EXIT_CLEAN;
        }
        /* With a finding but no files, the command failed to say anything. */
        return gs_report_verdict(report) == GRADSAN_PASS ? EXIT_FOUND : EXIT_INCONCLUSIVE;
    }
    if (gs_is(report, "command", "versions")) {
        return gs_count_equal(gs_list(report, "versions"), "verdict", "fault") ? EXIT_FOUND
                                                                               : by_verdict;
    }
    if (gs_is(report, "command", "audit")) {
        const gs_json *audit = gs_list(report, "audit");
        otherwise = gs_count_true(audit, "may_be_new") ? EXIT_INCONCLUSIVE : otherwise;
        return gs_count_true(audit, "new") ? EXIT_FOUND : otherwise;
    }
    return gs_is(report, "command", "demo") ? EXIT_CLEAN : by_verdict;
}

int gs_report_exit_status(const gs_json *report, bool strict) {
    int status = status_by_command(report, strict);
    bool complete = gs_json_get_bool(report, "complete", true);
    return status == EXIT_CLEAN && !complete ? EXIT_INCONCLUSIVE : status;
}

int gs_report_exit_status_json(const char *json, bool strict) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = json ? gs_report_parse(doc, json, strlen(json), NULL) : NULL;
    int status = report ? gs_report_exit_status(report, strict) : EXIT_BAD_INPUT;
    gs_json_doc_free(doc);
    return status;
}
