/* `gradsan diff`. Python is started only for PyTorch files, which it rewrites as safetensors. */
#include "diff/diff.h"

#include "cli.h"
#include "io/refusal.h"
#include "report/query.h"

typedef struct conversions {
    gs_cli *cli;
    int count;
    gs_json *notes;
} conversions;

static const char *convert(void *context, const char *path, const gs_json **files,
                           gradsan_error *error) {
    conversions *made = context;
    const char *scratch = gs_cli_scratch(error);
    if (!scratch) {
        return NULL;
    }
    gs_text text = {0};
    gs_text_format(&text, "%s/converted-%d.safetensors", scratch, made->count++);
    const char *target = text.failed ? NULL : gs_json_keep(made->cli->doc, text.data, text.length);
    gs_text_free(&text);
    if (!target) {
        gs_no_memory(error);
        return NULL;
    }
    gs_option options[] = {{"source", path}, {"target", target}};
    gs_json *result = gs_cli_call_worker(made->cli, "convert", options, GS_COUNT(options), error);
    if (!result && error->status == GRADSAN_UNAVAILABLE) {
        gs_blame(error, "reading a PyTorch file needs PyTorch (safetensors, .npy and .npz do not)");
    }
    for (size_t i = 0; i < gs_json_count(gs_list(result, "notes")); i++) {
        gs_json_push(made->cli->doc, made->notes, gs_json_at(gs_list(result, "notes"), i));
    }
    *files = gs_list(result, "files");
    return result ? target : NULL;
}

gs_json *gs_cli_diff(gs_cli *cli, gradsan_error *error) {
    conversions made = {.cli = cli, .notes = gs_json_array(cli->doc)};
    gs_converter converter = {.convert = convert, .context = &made};
    gs_json *report = gs_diff(cli->doc, gs_cli_option(cli, "a"), gs_cli_option(cli, "b"),
                              gs_cli_option(cli, "reference"), &converter, error);
    for (size_t i = 0; i < gs_json_count(made.notes); i++) {
        gs_json_push(cli->doc, gs_json_get(report, "notes"), gs_json_at(made.notes, i));
    }
    return report;
}
