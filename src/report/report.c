/* Making a report, and accepting one from outside. */
#include "report/report.h"

#include "io/file.h"
#include "judge/verdict.h"

static const size_t max_report_bytes = (size_t)1 << 30;
static const char *const required_lists[] = {"checks", "tensors", "findings", "hazards"};

gs_json *gs_report_new(gs_json_doc *doc, const char *command, const char *subject) {
    gs_json *report = gs_json_object(doc);
    gs_json_set_integer(doc, report, "schema", GS_REPORT_SCHEMA);
    gs_json_set_string(doc, report, "gradsan", GRADSAN_VERSION);
    gs_json_set_string(doc, report, "command", command);
    gs_json_set_string(doc, report, "subject", subject);
    gs_json_set_string(doc, report, "verdict", gradsan_verdict_name(GRADSAN_INCONCLUSIVE));
    gs_json *environment = gs_json_set(doc, report, "environment", gs_json_object(doc));
    gs_json_set_string(doc, environment, "torch", NULL);
    gs_json_set_string(doc, environment, "device", NULL);
    for (size_t i = 0; i < GS_COUNT(required_lists); i++) {
        gs_json_set(doc, report, required_lists[i], gs_json_array(doc));
    }
    return report;
}

gradsan_verdict gs_report_verdict(const gs_json *entry) {
    int verdict = gs_verdict_named(gs_json_get_string(entry, "verdict", ""));
    return verdict < 0 ? GRADSAN_INCONCLUSIVE : (gradsan_verdict)verdict;
}

void gs_report_set_verdict(gs_json_doc *doc, gs_json *report, gradsan_verdict verdict,
                           const char *reason) {
    gs_json_set_string(doc, report, "verdict", gradsan_verdict_name(verdict));
    gs_json_set_string(doc, report, "reason", reason);
}

static bool refuse(gradsan_error *error, const char *key, const char *expected) {
    return gs_fail(error, GRADSAN_BAD_FORMAT, "not a gradsan report: \"%s\" must be %s", key,
                   expected);
}

static bool is_list_of_objects(const gs_json *list) {
    for (size_t i = 0; i < gs_json_count(list); i++) {
        if (gs_json_type_of(gs_json_at(list, i)) != GS_JSON_OBJECT) {
            return false;
        }
    }
    return gs_json_type_of(list) == GS_JSON_ARRAY;
}

static bool validate(const gs_json *report, gradsan_error *error) {
    int64_t schema = 0;
    if (!gs_json_as_integer(gs_json_get(report, "schema"), &schema) || schema < 1) {
        return refuse(error, "schema", "a version number");
    }
    if (schema > GS_REPORT_SCHEMA) {
        return gs_fail(error, GRADSAN_BAD_FORMAT,
                       "the report has schema %lld, but gradsan %s reads only schema %d; upgrade "
                       "gradsan to open it",
                       (long long)schema, GRADSAN_VERSION, GS_REPORT_SCHEMA);
    }
    if (gs_verdict_named(gs_json_get_string(report, "verdict", "")) < 0) {
        return refuse(error, "verdict", "pass, warn, fault or inconclusive");
    }
    if (gs_json_type_of(gs_json_get(report, "environment")) != GS_JSON_OBJECT) {
        return refuse(error, "environment", "an object");
    }
    for (size_t i = 0; i < GS_COUNT(required_lists); i++) {
        if (!is_list_of_objects(gs_json_get(report, required_lists[i]))) {
            return refuse(error, required_lists[i], "a list of objects");
        }
    }
    return true;
}

gs_json *gs_report_parse(gs_json_doc *doc, const char *bytes, size_t length, gradsan_error *error) {
    gs_json *report = gs_json_parse(doc, bytes, length, error);
    return report && validate(report, error) ? report : NULL;
}

gs_json *gs_report_load(gs_json_doc *doc, const char *path, gradsan_error *error) {
    gs_text bytes = {0};
    gs_json *report = NULL;
    if (gs_file_read(path, max_report_bytes, &bytes, error)) {
        gradsan_error cause = {0};
        report = gs_report_parse(doc, bytes.data, bytes.length, &cause);
        if (!report) {
            gs_fail(error, cause.status, "%s: %s", path, cause.message);
        }
    }
    gs_text_free(&bytes);
    return report;
}
