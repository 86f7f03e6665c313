#include "report/coverage.h"

#include <math.h>
#include <string.h>

#include "report/amend.h"
#include "report/query.h"

static const struct {
    const char *word, *advice;
} STATUSES[] = {
    [GS_COVERAGE_TRUSTED] = {"trusted", ""},
    [GS_COVERAGE_JUDGED] = {"judged", ""},
    [GS_COVERAGE_UNCHECKED] = {"unchecked",
                               "The calls that gave a gradient all fell between checks. Train for "
                               "more steps, or check each one with --every 1."},
    [GS_COVERAGE_OVERFLOW] =
        {"overflow", "Each check met NaN or infinity on both sides. If a loss scale is the "
                     "cause, train until it has settled, or lower it."},
    [GS_COVERAGE_NOISE] = {"noise", "Rounding alone could hide an error of 50 %. Check with other "
                                    "inputs, a loss that depends on them more, or a wider dtype."},
    [GS_COVERAGE_OPAQUE] = {"opaque", ""},
    [GS_COVERAGE_UNREPEATABLE] =
        {"unrepeatable",
         "An operator cannot be run again for the reference. Keep that one out of the "
         "compiled code, or check once without CUDA graphs and C++ wrappers."},
    [GS_COVERAGE_TIME] = {"time", "The check ran out of time. Raise GRADSAN_TIME_LIMIT."},
    [GS_COVERAGE_MEMORY] = {"memory", "The check ran out of memory. Check with a smaller batch."},
    [GS_COVERAGE_FAILED] = {"failed", "The check failed. Please report that, with this report."},
    [GS_COVERAGE_UNRECORDED] =
        {"unrecorded", "The backward pass ran where it could not be recorded. Check once "
                       "without a CUDA graph of your own, and with Inductor as the backend "
                       "of compiled autograd."},
    [GS_COVERAGE_UNWATCHED] = {
        "unwatched", "PyTorch compiled a training graph that gradsan did not see. Check once "
                     "with plain torch.compile, and no saved or precompiled graphs."}};

bool gs_coverage_blocks(gs_coverage_status status) {
    return status > GS_COVERAGE_JUDGED;
}

const char *gs_coverage_word(gs_coverage_status status) {
    return STATUSES[(size_t)status < GS_COUNT(STATUSES) ? status : GS_COVERAGE_FAILED].word;
}

const char *gs_coverage_advice(gs_coverage_status status) {
    return STATUSES[status].advice;
}

/* A word from a later release is a gap all the same. */
static gs_coverage_status status_named(const char *word) {
    for (size_t status = 0; status < GS_COUNT(STATUSES); status++) {
        if (strcmp(STATUSES[status].word, word) == 0) {
            return (gs_coverage_status)status;
        }
    }
    return GS_COVERAGE_FAILED;
}

void gs_statuses_add(gs_json_doc *doc, gs_json *statuses, const char *name,
                     gs_coverage_status status) {
    if (status > gs_json_get_number(statuses, name, -1)) {
        gs_json_set_integer(doc, statuses, name, status);
    }
}

gs_json *gs_coverage_new(gs_json_doc *doc, const gs_json *statuses, size_t graphs,
                         size_t graphs_judged) {
    int64_t counts[GS_COUNT(STATUSES)] = {0};
    gs_json *left_out = gs_json_object(doc), *gaps = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(statuses); i++) {
        size_t status = (size_t)gs_figure_at(statuses, i);
        counts[status]++;
        if (status != GS_COVERAGE_JUDGED) {
            gs_json_set_string(doc, left_out, gs_json_key_at(statuses, i), STATUSES[status].word);
        }
    }
    bool whole = gs_json_count(statuses) > 0;
    for (size_t status = GS_COUNT(STATUSES); status-- > 0;) {
        if (counts[status] && status != GS_COVERAGE_JUDGED) {
            gs_json *gap = gs_json_push(doc, gaps, gs_json_object(doc));
            gs_json_set_string(doc, gap, "reason", STATUSES[status].word);
            gs_json_set_integer(doc, gap, "count", counts[status]);
            whole = whole && !gs_coverage_blocks((gs_coverage_status)status);
        }
    }
    gs_json *coverage = gs_json_object(doc);
    gs_json_set_integer(doc, coverage, "gradients", (int64_t)gs_json_count(statuses));
    gs_json_set_integer(doc, coverage, "judged", counts[GS_COVERAGE_JUDGED]);
    gs_json_set_integer(doc, coverage, "graphs", (int64_t)graphs);
    gs_json_set_integer(doc, coverage, "graphs_judged", (int64_t)graphs_judged);
    gs_json_set_integer(doc, coverage, "processes", 1);
    gs_json_set_integer(doc, coverage, "processes_judged", whole);
    gs_json_set(doc, coverage, "gaps", gaps);
    gs_json_set(doc, coverage, "left_out", left_out);
    gs_coverage_set_steps(doc, coverage, 0, 0, 0);
    return coverage;
}

void gs_coverage_set_steps(gs_json_doc *doc, gs_json *coverage, double seen, double checked,
                           double last) {
    gs_json *counts = gs_json_set(doc, coverage, "step_counts", gs_json_object(doc));
    gs_json_set_number(doc, counts, "seen", seen);
    gs_json_set_number(doc, counts, "checked", checked);
    gs_json_set_number(doc, counts, "last_checked", checked > 0 ? last : NAN);
}

const gs_json *gs_optimizer_step(const gs_json *entry) {
    return gs_json_get(entry, gs_has(entry, "optimizer_step") ? "optimizer_step" : "step");
}

void gs_coverage_set_unfinished(gs_json_doc *doc, gs_json *coverage, const gs_json *entries) {
    static const char *const keys[] = {"check", "graph", "kernel", "cause", "blocks", NULL};
    const gs_json *kinds = gs_group(doc, entries, keys);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        gs_json_push(doc, gs_report_list(doc, coverage, "unfinished"),
                     gs_json_copy(doc, gs_json_at(gs_json_at(kinds, i), 0)));
    }
}

bool gs_report_has_results(const gs_json *report) {
    const gs_json *coverage = gs_json_get(report, "coverage"), *gaps = gs_list(coverage, "gaps");
    return gs_json_count(gs_list(report, "findings")) || gs_figure(coverage, "judged") > 0 ||
           gs_count_true(gs_list(coverage, "unfinished"), "blocks") ||
           gs_has(coverage, "trusted") ||
           gs_json_count(gaps) > gs_count_equal(gaps, "reason", STATUSES[GS_COVERAGE_TRUSTED].word);
}

bool gs_report_has_results_json(const char *json) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_json_parse(doc, json, strlen(json), NULL);
    bool has = !report || gs_report_has_results(report);
    gs_json_doc_free(doc);
    return has;
}

static void add_of_subject(gs_json_doc *doc, gs_json *statuses, const char *subject,
                           const char *name, gs_coverage_status status) {
    gs_text key = {0};
    gs_text_format(&key, "%s%s%s", subject ? subject : "", subject ? ": " : "", name);
    gs_statuses_add(doc, statuses, key.failed || !key.data ? name : key.data, status);
    gs_text_free(&key);
}

/* Returns how many gradients the report has judged besides those that it lists by name. */
static double add_report(gs_json_doc *doc, gs_json *statuses, const gs_json *report,
                         const char *subject) {
    const gs_json *coverage = gs_json_get(report, "coverage");
    const gs_json *left_out = gs_json_get(coverage, "left_out");
    const gs_json *tensors = gs_list(report, "tensors");
    double nameless = gs_json_get_number(coverage, "judged", 0);
    for (size_t i = 0; i < gs_json_count(left_out); i++) {
        const char *name = gs_json_key_at(left_out, i);
        gs_coverage_status status = status_named(gs_json_as_string(gs_json_at(left_out, i), ""));
        add_of_subject(doc, statuses, subject, name ? name : "", status);
    }
    for (size_t i = 0; i < gs_json_count(tensors) && nameless > 0; i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        const char *name = gs_json_get_string(tensor, "name", "");
        if (gs_is(tensor, "kind", "gradient") && !gs_has(left_out, name)) {
            add_of_subject(doc, statuses, subject, name, GS_COVERAGE_JUDGED);
            nameless--;
        }
    }
    return nameless;
}

static void increase(gs_json_doc *doc, gs_json *coverage, const char *key, double more) {
    gs_json_set_number(doc, coverage, key, gs_json_get_number(coverage, key, 0) + more);
}

/* A kernel that one report left out is left out. Steps are those of the report that saw most. */
static void add_own(gs_json_doc *doc, gs_json *merged, const gs_json *coverage) {
    const gs_json *kernels = gs_json_get(coverage, "kernels");
    gs_json *all = gs_json_get(merged, "kernels");
    all = all || !kernels ? all : gs_json_set(doc, merged, "kernels", gs_json_object(doc));
    for (size_t i = 0; i < gs_json_count(kernels) && gs_json_key_at(kernels, i); i++) {
        if (!gs_has(all, gs_json_key_at(kernels, i))) {
            gs_copy_member(doc, all, kernels, gs_json_key_at(kernels, i));
        }
    }
    if (gs_figure(coverage, "steps") > gs_json_get_number(merged, "steps", 0)) {
        gs_copy_member(doc, merged, coverage, "steps");
    }
    static const char *const lists[] = {"rules", "undecided", "opaque", "trusted", "hooks"};
    for (size_t key = 0; key < GS_COUNT(lists); key++) {
        const gs_json *from = gs_list(coverage, lists[key]);
        gs_json *to = from ? gs_report_list(doc, merged, lists[key]) : NULL;
        for (size_t i = 0; i < gs_json_count(from); i++) {
            gs_add_once(doc, to, gs_json_as_string(gs_json_at(from, i), ""));
        }
    }
}

/* Another process may have given one a gradient. */
static void merge_without_gradient(gs_json_doc *doc, gs_json *merged, const gs_json *statuses,
                                   gs_json *const *reports, size_t count) {
    static const char *const key = "without_gradient";
    gs_json *seen = gs_json_object(doc);
    for (size_t i = 0; i < count; i++) {
        const gs_json *names = gs_list(gs_json_get(reports[i], "coverage"), key);
        for (size_t k = 0; k < gs_json_count(names); k++) {
            const char *name = gs_json_as_string(gs_json_at(names, k), "");
            if (!gs_has(statuses, name) && !gs_has(seen, name)) {
                gs_json_set_bool(doc, seen, name, true);
                gs_json_push(doc, gs_report_list(doc, merged, key), gs_json_string(doc, name));
            }
        }
    }
}

static void merge_unfinished(gs_json_doc *doc, gs_json *merged, gs_json *const *reports,
                             size_t count) {
    gs_json *all = gs_json_array(doc);
    for (size_t i = 0; i < count; i++) {
        const gs_json *own = gs_list(gs_json_get(reports[i], "coverage"), "unfinished");
        for (size_t k = 0; k < gs_json_count(own); k++) {
            gs_json_push(doc, all, gs_json_at(own, k));
        }
    }
    gs_coverage_set_unfinished(doc, merged, all);
}

/* Ranks take the same steps side by side, so the counts are those that hold for each rank that
 * checked any. The steps of other processes add up. */
static void merge_steps(gs_json_doc *doc, gs_json *merged, gs_json *const *reports, size_t count,
                        bool one_subject) {
    bool are_ranks = one_subject;
    for (size_t i = 0; i < count; i++) {
        const gs_json *counts = gs_json_get(gs_json_get(reports[i], "coverage"), "step_counts");
        bool is_rank = gs_has(reports[i], "rank") || gs_has(reports[i], "world_size");
        are_ranks = are_ranks && (is_rank || !(gs_figure(counts, "seen") > 0));
    }
    double seen = 0, checked = 0, last = NAN;
    for (size_t i = 0; i < count; i++) {
        const gs_json *counts = gs_json_get(gs_json_get(reports[i], "coverage"), "step_counts");
        double own_seen = gs_json_get_number(counts, "seen", 0), own = gs_figure(counts, "checked");
        seen = are_ranks ? fmax(seen, own_seen) : seen + own_seen;
        if (own > 0) {
            checked = are_ranks && checked > 0 ? fmin(checked, own) : checked + own;
            last = (are_ranks ? fmin : fmax)(last, gs_figure(counts, "last_checked"));
        }
    }
    gs_coverage_set_steps(doc, merged, seen, checked, last);
}

gs_json *gs_coverage_merge(gs_json_doc *doc, gs_json *const *reports, size_t count) {
    static const char *const sums[] = {"graphs", "graphs_judged", "processes", "processes_judged"};
    bool one_subject = true;
    for (size_t i = 0; i < count; i++) {
        if (!gs_has(reports[i], "coverage")) {
            return NULL;
        }
        one_subject = one_subject && gs_agree(reports[0], reports[i], "subject");
    }
    gs_json *statuses = gs_json_object(doc);
    double nameless = 0;
    for (size_t i = 0; i < count; i++) {
        const char *subject = one_subject ? NULL : gs_words(reports[i], "subject");
        nameless = fmax(nameless, add_report(doc, statuses, reports[i], subject));
    }
    gs_json *merged = gs_coverage_new(doc, statuses, 0, 0);
    increase(doc, merged, "gradients", nameless);
    increase(doc, merged, "judged", nameless);
    for (size_t key = 0; key < GS_COUNT(sums); key++) {
        gs_json_set_integer(doc, merged, sums[key], 0);
        for (size_t i = 0; i < count; i++) {
            const gs_json *coverage = gs_json_get(reports[i], "coverage");
            increase(doc, merged, sums[key], gs_json_get_number(coverage, sums[key], 0));
        }
    }
    for (size_t i = 0; i < count; i++) {
        add_own(doc, merged, gs_json_get(reports[i], "coverage"));
    }
    merge_without_gradient(doc, merged, statuses, reports, one_subject ? count : 0);
    merge_unfinished(doc, merged, reports, count);
    merge_steps(doc, merged, reports, count, one_subject);
    return merged;
}
