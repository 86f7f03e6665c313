/* The ways out of a report: as a string or a file, from a tree or from JSON text. */
#include "io/file.h"
#include "report/query.h"

#include <string.h>

enum { EXIT_BAD_INPUT = 2 };

static void render_finding(gs_text *out, const gs_json *finding) {
    gs_text_format(out, "%s in %s: %s\n", gs_json_get_string(finding, "verdict", "hazard"),
                   gs_json_get_string(finding, "tensor", "the program"),
                   gs_json_get_string(finding, "message", ""));
}

void gs_report_render(gs_text *out, const gs_json *report, gs_report_format format,
                      const gs_style *style) {
    (void)style;
    if (format == GS_REPORT_JSON) {
        gs_json_write(out, report, true);
        gs_text_add(out, "\n");
        return;
    }
    gs_text_format(out, "%s  %s\n", gradsan_verdict_name(gs_report_verdict(report)),
                   gs_json_get_string(report, "reason", ""));
    const gs_json *findings = gs_list(report, "findings");
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        render_finding(out, gs_json_at(findings, i));
    }
}

bool gs_report_save(const gs_json *report, gs_report_format format, const char *path,
                    gradsan_error *error) {
    gs_text text = {0};
    gs_report_render(&text, report, format, NULL);
    bool saved =
        text.failed ? gs_no_memory(error) : gs_file_write(path, text.data, text.length, error);
    gs_text_free(&text);
    return saved;
}

typedef gs_json *parser(gs_json_doc *doc, const char *bytes, size_t length, gradsan_error *error);

static gs_json *parse_with(parser *parse, gs_json_doc *doc, const char *json,
                           gradsan_error *error) {
    if (!doc) {
        gs_no_memory(error);
        return NULL;
    }
    return parse(doc, json ? json : "", json ? strlen(json) : 0, error);
}

static bool is_format(int format, gradsan_error *error) {
    return (format >= GS_REPORT_TEXT && format <= GS_REPORT_HTML) ||
           gs_fail(error, GRADSAN_BAD_ARGUMENT, "there is no report format number %d", format);
}

static char *take(gs_text *text, gradsan_error *error) {
    char *string = gs_text_take(text);
    if (!string) {
        gs_no_memory(error);
    }
    return string;
}

char *gs_report_render_json(const char *json, int format, int width, bool colour,
                            gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = parse_with(gs_report_parse, doc, json, error);
    char *string = NULL;
    if (report && is_format(format, error)) {
        gs_text text = {0};
        gs_report_render(&text, report, (gs_report_format)format, &(gs_style){colour, width});
        string = take(&text, error);
    }
    gs_json_doc_free(doc);
    return string;
}

bool gs_report_save_json(const char *json, int format, const char *path, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = parse_with(gs_report_parse, doc, json, error);
    bool saved = report && is_format(format, error) &&
                 gs_report_save(report, (gs_report_format)format, path, error);
    gs_json_doc_free(doc);
    return saved;
}

int gs_report_exit_status_json(const char *json, bool strict) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = parse_with(gs_report_parse, doc, json, NULL);
    int status = report ? gs_report_exit_status(report, strict) : EXIT_BAD_INPUT;
    gs_json_doc_free(doc);
    return status;
}

char *gs_finding_render_json(const char *finding_json, int width, bool colour,
                             gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *finding = parse_with(gs_json_parse, doc, finding_json, error);
    char *string = NULL;
    if (finding) {
        gs_text text = {0};
        (void)width;
        (void)colour;
        render_finding(&text, finding);
        string = take(&text, error);
    }
    gs_json_doc_free(doc);
    return string;
}
