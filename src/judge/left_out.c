#include "judge/left_out.h"

#include <string.h>

#include "judge/wording.h"

static const char *why_unseen(gs_json_doc *doc, const gs_json *obstacles) {
    const char *names = "";
    for (size_t i = 0; i < gs_json_count(obstacles); i++) {
        names = gs_json_format(doc, "%s%s%s", names, i ? ", " : "",
                               gs_json_as_string(gs_json_at(obstacles, i), ""));
    }
    return gs_json_count(obstacles)
               ? gs_json_format(doc, "they follow from a random draw or a side effect (%s)", names)
               : "they are not plain dense tensors";
}

char *gs_comparison_coverage(const gs_comparison *comparison, const char *labels_json,
                             bool is_watched, const char *obstacles_json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *labels = gs_json_argument(doc, labels_json);
    int own = 0, unseen = 0, overflowed = 0;
    bool has_nan = false;
    for (int32_t i = 0; i < comparison->count; i++) {
        const gs_comparison_row *tensor = &comparison->tensors[i];
        bool is_inconclusive =
            tensor->compared && tensor->judgement.verdict == GRADSAN_INCONCLUSIVE;
        has_nan = has_nan || (is_inconclusive && tensor->evidence.stats.nan);
        if (strcmp(gs_json_get_string(gs_json_at(labels, (size_t)i), "kind", ""), "tensor") != 0) {
            own++;
            unseen += !tensor->compared;
            overflowed += is_watched && is_inconclusive;
        }
    }
    gs_json *facts = gs_json_array(doc);
    gs_json *fact = own ? gs_json_push(doc, facts, gs_json_object(doc)) : NULL;
    gs_json_set_string(doc, fact, "fact", "Coverage");
    gs_json_set_bool(doc, fact, "ran", unseen + overflowed < own);
    if (unseen + overflowed) {
        const char *why = !overflowed ? why_unseen(doc, gs_json_argument(doc, obstacles_json))
                          : has_nan   ? "they hold NaN"
                                      : "they overflowed";
        gs_json_set_string(doc, fact, "reason",
                           gs_json_format(doc, "%d of %d tensors were left out: %s",
                                          unseen + overflowed, own, why));
    }
    return gs_json_result(doc, facts, error);
}
