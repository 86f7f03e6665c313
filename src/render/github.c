#include "render/github.h"

#include "render/escape.h"
#include "render/sections/sections.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* GitHub shows ten annotations of each level for a step. A summary's text may grow sixfold as it is
 * escaped, and several must fit in one step's. */
enum { MOST_ANNOTATIONS = 50, MOST_SUMMARY_BYTES = 32768 };

static const char *text_of(gs_page *page, void (*tell)(gs_page *, const gs_json *),
                           const gs_json *content) {
    gs_text text = {0};
    gs_page inner = gs_page_open(page->medium, &text, NULL);
    tell(&inner, content);
    gs_page_close(&inner);
    return gs_keep(page, &text);
}

/* The runner decodes these in a message, and also `:` and `,` in a property. */
static void add_encoded(gs_page *page, const char *text, const char *special) {
    gs_text visible = {0};
    gs_add_visible(&visible, text, "\n");
    for (text = gs_keep(page, &visible); *text; text++) {
        gs_text_format(page->out, strchr(special, *text) ? "%%%02X" : "%c", *text);
    }
}

static void add_property(gs_page *page, const char *name, const char *value) {
    gs_text_format(page->out, "%s=", name);
    add_encoded(page, value, "%\n:,");
}

static const char *resolved(gs_page *page, const char *path) {
    char real[PATH_MAX];
    return path && realpath(path, real) ? gs_say(page, "%s", real) : path;
}

/* NULL for a file outside the checkout, such as a library's. */
static const char *path_in_workspace(gs_page *page, const char *file) {
    const char *workspace = getenv("GITHUB_WORKSPACE");
    workspace = resolved(page, workspace && *workspace ? workspace : ".");
    file = resolved(page, file);
    if (!file || *file != '/') {
        return file;
    }
    size_t length = strcmp(workspace, "/") == 0 ? 0 : strlen(workspace);
    return strncmp(file, workspace, length) == 0 && file[length] == '/' ? file + length + 1 : NULL;
}

static const char *level_of(const gs_json *finding) {
    if (gs_json_get_bool(finding, "accepted", false)) {
        return "notice";
    }
    return gs_is(finding, "verdict", "fault") ? "error" : "warning";
}

static void annotate(gs_page *page, const gs_json *finding) {
    const char *file = path_in_workspace(page, gs_words(finding, "file"));
    gs_text_format(page->out, "::%s ", level_of(finding));
    if (file) {
        add_property(page, "file", file);
        gs_text_add(page->out,
                    gs_framed(page, ",line=", gs_quantity(page, gs_figure(finding, "line")), ""));
        gs_text_add(page->out, ",");
    }
    add_property(page, "title", gs_pair(page, "gradsan", ": ", gs_cause_name(page, finding)));
    gs_text_add(page->out, "::");
    const char *text = text_of(page, gs_tell_cause, finding);
    add_encoded(page, gs_say(page, "%.*s", (int)strlen(text) - 1, text), "%\n");
    gs_text_add(page->out, "\n");
}

void gs_write_annotations(gs_page *page, const gs_json *report) {
    static const char *const keys[] = {"verdict", "accepted", "mechanism", "file",
                                       "line",    "message",  NULL};
    const gs_json *kinds = gs_page_group(page, gs_list(report, "findings"), keys);
    for (size_t i = 0; i < gs_json_count(kinds) && i < MOST_ANNOTATIONS; i++) {
        /* A command must start its line, and the job may have left one unfinished. */
        gs_text_add(page->out, i ? "" : "\n");
        annotate(page, gs_json_at(gs_json_at(kinds, i), 0));
    }
}

/* Markdown is not read inside <pre>, and neither are mentions or emoji. */
void gs_write_summary(gs_page *page, const gs_json *report) {
    const char *text =
        gs_pair(page, gs_title(page, report), "\n\n", text_of(page, gs_tell_report, report));
    if (strlen(text) > MOST_SUMMARY_BYTES) {
        size_t length = MOST_SUMMARY_BYTES;
        while (length && text[length - 1] != '\n') {
            length--;
        }
        text = gs_say(page, "%.*s\nThe rest is in the step's log.\n", (int)length, text);
    }
    const gs_json *findings = gs_list(report, "findings");
    size_t accepted = gs_count_true(findings, "accepted");
    bool is_known = accepted && accepted == gs_json_count(findings);
    gs_text_format(page->out, "\n\n### gradsan: %s%s\n\n<pre>\n", gs_verdict_label(page, report),
                   is_known ? ", but the baseline accepts every finding" : "");
    gs_add_markup(page->out, text, "\n");
    gs_text_add(page->out, "</pre>\n");
}
