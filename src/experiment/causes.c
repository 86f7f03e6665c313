#include "experiment/causes.h"

#include "report/checks.h"

static const struct {
    const char *mechanism, *stage, *message;
} CAUSES[] = {
    [GS_CAUSE_DIFFERS_FROM_EAGER] = {0}, /* Its message is the `eager` check's. */
    [GS_CAUSE_STALE_CACHE] =
        {"stale-cache", "aot-autograd",
         "The step is right with the graph caches off and wrong with them on: a cached graph is "
         "reused where it does not apply."},
    [GS_CAUSE_SKIPPED_CAST] = {
        "skipped-cast", NULL,
        "The program rounds a value with an explicit cast, and the result depends on that. The "
        "compiled step skips the rounding."}};

gs_json *gs_cause_entry(gs_json_doc *doc, gs_cause cause) {
    gs_json *entry = gs_json_object(doc);
    if (CAUSES[cause].mechanism) {
        gs_json_set_string(doc, entry, "mechanism", CAUSES[cause].mechanism);
    }
    if (CAUSES[cause].stage) {
        gs_json_set_string(doc, entry, "stage", CAUSES[cause].stage);
    }
    const char *message = CAUSES[cause].message;
    gs_json_set_string(doc, entry, "message", message ? message : gs_check_named("eager")->message);
    return entry;
}

char *gs_cause_json(gs_cause cause, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    char *text = gs_json_dump(doc, gs_cause_entry(doc, cause), error);
    gs_json_doc_free(doc);
    return text;
}
