/* Making and rendering reports in tests. */
#ifndef GS_TESTS_REPORT_SUPPORT_H
#define GS_TESTS_REPORT_SUPPORT_H

#include "check.h"
#include "render/render.h"

#include <stdlib.h>

static gs_json_doc *doc;

/* A new report with the members of an object, written with ' for ". */
static inline gs_json *report_with(const char *command, const char *verdict, const char *members) {
    gs_text text = {0};
    for (const char *next = members; *next; next++) {
        gs_text_append(&text, *next == '\'' ? "\"" : next, 1);
    }
    const gs_json *extra = gs_json_parse(doc, text.data, text.length, NULL);
    gs_text_free(&text);
    CHECK(extra != NULL);
    gs_json *report = gs_report_new(doc, command, "case.py");
    gs_json_set_string(doc, report, "verdict", verdict);
    for (size_t i = 0; i < gs_json_count(extra); i++) {
        gs_json_set(doc, report, gs_json_key_at(extra, i), gs_json_copy(doc, gs_json_at(extra, i)));
    }
    return report;
}

static inline char *rendered(const gs_json *report, gs_report_format format) {
    gs_text text = {0};
    gs_report_render(&text, report, format, NULL);
    return gs_text_take(&text, NULL);
}

#endif
