#include "experiment/script/results.h"

#include "ledger/ledger.h"
#include "report/amend.h"
#include "report/query.h"

#include <stdlib.h>
#include <string.h>

static gs_json *cause_of(gs_json_doc *doc, gs_cause kind, const gs_comparison *comparison,
                         const gs_event_difference *event) {
    const gs_json *site = NULL;
    double worst = 0;
    for (int32_t i = 0; i < comparison->count; i++) {
        const gs_judgement *judgement = &comparison->tensors[i].judgement;
        const gs_json *label = event->tensors[i].label;
        if (gs_has(label, "site") && judgement->error > worst &&
            (!site || judgement->verdict != GRADSAN_PASS)) {
            site = gs_json_get(label, "site");
            worst = judgement->verdict != GRADSAN_PASS ? judgement->error : 0;
        }
    }
    gs_json *cause = gs_cause_entry(doc, kind);
    gs_take_members(doc, cause, site);
    return cause;
}

static bool enter(gs_ledger *ledger, const gs_comparison *comparison,
                  const gs_event_difference *event, const gs_meaning *meaning) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *context = gs_json_object(doc);
    gs_json_set_string(doc, context, "check", "eager");
    gs_json_set_string(doc, context, "against", meaning->against);
    gs_json_set_integer(doc, context, "step", event->step);
    gs_json_set_integer(doc, context, "optimizer_step", event->optimizer_step);
    gs_json_set_bool(doc, context, "lenient", true);
    gs_json_set_bool(doc, context, "warn_only", meaning->warn_only);
    gs_json_set(doc, context, "cause", cause_of(doc, meaning->cause, comparison, event));
    gs_json *labels = gs_json_set(doc, context, "tensors", gs_json_array(doc));
    for (int32_t i = 0; i < event->count; i++) {
        gs_json_push(doc, labels, gs_json_copy(doc, event->tensors[i].label));
    }
    char *text = gs_json_dump(doc, context, NULL);
    char *news = text ? gs_ledger_enter(ledger, comparison, text, NULL) : NULL;
    bool entered = news != NULL;
    free(text);
    free(news);
    gs_json_doc_free(doc);
    return entered;
}

/* A sketch does not tell which elements differ. */
static void blur(gs_json_doc *doc, gs_json *tensor) {
    static const char *const keys[] = {"max_error", "max_index",     "nan",
                                       "inf",       "reference_nan", "reference_inf"};
    for (size_t i = 0; i < GS_COUNT(keys) && gs_json_get(tensor, "name"); i++) {
        gs_json_set(doc, tensor, keys[i], gs_json_null(doc));
    }
}

static void collect(gs_json_doc *doc, gs_json *to, const gs_json *entries, int64_t rank) {
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        if (gs_report_verdict(gs_json_at(entries, i)) != GRADSAN_PASS) {
            gs_json *entry = gs_json_copy(doc, gs_json_at(entries, i));
            blur(doc, entry);
            gs_json_set(doc, entry, "rank",
                        rank < 0 ? gs_json_null(doc) : gs_json_integer(doc, rank));
            gs_json_push(doc, to, entry);
        }
    }
}

/* The report of the process whose events begin at `*place`, which moves past them. NULL if memory
 * ran out. */
static gs_json *report_of_process(gs_json_doc *doc, const gs_comparer *comparer,
                                  const gs_difference *difference, int32_t *place,
                                  const gs_meaning *meaning) {
    const char *process = difference->events[*place].process;
    gs_ledger *ledger = gs_ledger_new("check", "", NULL);
    bool is_whole = ledger != NULL;
    for (; *place < difference->count && strcmp(difference->events[*place].process, process) == 0;
         ++*place) {
        const gs_comparison *comparison = gs_comparer_event(comparer, *place)->comparison;
        is_whole = is_whole &&
                   (!comparison || enter(ledger, comparison, &difference->events[*place], meaning));
    }
    char *text = is_whole ? gs_ledger_report(ledger, NULL) : NULL;
    gs_json *report = text ? gs_json_parse(doc, text, strlen(text), NULL) : NULL;
    free(text);
    gs_ledger_free(ledger);
    return report;
}

gs_script_result gs_script_result_of(gs_json_doc *doc, const gs_comparer *comparer,
                                     const gs_comparer_plan *plan, const gs_difference *difference,
                                     const gs_meaning *meaning) {
    gs_json *tensors = gs_json_array(doc), *findings = gs_json_array(doc);
    for (int32_t place = 0; place < difference->count;) {
        int64_t rank = difference->events[place].rank;
        gs_json_doc *scratch = gs_json_doc_new();
        const gs_json *report = report_of_process(scratch, comparer, difference, &place, meaning);
        collect(doc, tensors, gs_list(report, "tensors"), rank);
        collect(doc, findings, gs_list(report, "findings"), rank);
        bool is_whole = report != NULL;
        gs_json_doc_free(scratch);
        if (!is_whole) {
            return (gs_script_result){.blocker = "Memory ran out.", .has_failed = true};
        }
    }
    gs_json_sort(doc, findings, gs_is_more_severe);
    gs_gaps gaps;
    gs_find_gaps(comparer, plan, difference, meaning->against, &gaps);
    const char *sentence = *gaps.sentence ? gs_json_format(doc, "%s", gaps.sentence) : NULL;
    return (gs_script_result){.tensors = tensors,
                              .findings = findings,
                              .blocker = gaps.blocks_pass ? sentence : NULL,
                              .left_out = gaps.blocks_pass ? NULL : sentence,
                              .is_misaligned = gaps.is_misaligned};
}
