#include "report/redact.h"

#include "base/secret.h"
#include "report/command_line.h"
#include "report/query.h"

#include <string.h>

static const char *const COMMAND_LINES[] = {"before", "after", "script", "a", "b", NULL};
/* Baselines and other commands look these up. */
static const char *const NAMES[] = {"name",      "tensor", "tensors", "partner",
                                    "unmatched", "file",   "job",     NULL};
static const char *const SOURCES[] = {"source", "code", NULL};
static const char *const MESSAGES[] = {"reason", "doubt", "notes", "note", "message", NULL};

static bool is_among(const char *key, const char *const *keys) {
    while (*keys && strcmp(key, *keys) != 0) {
        keys++;
    }
    return *keys != NULL;
}

/* One that was stored before is not judged again, as its paths may be another machine's. */
static gs_json *redact_invocation(gs_redaction *redaction, const gs_json *invocation) {
    gs_json_doc *doc = redaction->doc;
    bool stores = redaction->stores;
    redaction->stores = stores && !gs_json_get_bool(invocation, "redacted", false);
    redaction->directory = gs_words(invocation, "directory");
    gs_json *copy = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(invocation); i++) {
        const char *key = gs_json_key_at(invocation, i);
        const gs_json *member = gs_json_at(invocation, i);
        if (is_among(key, COMMAND_LINES) && gs_json_type_of(member) == GS_JSON_ARRAY) {
            gs_json_set(doc, copy, key, gs_redact_words(redaction, member));
            if (stores) {
                gs_json_set_bool(doc, copy, "redacted", true);
            }
        } else if (strcmp(key, "directory") != 0 && !gs_has(copy, key)) {
            gs_json_set(doc, copy, key, gs_json_copy(doc, member));
        }
    }
    redaction->stores = stores;
    return copy;
}

/* gradsan quotes a script or an exception after a colon, and a process's words in backticks. The
 * subject of an earlier release's `run` is a whole command line. */
static const char *quotation_in(const char *key, const char *text) {
    if (is_among(key, MESSAGES)) {
        return strpbrk(text, ":`");
    }
    return strcmp(key, "subject") == 0 ? strchr(text, ' ') : NULL;
}

static const char *redact_string(gs_redaction *redaction, const char *key, const char *string) {
    gs_text text = {0};
    if (is_among(key, SOURCES)) {
        gs_add_masked(&text, string, GS_SYNTAX_PYTHON);
    } else if (is_among(key, MESSAGES) || strcmp(key, "subject") == 0) {
        gs_add_redacted(&text, redaction, string, quotation_in(key, string));
    } else {
        gs_add_masked(&text, string, GS_SYNTAX_PLAIN);
    }
    const char *kept = GS_MASK;
    if (!text.failed) {
        kept = strcmp(text.data, string) == 0
                   ? string
                   : gs_json_keep(redaction->doc, text.data, text.length);
    }
    gs_text_free(&text);
    return kept ? kept : GS_MASK;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static gs_json *redact(gs_redaction *redaction, const char *key, const gs_json *value, int depth) {
    gs_json_doc *doc = redaction->doc;
    gs_json_type type = gs_json_type_of(value);
    if (type == GS_JSON_STRING && !is_among(key, NAMES)) {
        return gs_json_string(doc, redact_string(redaction, key, gs_json_as_string(value, "")));
    }
    if (type != GS_JSON_OBJECT && type != GS_JSON_ARRAY) {
        return gs_json_copy(doc, value);
    }
    if (type == GS_JSON_OBJECT && strcmp(key, "invocation") == 0) {
        return redact_invocation(redaction, value);
    }
    gs_json *copy = type == GS_JSON_OBJECT ? gs_json_object(doc) : gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(value) && depth < 2 * GS_JSON_MAX_DEPTH; i++) {
        const char *name = gs_json_key_at(value, i);
        gs_json *member = redact(redaction, name ? name : key, gs_json_at(value, i), depth + 1);
        if (name) {
            /* A merged report has its subjects in these keys. */
            bool has_subject = strcmp(key, "left_out") == 0;
            gs_json_set(doc, copy, has_subject ? redact_string(redaction, "subject", name) : name,
                        member);
        } else {
            gs_json_push(doc, copy, member);
        }
    }
    return copy;
}

gs_json *gs_report_redacted(gs_json_doc *doc, const gs_json *report, bool stores) {
    gs_redaction redaction = {.doc = doc, .stores = stores};
    /* The values must be known before the first message is met. */
    (void)redact_invocation(&redaction, gs_json_get(report, "invocation"));
    const gs_json *parts = gs_list(report, "parts");
    for (size_t i = 0; i < gs_json_count(parts); i++) {
        (void)redact_invocation(&redaction, gs_json_get(gs_json_at(parts, i), "invocation"));
    }
    return redact(&redaction, "", report, 0);
}
