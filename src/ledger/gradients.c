#include "ledger/gradients.h"

#include <string.h>

#include "judge/wording.h"
#include "ledger/opaque.h"
#include "ledger/steps.h"
#include "report/query.h"

/* The ledger keeps its entries where the finished report has their summary. */
#define LIST "coverage"

static gs_coverage_status status_of(const gs_json *entry) {
    return (gs_coverage_status)gs_json_get_number(entry, "status", GS_COVERAGE_FAILED);
}

static const char *name_of(const gs_json *entry) {
    return gs_json_get_string(entry, "name", "");
}

static bool is_internal(const gs_json *entry) {
    return gs_json_get_bool(entry, "internal", false);
}

static void settle(gs_ledger *ledger, gs_json *entry, gs_coverage_status status) {
    if (status_of(entry) != GS_COVERAGE_JUDGED && status_of(entry) != status &&
        status != GS_COVERAGE_UNCHECKED) {
        gs_json_set_integer(ledger->doc, entry, "status", status);
    }
}

static void account(gs_ledger *ledger, int32_t graph, const gs_json *label,
                    gs_coverage_status status) {
    gs_text key = {0};
    gs_text_format(&key, "%d %s", (int)graph, name_of(label));
    const char *name = key.failed ? name_of(label) : key.data;
    gs_json *entry = gs_ledger_find(ledger, LIST, name);
    if (entry) {
        settle(ledger, entry, status);
    } else {
        entry = gs_ledger_add(ledger, LIST, name, gs_json_object(ledger->doc));
        gs_copy_member(ledger->doc, entry, label, "name");
        gs_copy_member(ledger->doc, entry, label, "internal");
        gs_json_set_integer(ledger->doc, entry, "graph", graph);
        gs_json_set_integer(ledger->doc, entry, "status", status);
    }
    gs_text_free(&key);
}

void gs_cover_labels(gs_ledger *ledger, int32_t graph, const gs_json *labels,
                     gs_coverage_status status) {
    for (size_t i = 0; i < gs_json_count(labels); i++) {
        account(ledger, graph, gs_json_at(labels, i), status);
    }
}

bool gs_ledger_cover(gs_ledger *ledger, int32_t graph, const char *labels_json,
                     gs_coverage_status status, gradsan_error *error) {
    if ((unsigned)status > GS_COVERAGE_UNWATCHED) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "no status has the number %d", (int)status);
    }
    gs_json_doc *scratch = gs_json_doc_new();
    const gs_json *labels = gs_json_parse(scratch, labels_json, strlen(labels_json), error);
    gs_cover_labels(ledger, graph, labels, status);
    bool parsed = labels != NULL;
    gs_json_doc_free(scratch);
    return parsed;
}

static gs_coverage_status status_in_comparison(const gs_comparison_row *row) {
    if (!row->compared) {
        return GS_COVERAGE_UNREPEATABLE;
    }
    if (row->judgement.verdict == GRADSAN_INCONCLUSIVE) {
        return GS_COVERAGE_OVERFLOW;
    }
    bool seen_wrong = row->judgement.verdict != GRADSAN_PASS;
    return seen_wrong || row->judgement.telling ? GS_COVERAGE_JUDGED : GS_COVERAGE_NOISE;
}

static bool lists(const gs_json *numbers, double number) {
    for (size_t i = 0; i < gs_json_count(numbers); i++) {
        if (gs_figure_at(numbers, i) == number) {
            return true;
        }
    }
    return false;
}

/* A gradient between two graphs is right if all that follow from it are. */
static void vouch(gs_ledger *ledger, const gs_json *graphs, const gs_json *statuses) {
    bool all = true;
    for (size_t i = 0; i < gs_json_count(statuses); i++) {
        all = all && gs_figure_at(statuses, i) == GS_COVERAGE_JUDGED;
    }
    const gs_json *entries = gs_list(ledger->report, LIST);
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        gs_json *entry = gs_json_at(entries, i);
        bool judged =
            is_internal(entry) ? all : gs_figure(statuses, name_of(entry)) == GS_COVERAGE_JUDGED;
        if (judged && lists(graphs, gs_figure(entry, "graph"))) {
            settle(ledger, entry, GS_COVERAGE_JUDGED);
        }
    }
}

void gs_cover_comparison(gs_ledger *ledger, const gs_comparison *comparison,
                         const gs_json *context) {
    const gs_json *labels = gs_list(context, "tensors");
    gs_json_doc *scratch = gs_json_doc_new();
    /* The parts of a tensor subclass share its name. */
    gs_json *statuses = gs_json_object(scratch);
    for (int32_t i = 0; i < comparison->count; i++) {
        if (comparison->tensors[i].is_gradient) {
            gs_statuses_add(scratch, statuses, name_of(gs_json_at(labels, (size_t)i)),
                            status_in_comparison(&comparison->tensors[i]));
        }
    }
    gs_scope scope = gs_check_of(context)->scope;
    for (int32_t i = 0; i < comparison->count && scope == GS_SCOPE_GRADIENTS; i++) {
        const gs_json *label = gs_json_at(labels, (size_t)i);
        if (comparison->tensors[i].is_gradient) {
            account(ledger, (int32_t)gs_json_get_number(context, "graph", -1), label,
                    (gs_coverage_status)gs_json_get_number(statuses, name_of(label),
                                                           GS_COVERAGE_MEMORY));
        }
    }
    bool can_vouch =
        scope == GS_SCOPE_GRADIENTS || scope == GS_SCOPE_PROGRAM || scope == GS_SCOPE_OPERATORS;
    int64_t step = 0;
    if (can_vouch && lists(statuses, GS_COVERAGE_JUDGED) &&
        gs_json_as_integer(gs_optimizer_step(context), &step)) {
        gs_ledger_step_checked(ledger, step);
    }
    if (gs_json_count(gs_list(context, "vouches_for")) && gs_json_count(statuses)) {
        vouch(ledger, gs_list(context, "vouches_for"), statuses);
    }
    gs_json_doc_free(scratch);
}

gs_json *gs_ledger_coverage(gs_json_doc *doc, const gs_ledger *ledger) {
    const gs_json *entries = gs_list(ledger->report, LIST);
    gs_json *statuses = gs_json_object(doc), *graphs = gs_json_object(doc);
    bool named = false;
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        const gs_json *entry = gs_json_at(entries, i);
        named = named || (!is_internal(entry) && status_of(entry) == GS_COVERAGE_JUDGED);
    }
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        const gs_json *entry = gs_json_at(entries, i);
        if (!named || !is_internal(entry) || status_of(entry) != GS_COVERAGE_JUDGED) {
            gs_statuses_add(doc, statuses, name_of(entry), status_of(entry));
        }
        gs_text graph = {0};
        gs_text_format(&graph, "%g", gs_figure(entry, "graph"));
        if (status_of(entry) != GS_COVERAGE_TRUSTED &&
            gs_figure(entry, "graph") != GS_OF_EAGER_CODE) {
            bool numbered = gs_figure(entry, "graph") >= 0 && !graph.failed;
            gs_statuses_add(doc, graphs, numbered ? graph.data : name_of(entry), status_of(entry));
        }
        gs_text_free(&graph);
    }
    size_t judged = 0;
    for (size_t i = 0; i < gs_json_count(graphs); i++) {
        judged += gs_figure_at(graphs, i) == GS_COVERAGE_JUDGED;
    }
    gs_mark_opaque(doc, statuses, ledger);
    gs_json *coverage = gs_coverage_new(doc, statuses, gs_json_count(graphs), judged);
    gs_cover_opaque(doc, coverage, statuses, ledger);
    return coverage;
}

/* What the backward check of that graph said, or the check of eager code, or NULL. */
static const char *detail_of(const gs_ledger *ledger, const gs_json *entry) {
    const gs_json *checks = gs_list(ledger->report, "checks");
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        const gs_json *check = gs_json_at(checks, i);
        if (gs_figure(entry, "graph") == GS_OF_EAGER_CODE
                ? gs_is(check, "name", "operator")
                : gs_is(check, "name", "backward") && gs_agree(check, entry, "graph")) {
            return gs_words(check, "reason");
        }
    }
    return NULL;
}

void gs_tell_shortfall(const gs_ledger *ledger, gs_coverage_status least, gs_text *why) {
    const gs_json *entries = gs_list(ledger->report, LIST), *worst = NULL;
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        const gs_json *entry = gs_json_at(entries, i);
        worst = !worst || status_of(entry) > status_of(worst) ? entry : worst;
    }
    if (!worst || status_of(worst) < least) {
        return;
    }
    gs_json_doc *scratch = gs_json_doc_new();
    gs_json *names = gs_json_object(scratch);
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        if (status_of(gs_json_at(entries, i)) == status_of(worst)) {
            gs_statuses_add(scratch, names, name_of(gs_json_at(entries, i)), status_of(worst));
        }
    }
    gs_text_add(why, "Could not check: ");
    gs_text_list(why, names);
    const char *detail = detail_of(ledger, worst);
    if (detail && status_of(worst) >= GS_COVERAGE_UNREPEATABLE &&
        status_of(worst) <= GS_COVERAGE_FAILED) {
        gs_text_format(why, " (%s)", detail);
    }
    gs_text_format(why, ". %s", gs_coverage_advice(status_of(worst)));
    gs_json_doc_free(scratch);
}
