/* Entering a comparison: its tensors, and the finding that the wrong ones amount to. */
#include <math.h>
#include <string.h>

#include "ledger/ledger.h"
#include "report/query.h"
#include "tensor/dtype.h"

/* A comparison with what its caller said about it. */
typedef struct record {
    gs_ledger *ledger;
    const gs_comparison *comparison;
    const gs_json *context, *labels;
    const gs_check *check;
} record;

static gradsan_verdict verdict_of(const record *entry, int32_t index) {
    gradsan_verdict verdict = entry->comparison->tensors[index].judgement.verdict;
    bool capped = verdict == GRADSAN_FAULT && gs_json_get_bool(entry->context, "warn_only", false);
    return capped ? GRADSAN_WARN : verdict;
}

static bool is_wrong(const record *entry, int32_t index) {
    return entry->comparison->tensors[index].compared &&
           gs_verdict_severity(verdict_of(entry, index)) >= gs_verdict_severity(GRADSAN_WARN);
}

static const char *name_of(const record *entry, int32_t index) {
    return gs_json_get_string(gs_json_at(entry->labels, (size_t)index), "name", "");
}

/* A weight and its gradient have one name, and are two tensors. */
static void write_key(gs_text *key, const char *kind, const char *name) {
    gs_text_format(key, "%s %s", kind, name);
}

static void set_place(const record *entry, gs_json *to) {
    gs_json_doc *doc = entry->ledger->doc;
    gs_copy_member(doc, to, entry->context, "graph");
    gs_copy_member(doc, to, entry->context, "step");
    gs_json_set(doc, to, "optimizer_step", gs_json_copy(doc, gs_optimizer_step(entry->context)));
}

static bool outranks(const record *entry, int32_t index, const gs_json *known) {
    int change = gs_verdict_severity(verdict_of(entry, index)) -
                 gs_verdict_severity(gs_report_verdict(known));
    if (change || gs_check_of(known) != entry->check) {
        return change ? change > 0 : entry->check->preference > gs_check_of(known)->preference;
    }
    const gs_judgement *judgement = &entry->comparison->tensors[index].judgement;
    return judgement->error * gs_json_get_number(known, "floor", 0) >
           gs_json_get_number(known, "error", INFINITY) * judgement->floor;
}

static void set_figures(const record *entry, int32_t index, gs_json *tensor) {
    gs_json_doc *doc = entry->ledger->doc;
    const gs_comparison_row *row = &entry->comparison->tensors[index];
    gs_json_set_string(doc, tensor, "verdict", gradsan_verdict_name(verdict_of(entry, index)));
    gs_copy_member(doc, tensor, entry->context, "check");
    gs_json_set_string(doc, tensor, "against",
                       gs_json_get_string(entry->context, "against", entry->check->against));
    /* A gradient that is missing is off by all its size. A rule that is broken has no size. */
    bool has_size = !row->declared || entry->check->scope != GS_SCOPE_UPDATE ||
                    (row->declared == GRADSAN_WARN && row->evidence.stats.count);
    gs_json_set_number(doc, tensor, "error", has_size ? row->judgement.error : NAN);
    gs_json_set_number(doc, tensor, "floor", has_size ? row->judgement.floor : NAN);
    gs_set_counts(doc, tensor, &row->evidence.stats);
    gs_json_set_string(doc, tensor, "note", row->judgement.note);
    set_place(entry, tensor);
}

static gs_json *new_tensor(const record *entry, int32_t index, const char *key) {
    gs_ledger *ledger = entry->ledger;
    gs_json_doc *doc = ledger->doc;
    const gs_json *label = gs_json_at(entry->labels, (size_t)index);
    gs_json *tensor = gs_ledger_add(ledger, "tensors", key, gs_json_object(doc));
    gs_copy_member(doc, tensor, label, "name");
    gs_copy_member(doc, tensor, label, "kind");
    gs_copy_member(doc, tensor, label, "shape");
    if (gs_json_get_bool(label, "internal", false)) {
        gs_json_set_bool(doc, tensor, "internal", true);
    }
    gs_json_set_string(doc, tensor, "dtype",
                       gs_dtype(entry->comparison->tensors[index].evidence.dtype)->name);
    gs_json_set_number(doc, tensor, "max_index", NAN);
    gs_json_set_number(doc, tensor, "cosine", NAN);
    gs_json_set_number(doc, tensor, "norm_ratio", NAN);
    return tensor;
}

static void enter_tensor(const record *entry, int32_t index) {
    const gs_comparison_row *row = &entry->comparison->tensors[index];
    bool internal = gs_json_get_bool(gs_json_at(entry->labels, (size_t)index), "internal", false);
    bool unjudged = verdict_of(entry, index) == GRADSAN_INCONCLUSIVE &&
                    gs_json_get_bool(entry->context, "lenient", false);
    if (!row->compared || unjudged || (internal && !is_wrong(entry, index))) {
        return;
    }
    gs_text text = {0};
    write_key(&text, gs_json_get_string(gs_json_at(entry->labels, (size_t)index), "kind", ""),
              name_of(entry, index));
    const char *key = text.failed ? name_of(entry, index) : text.data;
    gs_json *known = gs_ledger_find(entry->ledger, "tensors", key);
    gs_json *tensor = known ? known : new_tensor(entry, index, key);
    gs_text_free(&text);
    bool rough = gs_json_get_bool(entry->context, "rough", false);
    bool worst = !known || (!rough && outranks(entry, index, known));
    if (worst) {
        set_figures(entry, index, tensor);
    }
    bool first = isnan(gs_json_get_number(tensor, "norm_ratio", NAN));
    bool end_to_end =
        entry->check->scope == GS_SCOPE_PROGRAM || entry->check->scope == GS_SCOPE_TWO_PROGRAMS;
    if (gs_is(tensor, "check", "operator") && !gs_is(tensor, "verdict", "pass")) {
        /* Both sides of an end-to-end comparison may share that fault. */
        gs_json_set_number(entry->ledger->doc, tensor, "cosine", NAN);
        gs_json_set_number(entry->ledger->doc, tensor, "norm_ratio", NAN);
    } else if (end_to_end && (worst || first) && !row->declared) {
        const gradsan_stats *stats = &row->evidence.stats;
        gs_json_set_number(entry->ledger->doc, tensor, "cosine", stats->cosine);
        gs_json_set_number(entry->ledger->doc, tensor, "norm_ratio", stats->norm_ratio);
    }
}

/* By verdict, then gradients first, then by the error that the floor leaves unexplained. */
static int32_t worst_tensor(const record *entry) {
    int32_t worst = -1;
    int worst_class = -1;
    double worst_excess = 0;
    for (int32_t i = 0; i < entry->comparison->count; i++) {
        const gs_comparison_row *row = &entry->comparison->tensors[i];
        int class = 2 * gs_verdict_severity(verdict_of(entry, i)) + row->is_gradient;
        double excess =
            row->judgement.floor < 1 ? row->judgement.error - row->judgement.floor : -INFINITY;
        if (row->compared &&
            (class > worst_class || (class == worst_class && excess > worst_excess))) {
            worst = i;
            worst_class = class;
            worst_excess = excess;
        }
    }
    return worst;
}

static bool lists(const gs_json *names, const char *name) {
    for (size_t i = 0; i < gs_json_count(names); i++) {
        if (strcmp(gs_json_as_string(gs_json_at(names, i), ""), name) == 0) {
            return true;
        }
    }
    return false;
}

static void list_wrong_tensors(const record *entry, gs_json *finding) {
    gs_json_doc *doc = entry->ledger->doc;
    gs_json *names = gs_json_get(finding, "tensors");
    for (int32_t i = 0; i < entry->comparison->count; i++) {
        if (is_wrong(entry, i) && !lists(names, name_of(entry, i))) {
            gs_json_push(doc, names, gs_json_string(doc, name_of(entry, i)));
        }
    }
}

/* Whether it explains why an operator's backward reads other values than its forward saved. */
static bool spoils_state(const gs_json *finding) {
    return gs_is(finding, "mechanism", "recompute-differs") ||
           gs_is(finding, "mechanism", "overwritten-tensor");
}

/* An earlier finding, at least as bad, that this comparison is one more sight of: the same graph,
 * the same line after a recompile, or anything at all if the comparison saw the whole program. */
static gs_json *same_finding(const record *entry, gradsan_verdict verdict) {
    const gs_json *findings = gs_report_list(entry->ledger->doc, entry->ledger->report, "findings");
    const gs_json *cause = gs_json_get(entry->context, "cause");
    double graph = gs_json_get_number(entry->context, "graph", -1);
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        gs_json *finding = gs_json_at(findings, i);
        bool same_line =
            gs_json_get_number(cause, "line", -1) == gs_json_get_number(finding, "line", -2) &&
            strcmp(gs_json_get_string(cause, "file", ""),
                   gs_json_get_string(finding, "file", "")) == 0;
        bool same = entry->check->scope == GS_SCOPE_PROGRAM || same_line ||
                    (graph >= 0 && graph == gs_json_get_number(finding, "graph", -1));
        if (gs_is_own(entry->context) || gs_is_own(finding)) {
            same = gs_agree(cause, finding, "file") && gs_agree(cause, finding, "line") &&
                   gs_agree(cause, finding, "mechanism");
            same = same || (gs_is(cause, "mechanism", "operator-state") && spoils_state(finding));
        }
        if (same &&
            gs_verdict_severity(gs_report_verdict(finding)) >= gs_verdict_severity(verdict)) {
            return finding;
        }
    }
    return NULL;
}

static gs_json *new_finding(const record *entry, int32_t worst) {
    static const char *const CAUSE_KEYS[] = {"stage",  "mechanism", "file",    "line",
                                             "source", "module",    "message", "rank"};
    gs_json_doc *doc = entry->ledger->doc;
    const gs_json *cause = gs_json_get(entry->context, "cause");
    gs_json *finding =
        gs_json_type_of(cause) == GS_JSON_OBJECT ? gs_json_copy(doc, cause) : gs_json_object(doc);
    for (size_t i = 0; i < GS_COUNT(CAUSE_KEYS); i++) {
        gs_copy_member(doc, finding, cause, CAUSE_KEYS[i]);
    }
    gs_json_set_string(doc, finding, "verdict", gradsan_verdict_name(verdict_of(entry, worst)));
    gs_copy_member(doc, finding, entry->context, "check");
    set_place(entry, finding);
    gs_json_set_string(doc, finding, "tensor", name_of(entry, worst));
    gs_json_set(doc, finding, "tensors", gs_json_array(doc));
    gs_json_set_bool(doc, finding, "confirmed", false);
    return gs_json_push(doc, gs_report_list(entry->ledger->doc, entry->ledger->report, "findings"),
                        finding);
}

/* Returns the finding if it is a new one. */
static gs_json *enter_finding(const record *entry, int32_t worst) {
    gs_json *known = same_finding(entry, verdict_of(entry, worst));
    gs_json *finding = known ? known : new_finding(entry, worst);
    list_wrong_tensors(entry, finding);
    gs_text key = {0};
    write_key(&key, "gradient", gs_json_get_string(finding, "tensor", ""));
    if (entry->comparison->tensors[worst].is_gradient && !key.failed &&
        !gs_ledger_find(entry->ledger, "tensors", key.data)) {
        gs_json_set_string(entry->ledger->doc, finding, "tensor", name_of(entry, worst));
    }
    gs_text_free(&key);
    return known ? NULL : finding;
}

/* Each graph counts its own steps. -1 if this one has no point yet. */
static double last_step(const gs_json *history, double graph) {
    for (size_t i = gs_json_count(history); i > 0; i--) {
        const gs_json *point = gs_json_at(history, i - 1);
        if (gs_json_get_number(point, "graph", -1) == graph) {
            return gs_json_get_number(point, "step", 0);
        }
    }
    return -1;
}

static void extend_history(const record *entry, int32_t worst) {
    gs_json_doc *doc = entry->ledger->doc;
    gs_json *history = gs_report_list(entry->ledger->doc, entry->ledger->report, "history");
    if (gs_series_takes(gs_json_count(history),
                        last_step(history, gs_json_get_number(entry->context, "graph", -1)),
                        gs_json_get_number(entry->context, "step", 0))) {
        gs_json *point = gs_json_push(doc, history, gs_json_object(doc));
        set_place(entry, point);
        gs_json_set_number(doc, point, "error", entry->comparison->tensors[worst].judgement.error);
        gs_json_set_number(doc, point, "floor", entry->comparison->tensors[worst].judgement.floor);
    }
}

char *gs_ledger_enter(gs_ledger *ledger, const gs_comparison *comparison, const char *context_json,
                      gradsan_error *error) {
    gs_json_doc *scratch = gs_json_doc_new();
    const gs_json *context = gs_json_parse(scratch, context_json, strlen(context_json), error);
    record entry = {ledger, comparison, context, gs_json_get(context, "tensors"),
                    gs_check_of(context)};
    char *news = NULL;
    if (context && gs_json_count(entry.labels) != (size_t)comparison->count) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "each tensor of a trial needs a label");
    } else if (context) {
        for (int32_t i = 0; i < comparison->count; i++) {
            enter_tensor(&entry, i);
        }
        gs_cover_comparison(ledger, comparison, context);
        int32_t worst = worst_tensor(&entry);
        gs_json *fresh =
            worst >= 0 && is_wrong(&entry, worst) ? enter_finding(&entry, worst) : NULL;
        if (worst >= 0 && entry.check->scope == GS_SCOPE_GRADIENTS &&
            strcmp(gs_json_get_string(ledger->report, "command", ""), "run") == 0) {
            extend_history(&entry, worst);
        }
        gs_json *list = gs_json_array(scratch);
        if (fresh) {
            gs_json_push(scratch, list, gs_json_copy(scratch, fresh));
        }
        news = gs_json_dump(scratch, list, error);
    }
    gs_json_doc_free(scratch);
    return news;
}
