#include "terminal.h"

#include "render/escape.h"
#include "report/command_line.h"

#include <stdio.h>

static char *const *command_line;

void gs_complain_without_secrets_of(char *const *words) {
    command_line = words;
}

static void add_message(gs_text *out, const char *message) {
    gs_redaction redaction = {.doc = gs_json_doc_new()};
    gs_json *words = gs_json_array(redaction.doc);
    for (char *const *word = command_line; word && *word; word++) {
        gs_json_push(redaction.doc, words, gs_json_string(redaction.doc, *word));
    }
    (void)gs_redact_words(&redaction, words);
    gs_text masked = {.failed = gs_json_failed(redaction.doc)};
    gs_add_redacted(&masked, &redaction, message, NULL);
    gs_text visible = {0};
    gs_add_visible(&visible, masked.failed ? "out of memory" : masked.data, "\n\t");
    gs_add_for_log(out, visible.data ? visible.data : "");
    gs_text_free(&visible);
    gs_text_free(&masked);
    gs_json_doc_free(redaction.doc);
}

void gs_complain(const char *message) {
    gs_text line = {0};
    add_message(&line, message);
    (void)fprintf(stderr, "gradsan: %s\n", line.failed || !line.data ? "out of memory" : line.data);
    gs_text_free(&line);
}
