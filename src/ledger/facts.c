#include "ledger/facts.h"

#include <stdlib.h>
#include <string.h>

#include "ledger/ledger.h"
#include "report/query.h"

/* A fact, and what entering it gives. */
typedef struct fact {
    gs_ledger *ledger;
    gs_json_doc *doc;
    gs_json *keys;
    const char *check;
    int32_t graph;
    char *news; /* NULL for none */
    gradsan_error *error;
} fact;

static int64_t integer_of(const gs_json *object, const char *key) {
    int64_t integer = -1;
    return gs_json_as_integer(gs_json_get(object, key), &integer) ? integer : -1;
}

static bool is_a_status(int64_t number) {
    return number >= 0 && number <= GS_COVERAGE_UNWATCHED;
}

static bool enter_coverage(fact *one) {
    bool ran = gs_json_get_bool(one->keys, "ran", false);
    gs_ledger_check(one->ledger, one->check, one->graph, ran, gs_words(one->keys, "reason"));
    if (ran) {
        gs_ledger_finished(one->ledger, one->check, one->graph, NULL, gs_words(one->keys, "layer"));
    }
    return true;
}

static bool enter_unfinished(fact *one) {
    int64_t cause = integer_of(one->keys, "cause");
    if (!is_a_status(cause)) {
        return gs_fail(one->error, GRADSAN_BAD_ARGUMENT, "an unfinished check needs a cause");
    }
    gs_ledger_check(one->ledger, one->check, one->graph, false, gs_words(one->keys, "reason"));
    gs_ledger_unfinished(one->ledger, one->check, one->graph, gs_words(one->keys, "kernel"),
                         gs_words(one->keys, "part"), (gs_coverage_status)cause,
                         gs_json_get_string(one->keys, "reason", ""));
    return true;
}

static bool enter_suspected(fact *one) {
    gs_text reason = {0};
    gs_text_format(&reason, "the gradient of %s looked wrong, and only a further step can tell",
                   gs_json_get_string(one->keys, "name", ""));
    gs_ledger_unfinished(one->ledger, one->check, one->graph, NULL, gs_words(one->keys, "layer"),
                         GS_COVERAGE_UNCHECKED, reason.failed ? "" : reason.data);
    gs_text_free(&reason);
    return true;
}

static bool enter_finished(fact *one) {
    gs_ledger_finished(one->ledger, one->check, one->graph, gs_words(one->keys, "kernel"),
                       gs_words(one->keys, "part"));
    return true;
}

static bool enter_not_judged(fact *one) {
    int64_t status = integer_of(one->keys, "status");
    if (!is_a_status(status)) {
        return gs_fail(one->error, GRADSAN_BAD_ARGUMENT, "these gradients need a status");
    }
    gs_cover_labels(one->ledger, one->graph < 0 ? GS_OF_EAGER_CODE : one->graph,
                    gs_list(one->keys, "gradients"), (gs_coverage_status)status);
    return true;
}

static bool enter_behind(fact *one) {
    gs_ledger_behind(
        one->ledger, gs_json_get_string(one->keys, "name", ""), gs_words(one->keys, "reason"),
        gs_json_get_bool(one->keys, "is_trusted", false), gs_list(one->keys, "gradients"));
    return true;
}

static bool enter_trainable(fact *one) {
    gs_ledger_parameters(one->ledger, gs_list(one->keys, "gradients"));
    return true;
}

static bool enter_hooked(fact *one) {
    gs_ledger_hook(one->ledger, gs_json_get_string(one->keys, "place", ""));
    return true;
}

static bool enter_hazards(fact *one) {
    char *hazards = gs_json_dump(one->doc, gs_list(one->keys, "entries"), one->error);
    if (hazards) {
        one->news = gs_ledger_hazards(one->ledger, one->graph, integer_of(one->keys, "step"),
                                      integer_of(one->keys, "optimizer_step"), hazards, one->error);
    }
    free(hazards);
    return one->news != NULL;
}

static bool enter_kernel(fact *one) {
    gs_ledger_kernel(one->ledger, gs_json_get_string(one->keys, "name", ""),
                     (gs_kernel_status)integer_of(one->keys, "status"),
                     gs_words(one->keys, "reason"));
    return true;
}

static bool enter_judged_kernel(fact *one) {
    const char *name = gs_json_get_string(one->keys, "name", "");
    const char *excuse = gs_words(one->keys, "excuse"), *untold = gs_words(one->keys, "untold");
    if (excuse) {
        gs_ledger_note(
            one->ledger,
            gs_json_format(one->doc,
                           "The backward of %s is not the derivative of its forward. "
                           "That is %s, so gradsan takes it for a deliberate surrogate gradient.",
                           name, excuse));
        gs_ledger_kernel(one->ledger, name, GS_KERNEL_EXCUSED, "a deliberate surrogate");
    }
    if (gs_json_get_bool(one->keys, "is_shared", false)) {
        gs_ledger_kernel(
            one->ledger, name, GS_KERNEL_LEFT_OUT,
            "forward reads some inputs through a module, so only the others were checked");
    }
    if (untold) {
        gs_ledger_kernel(
            one->ledger, name, GS_KERNEL_LEFT_OUT,
            gs_json_format(one->doc, "rounding could hide a large error for %s", untold));
    }
    if (gs_json_count(gs_list(one->keys, "gradients"))) {
        gs_ledger_kernel(one->ledger, name, GS_KERNEL_JUDGED, NULL);
        gs_cover_labels(one->ledger, GS_OF_EAGER_CODE, gs_list(one->keys, "gradients"),
                        GS_COVERAGE_JUDGED);
        gs_ledger_check(one->ledger, one->check, -1, true, NULL);
        gs_ledger_step_checked(one->ledger, integer_of(one->keys, "optimizer_step"));
    }
    return true;
}

static bool enter_note(fact *one) {
    const char *text = gs_json_get_string(one->keys, "text", "");
    if (gs_json_get_bool(one->keys, "blocks_pass", false)) {
        gs_ledger_mark_inconclusive(one->ledger, text);
    } else {
        gs_ledger_note(one->ledger, text);
    }
    return true;
}

static bool enter_step(fact *one) {
    const gs_json *rules = gs_list(one->keys, "rules");
    for (size_t i = 0; i < gs_json_count(rules); i++) {
        gs_ledger_step_rule(one->ledger, gs_json_as_string(gs_json_at(rules, i), ""));
    }
    gs_ledger_step(one->ledger);
    return true;
}

static bool enter_undecided(fact *one) {
    gs_ledger_step_undecided(one->ledger, gs_json_get_string(one->keys, "reason", ""));
    return true;
}

static bool add_violator(const fact *one, gs_comparison *comparison, const gs_json *tensor) {
    int32_t place = gs_comparison_add(comparison, (gradsan_dtype)integer_of(tensor, "dtype"),
                                      gs_is(tensor, "kind", "gradient"));
    if (place < 0) {
        return gs_fail(one->error, GRADSAN_BAD_ARGUMENT, "%s could not be added to a trial",
                       gs_json_get_string(tensor, "name", "a tensor"));
    }
    if (gs_has(one->keys, "note")) {
        gs_comparison_declare(comparison, place, gs_report_verdict(one->keys),
                              gs_words(one->keys, "note"));
    } else {
        gradsan_stats stats = {.count = 1,
                               .norm = gs_figure(tensor, "norm"),
                               .reference_norm = gs_figure(tensor, "reference_norm"),
                               .distance = gs_figure(tensor, "distance")};
        gs_comparison_offer(comparison, place, &stats);
    }
    return true;
}

static bool enter_violation(fact *one) {
    const gs_json *tensors = gs_list(one->keys, "tensors");
    gs_comparison *comparison = gs_comparison_new(GRADSAN_FLOAT32, GS_FLOOR_MEASURED);
    bool is_whole = comparison != NULL || gs_no_memory(one->error);
    for (size_t i = 0; is_whole && i < gs_json_count(tensors); i++) {
        is_whole = add_violator(one, comparison, gs_json_at(tensors, i));
    }
    /* The rules count in the optimizer's steps, and may speak of an earlier one. */
    gs_json_set_integer(one->doc, one->keys, "optimizer_step", integer_of(one->keys, "step"));
    char *context = is_whole ? gs_json_dump(one->doc, one->keys, one->error) : NULL;
    if (context) {
        gs_comparison_judge(comparison, NULL);
        one->news = gs_ledger_enter(one->ledger, comparison, context, one->error);
    }
    free(context);
    gs_comparison_free(comparison);
    return one->news != NULL;
}

static bool enter(fact *one) {
    static const struct {
        const char *kind;
        bool (*enter)(fact *one);
    } KINDS[] = {{"Coverage", enter_coverage},
                 {"Unfinished", enter_unfinished},
                 {"Suspected", enter_suspected},
                 {"Finished", enter_finished},
                 {"NotJudged", enter_not_judged},
                 {"Behind", enter_behind},
                 {"Trainable", enter_trainable},
                 {"Hooked", enter_hooked},
                 {"Hazards", enter_hazards},
                 {"KernelNotJudged", enter_kernel},
                 {"KernelJudged", enter_judged_kernel},
                 {"Note", enter_note},
                 {"StepSeen", enter_step},
                 {"Undecided", enter_undecided},
                 {"Violation", enter_violation}};
    for (size_t i = 0; i < GS_COUNT(KINDS); i++) {
        if (gs_is(one->keys, "fact", KINDS[i].kind)) {
            return KINDS[i].enter(one);
        }
    }
    return gs_fail(one->error, GRADSAN_BAD_ARGUMENT, "no kind of fact is called \"%s\"",
                   gs_json_get_string(one->keys, "fact", ""));
}

char *gs_ledger_enter_fact(gs_ledger *ledger, const char *fact_json, gradsan_error *error) {
    fact one = {.ledger = ledger, .doc = gs_json_doc_new(), .error = error};
    one.keys = gs_json_parse(one.doc, fact_json, strlen(fact_json), error);
    one.check = gs_json_get_string(one.keys, "check", "");
    one.graph = (int32_t)integer_of(one.keys, "graph");
    if (one.keys && enter(&one) && !one.news) {
        one.news = gs_json_dump(one.doc, gs_json_array(one.doc), error);
    }
    gs_json_doc_free(one.doc);
    return one.news;
}
