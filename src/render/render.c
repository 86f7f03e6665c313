#include "render/render.h"

#include "io/file.h"
#include "render/junit.h"
#include "render/media/html.h"
#include "render/media/terminal.h"
#include "render/sections/sections.h"

#include <locale.h>
#include <string.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

typedef void writer(gs_page *page, const gs_json *content);

/* Writes in the C locale, since a host's decimal comma would break the SVG. */
static void write_page(gs_text *out, const gs_medium *medium, const gs_style *style, writer *write,
                       const gs_json *content) {
    locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!neutral) {
        out->failed = true;
        return;
    }
    locale_t before = uselocale(neutral);
    gs_page page = gs_page_open(medium, out, style);
    write(&page, content);
    gs_page_close(&page);
    (void)uselocale(before);
    freelocale(neutral);
}

static void write_html(gs_page *page, const gs_json *report) {
    gs_html_begin(page,
                  gs_pair(page, gs_verdict_label(page, report), ": ", gs_title(page, report)));
    gs_tell_report(page, report);
    gs_html_end(page, report);
}

void gs_report_render(gs_text *out, const gs_json *report, gs_report_format format,
                      const gs_style *style) {
    switch (format) {
    case GS_REPORT_JSON:
        gs_json_write(out, report, true);
        gs_text_add(out, "\n");
        break;
    case GS_REPORT_JUNIT:
        write_page(out, &gs_terminal, NULL, gs_write_junit, report);
        break;
    case GS_REPORT_HTML:
        write_page(out, &gs_html, NULL, write_html, report);
        break;
    default:
        write_page(out, &gs_terminal, style, gs_tell_report, report);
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
    const gs_json *report = gs_report_parse(doc, json, json ? strlen(json) : 0, error);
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
    const gs_json *report = gs_report_parse(doc, json, json ? strlen(json) : 0, error);
    bool saved = report && is_format(format, error) &&
                 gs_report_save(report, (gs_report_format)format, path, error);
    gs_json_doc_free(doc);
    return saved;
}

char *gs_finding_render_json(const char *json, int width, bool colour, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *finding = gs_json_parse(doc, json, json ? strlen(json) : 0, error);
    char *string = NULL;
    if (finding) {
        gs_text text = {0};
        write_page(&text, &gs_terminal, &(gs_style){colour, width}, gs_tell_cause, finding);
        string = take(&text, error);
    }
    gs_json_doc_free(doc);
    return string;
}
