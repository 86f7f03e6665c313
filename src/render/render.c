#include "render/render.h"

#include "render/escape.h"
#include "render/github.h"
#include "render/junit.h"
#include "render/media/html.h"
#include "render/media/terminal.h"
#include "render/sections/sections.h"
#include "report/redact.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

enum { WIDEST = 1000 };

const struct gs_saved_format gs_saved_formats[3] = {
    {"json", GS_REPORT_JSON}, {"html", GS_REPORT_HTML}, {"junit", GS_REPORT_JUNIT}};

bool gs_is_terminal(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

bool gs_wants_colour(int descriptor) {
    const char *refusal = getenv("NO_COLOR");
    return gs_is_terminal(descriptor) && !(refusal && refusal[0]);
}

int gs_terminal_width(int descriptor) {
    const char *stated = getenv("COLUMNS");
    long width = stated ? strtol(stated, NULL, 10) : 0;
    struct winsize size;
    if (width <= 0 && ioctl(descriptor, TIOCGWINSZ, &size) == 0) {
        width = size.ws_col;
    }
    if (width <= 0) {
        return GS_DEFAULT_WIDTH;
    }
    return width < GS_NARROWEST ? GS_NARROWEST : width > WIDEST ? WIDEST : (int)width;
}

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

static void write_text(gs_text *out, const gs_style *style, writer *write, const gs_json *content) {
    gs_text text = {0};
    write_page(&text, &gs_terminal, style, write, content);
    gs_add_for_log(out, text.data ? text.data : "");
    out->failed |= text.failed;
    gs_text_free(&text);
}

static void write_html(gs_page *page, const gs_json *report) {
    gs_html_begin(page,
                  gs_pair(page, gs_verdict_label(page, report), ": ", gs_title(page, report)));
    gs_tell_report(page, report);
    gs_html_end(page, report);
}

static void render(gs_text *out, const gs_json *whole, gs_report_format format,
                   const gs_style *style, bool stores) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_report_redacted(doc, whole, stores);
    out->failed |= gs_json_failed(doc);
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
    case GS_REPORT_ANNOTATIONS:
        write_page(out, &gs_terminal, NULL, gs_write_annotations, report);
        break;
    case GS_REPORT_SUMMARY:
        write_page(out, &gs_terminal, NULL, gs_write_summary, report);
        break;
    default:
        write_text(out, style, gs_tell_report, report);
    }
    gs_json_doc_free(doc);
}

void gs_report_render(gs_text *out, const gs_json *report, gs_report_format format,
                      const gs_style *style) {
    render(out, report, format, style, format != GS_REPORT_TEXT);
}

void gs_report_render_stored(gs_text *out, const gs_json *report, gs_report_format format) {
    render(out, report, format, NULL, true);
}

char *gs_report_render_json(const char *json, gs_report_format format, int width, bool colour,
                            gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_report_parse(doc, json, strlen(json), error);
    char *string = NULL;
    if (report) {
        gs_text text = {0};
        gs_report_render(&text, report, format, &(gs_style){colour, width});
        string = gs_text_take(&text, error);
    }
    gs_json_doc_free(doc);
    return string;
}

char *gs_finding_render_json(const char *json, int width, bool colour, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *finding = gs_json_parse(doc, json, strlen(json), error);
    char *string = NULL;
    if (finding) {
        finding = gs_report_redacted(doc, finding, false);
        gs_text text = {.failed = gs_json_failed(doc)};
        write_text(&text, &(gs_style){colour, width}, gs_tell_cause, finding);
        string = gs_text_take(&text, error);
    }
    gs_json_doc_free(doc);
    return string;
}
