/* The input is a text, and its lines are the words of a command line. */
#include "base/secret.h"
#include "report/command_line.h"

#include <string.h>

#include "harness.h"

static void mask(const char *text, gs_syntax syntax) {
    gs_text once = {0}, twice = {0};
    gs_add_masked(&once, text, syntax);
    gs_add_masked(&twice, once.data, syntax);
    fuzz_require(strcmp(once.data, twice.data) == 0, "masking again changes nothing");
    fuzz_require(strcmp(once.data, text) == 0 || strstr(once.data, GS_MASK), "a change is marked");
    gs_text_free(&once);
    gs_text_free(&twice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    gs_json_doc *doc = gs_json_doc_new();
    const char *text = gs_json_keep(doc, (const char *)data, size);
    mask(text, GS_SYNTAX_PLAIN);
    mask(text, GS_SYNTAX_PYTHON);
    (void)gs_holds_token((const char *)data, size);

    gs_json *words = gs_json_array(doc);
    for (const char *at = text; *at; at += *at == '\n') {
        size_t length = strcspn(at, "\n");
        gs_json_push(doc, words, gs_json_string(doc, gs_json_keep(doc, at, length)));
        at += length;
    }
    gs_redaction redaction = {.doc = doc, .stores = size % 2};
    fuzz_require(gs_json_count(gs_redact_words(&redaction, words)) == gs_json_count(words),
                 "each word keeps its place");
    gs_text message = {0};
    gs_add_redacted(&message, &redaction, text, text);
    gs_text_free(&message);
    gs_json_doc_free(doc);
    return 0;
}
