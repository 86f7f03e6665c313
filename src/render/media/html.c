#include "render/media/html.h"

#include "render/escape.h"

#include <string.h>

const char *gs_html_escaped(gs_page *page, const char *text) {
    gs_text markup = {0};
    gs_add_markup(&markup, text ? text : "", "");
    return gs_keep(page, &markup);
}

const char *gs_html_class(gs_tone tone) {
    static const char *const classes[] = {[GS_PLAIN] = "plain",
                                          [GS_MUTED] = "muted",
                                          [GS_GOOD] = "good",
                                          [GS_WARN] = "warn",
                                          [GS_BAD] = "bad"};
    return classes[tone];
}

/* Only a web address becomes a link: a report from elsewhere could hold a javascript: one. */
static void add_span(gs_page *page, gs_span span) {
    static const char scheme[] = "https://";
    gs_add_markup(page->out, span.text, "");
    if (!span.url) {
        return;
    }
    const char *url = gs_html_escaped(page, span.url);
    if (strncmp(url, scheme, strlen(scheme)) == 0) {
        gs_text_format(page->out, " <a href=\"%s\" rel=\"noreferrer\" target=\"_blank\">%s</a>",
                       url, url + strlen(scheme));
    } else {
        gs_text_format(page->out, " %s", url);
    }
}

static void end_section(gs_page *page) {
    if (page->in_section) {
        gs_text_add(page->out, "</section>\n");
    }
    page->in_section = false;
}

static void banner(gs_page *page, gs_span verdict, const char *headline, const char *context) {
    gs_text_format(page->out,
                   "<header><h1><span class=\"verdict %s\">%s</span> %s</h1>\n"
                   "<p class=\"muted\">%s</p></header>\n",
                   gs_html_class(verdict.tone), verdict.text, gs_html_escaped(page, headline),
                   gs_html_escaped(page, context));
}

static void heading(gs_page *page, gs_span title, const char *source) {
    end_section(page);
    page->in_section = true;
    gs_text_format(page->out, "<section class=\"edge-%s\"><h2>%s</h2>\n", gs_html_class(title.tone),
                   gs_html_escaped(page, title.text));
    if (source && *source) {
        page->medium->code(page, source);
    }
}

static void paragraph(gs_page *page, gs_span text) {
    gs_text_format(page->out, "<p class=\"%s\">", gs_html_class(text.tone));
    add_span(page, text);
    gs_text_add(page->out, "</p>\n");
}

static void code(gs_page *page, const char *lines) {
    gs_text_add(page->out, "<pre><code>");
    gs_add_markup(page->out, lines, "\n\t");
    gs_text_add(page->out, "</code></pre>\n");
}

static void table(gs_page *page, const gs_table *content) {
    static const char *const kinds[] = {
        [GS_NAMES] = "name", [GS_LABELS] = "label", [GS_NUMBERS] = "number", [GS_NOTES] = "note"};
    gs_text *out = page->out;
    gs_text_add(out, "<div class=\"scroll\" tabindex=\"0\"><table><thead><tr>");
    for (size_t column = 0; column < content->column_count; column++) {
        gs_text_format(out, "<th class=\"%s\">%s</th>", kinds[content->columns[column].kind],
                       gs_html_escaped(page, content->columns[column].header));
    }
    gs_text_add(out, "</tr></thead><tbody>\n");
    const gs_span *cell = content->cells;
    for (size_t row = 0; row < content->row_count; row++) {
        gs_text_add(out, "<tr>");
        for (size_t column = 0; column < content->column_count; column++, cell++) {
            gs_text_format(out, "<td class=\"%s %s\">", kinds[content->columns[column].kind],
                           gs_html_class(cell->tone));
            add_span(page, *cell);
            gs_text_add(out, "</td>");
        }
        gs_text_add(out, "</tr>\n");
    }
    gs_text_add(out, "</tbody></table></div>\n");
}

static void next(gs_page *page, const gs_next_step *suggestions, size_t count) {
    gs_page_heading(page, "Next");
    for (size_t i = 0; i < count; i++) {
        paragraph(page, gs_toned(gs_say(page, "To %s:", suggestions[i].purpose), GS_MUTED));
        code(page, suggestions[i].command);
    }
}

static void fold(gs_page *page, const char *summary) {
    if (summary) {
        gs_text_format(page->out, "<details><summary>%s</summary>\n",
                       gs_html_escaped(page, summary));
    } else {
        gs_text_add(page->out, "</details>\n");
    }
}

const gs_medium gs_html = {.banner = banner,
                           .heading = heading,
                           .paragraph = paragraph,
                           .code = code,
                           .table = table,
                           .chart = gs_svg_chart,
                           .next = next,
                           .roomy = true,
                           .diagram = gs_svg_diagram,
                           .fold = fold};

void gs_html_begin(gs_page *page, const char *title) {
    gs_text_format(page->out,
                   "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                   "<meta http-equiv=\"Content-Security-Policy\" "
                   "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
                   "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                   "<title>%s</title>\n<style>\n",
                   gs_html_escaped(page, title));
    gs_html_style_sheet(page->out);
    gs_text_add(page->out, "</style></head>\n<body><main>\n");
}

/* In JSON these characters occur only within strings, where an escape means the same. */
static void add_embedded_json(gs_page *page, const gs_json *report) {
    gs_text json = {0};
    gs_json_write(&json, report, false);
    for (const char *text = gs_keep(page, &json); *text;) {
        size_t length = strcspn(text, "<>&");
        gs_text_append(page->out, text, length);
        text += length;
        if (*text) {
            gs_text_format(page->out, "\\u%04x", (unsigned char)*text++);
        }
    }
}

void gs_html_end(gs_page *page, const gs_json *report) {
    end_section(page);
    gs_text_add(page->out, "</main>\n<script type=\"application/json\" id=\"report\">");
    add_embedded_json(page, report);
    gs_text_add(page->out, "</script>\n</body></html>\n");
}
