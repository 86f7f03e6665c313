#include "render/saved.h"

#include "io/file.h"
#include "report/amend.h"
#include "report/query.h"

#include <string.h>

#define STALE "This report is stale: a later command was to replace it, and has not done so."

static const size_t largest_report = (size_t)1 << 30;
static const char EMBEDDED[] = "</main>\n<script type=\"application/json\" id=\"report\">";
static const char JUNIT[] =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"gradsan";

/* A file that was read. */
typedef struct saved {
    gs_text bytes;
    gs_json_doc *doc;
    gs_report_format format;
    gs_json *report; /* if the format holds it */
} saved;

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* The terminal's text opens with the verdict, and then names PyTorch unless nothing was run. */
static bool has_banner(const char *text) {
    static const char *const labels[] = {"PASS  ", "WARN  ", "FAULT  ", "INCONCLUSIVE  "};
    const char *gap = strstr(text, "\n\n"), *torch = strstr(text, "  torch ");
    bool has_label = false;
    for (size_t i = 0; i < GS_COUNT(labels); i++) {
        has_label = has_label || starts_with(text, labels[i]);
    }
    return (has_label && torch && (!gap || torch < gap)) ||
           starts_with(text, "INCONCLUSIVE  no check could vouch");
}

/* By the first bytes, so that a checkpoint is not read whole. */
static bool find_format(const char *head, gs_report_format *format) {
    if (starts_with(head, JUNIT)) {
        *format = GS_REPORT_JUNIT;
        return head[strlen(JUNIT)] == '.' || head[strlen(JUNIT)] == '"';
    }
    if (starts_with(head, "<!DOCTYPE html>")) {
        *format = GS_REPORT_HTML;
        return true;
    }
    *format = head[strspn(head, " \t\r\n\xef\xbb\xbf")] == '{' ? GS_REPORT_JSON : GS_REPORT_TEXT;
    return *format == GS_REPORT_JSON || has_banner(head);
}

static bool read_report(saved *file) {
    const char *json = file->bytes.data, *end = json + file->bytes.length;
    if (file->format == GS_REPORT_HTML) {
        json = strstr(json, EMBEDDED);
        json = json ? json + strlen(EMBEDDED) : NULL;
        end = json ? strstr(json, "</script>") : NULL;
    } else if (file->format != GS_REPORT_JSON) {
        return true;
    }
    file->report = end ? gs_report_parse(file->doc, json, (size_t)(end - json), NULL) : NULL;
    return file->report != NULL;
}

/* False unless the file is a report. Close it in either case. */
static bool open_saved(const char *path, saved *file, gradsan_error *error) {
    enum { HEAD_BYTES = 1024 };
    char head[HEAD_BYTES];
    *file = (saved){.doc = gs_json_doc_new()};
    if (!gs_file_read_head(path, head, sizeof head, error)) {
        return false;
    }
    bool may_be = find_format(head, &file->format);
    if (may_be && !gs_file_read(path, largest_report, &file->bytes, error)) {
        return false;
    }
    if (may_be && read_report(file)) {
        return true;
    }
    gs_fail(error, GRADSAN_IO_ERROR,
            "will not replace %s: it is not a report that gradsan wrote. Name another file, or "
            "remove this one",
            path);
    return false;
}

static void close_saved(saved *file) {
    gs_text_free(&file->bytes);
    gs_json_doc_free(file->doc);
}

bool gs_report_can_save(const char *path, gradsan_error *error) {
    saved file = {0};
    bool can = gs_file_can_write(path, error) &&
               (!gs_file_has_content(path) || open_saved(path, &file, error));
    close_saved(&file);
    return can;
}

static bool write_text(const char *path, gs_text *text, gradsan_error *error) {
    bool written =
        text->failed ? gs_no_memory(error) : gs_file_write(path, text->data, text->length, error);
    gs_text_free(text);
    return written;
}

bool gs_report_save(const gs_json *report, gs_report_format format, const char *path,
                    gradsan_error *error) {
    gs_text text = {0};
    gs_report_render_stored(&text, report, format);
    /* The job may have written that path since the command began. */
    if (!gs_report_can_save(path, error)) {
        gs_text_free(&text);
        return false;
    }
    return write_text(path, &text, error);
}

bool gs_report_save_json(const char *json, gs_report_format format, const char *path,
                         gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_report_parse(doc, json, strlen(json), error);
    bool written = report && gs_report_save(report, format, path, error);
    gs_json_doc_free(doc);
    return written;
}

/* ---- Stale reports ---- */

static bool withdraw_verdict(gs_json_doc *doc, gs_json *outcome) {
    bool is_good = gs_is(outcome, "verdict", "pass") || gs_is(outcome, "verdict", "warn");
    if (is_good) {
        gs_report_set_verdict(doc, outcome, GRADSAN_INCONCLUSIVE, STALE);
    }
    return is_good;
}

/* A fault succeeds if a baseline accepts it. `present` has the verdict that comes back when missing
 * ranks are merged in. */
static void add_stale_report(gs_text *out, const saved *file) {
    gs_json *report = file->report;
    bool succeeds = gs_report_exit_status(report, false) == 0;
    succeeds |= withdraw_verdict(file->doc, report);
    succeeds |= withdraw_verdict(file->doc, gs_json_get(report, "present"));
    if (!succeeds) {
        return;
    }
    for (size_t i = 0; i < gs_json_count(gs_list(report, "parts")); i++) {
        (void)withdraw_verdict(file->doc, gs_json_at(gs_list(report, "parts"), i));
    }
    gs_report_cut_short(file->doc, report, STALE);
    out->failed = gs_json_failed(file->doc);
    gs_report_render_stored(out, report, file->format);
}

/* Copies the text up to `old`, and `new` in its place. Returns the rest, or NULL if there is none.
 */
static const char *substitute(gs_text *out, const char *text, const char *old, const char *new) {
    const char *found = text ? strstr(text, old) : NULL;
    if (!found) {
        return NULL;
    }
    gs_text_append(out, text, (size_t)(found - text));
    gs_text_add(out, new);
    return found + strlen(old);
}

/* The first case is the verdict's, and holds the terminal's text. It becomes an error. */
static void add_stale_junit(gs_text *out, const char *text) {
    static const char clean[] = " failures=\"0\" errors=\"0\"",
                      broken[] = " failures=\"0\" errors=\"1\"";
    text = substitute(out, substitute(out, text, clean, broken), clean, broken);
    text =
        substitute(out, text, "<system-out>", "<error message=\"" STALE "\">INCONCLUSIVE  " STALE);
    text = substitute(out, text ? text + strcspn(text, "\n<") : NULL, "</system-out>", "</error>");
    if (text) {
        gs_text_add(out, text);
    } else {
        gs_text_free(out);
    }
}

void gs_report_mark_stale(const char *path) {
    saved file = {0};
    gs_text stale = {0};
    if (gs_file_has_content(path) && open_saved(path, &file, NULL)) {
        const char *text = file.bytes.data;
        if (file.report) {
            add_stale_report(&stale, &file);
        } else if (file.format == GS_REPORT_JUNIT) {
            add_stale_junit(&stale, text);
        } else if (starts_with(text, "PASS") || starts_with(text, "WARN")) {
            gs_text_format(&stale,
                           "INCONCLUSIVE  no check could vouch for the result\n\n" STALE "%s",
                           text + strcspn(text, "\n"));
        }
    }
    if (stale.length) {
        (void)write_text(path, &stale, NULL);
    }
    gs_text_free(&stale);
    close_saved(&file);
}
