/* `gradsan diff`. Python is started only for PyTorch files, to say where their tensors lie. */
#include "diff/diff.h"

#include "cli.h"
#include "io/refusal.h"
#include "report/query.h"

typedef struct indexing {
    gs_cli *cli;
    int count;
    gs_json *notes;
    gs_json_doc *latest; /* holds one index at a time, as they can be large */
} indexing;

static const gs_json *make_index(void *context, const char *path, const char **copy,
                                 gradsan_error *error) {
    indexing *made = context;
    const char *scratch = gs_cli_scratch(error);
    if (!scratch) {
        return NULL;
    }
    gs_text text = {0};
    gs_text_format(&text, "%s/copy-%d", scratch, made->count++);
    *copy = text.failed ? NULL : gs_json_keep(made->cli->doc, text.data, text.length);
    gs_text_free(&text);
    if (!*copy) {
        gs_no_memory(error);
        return NULL;
    }
    gs_option options[] = {{"source", path}, {"copy", *copy}};
    gs_json_doc_free(made->latest);
    gs_cli caller = *made->cli;
    caller.doc = made->latest = gs_json_doc_new();
    gs_json *result = gs_cli_call_worker(&caller, "index", options, GS_COUNT(options), error);
    if (!result && error->status == GRADSAN_UNAVAILABLE) {
        gs_blame(error, "reading a PyTorch file needs Python (safetensors, .npy and .npz do not)");
    }
    for (size_t i = 0; i < gs_json_count(gs_list(result, "notes")); i++) {
        const gs_json *note = gs_json_at(gs_list(result, "notes"), i);
        gs_json_push(made->cli->doc, made->notes, gs_json_copy(made->cli->doc, note));
    }
    return result;
}

gs_json *gs_cli_diff(gs_cli *cli, gradsan_error *error) {
    indexing made = {.cli = cli, .notes = gs_json_array(cli->doc)};
    gs_indexer indexer = {.index = make_index, .context = &made};
    gs_json *report = gs_diff(cli->doc, gs_cli_option(cli, "a"), gs_cli_option(cli, "b"),
                              gs_cli_option(cli, "reference"), &indexer, error);
    gs_json_doc_free(made.latest);
    for (size_t i = 0; i < gs_json_count(made.notes); i++) {
        gs_json_push(cli->doc, gs_json_get(report, "notes"), gs_json_at(made.notes, i));
    }
    return report;
}
