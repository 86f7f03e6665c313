/* The cures that were tried: which work, what each costs, and the lines to paste. */
#include "render/sections/sections.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool cures(const gs_json *cure) {
    return gs_json_get_bool(cure, "cures", false);
}

const gs_json *gs_recommended_cure(const gs_json *workarounds) {
    const gs_json *first = NULL;
    for (size_t i = 0; i < gs_json_count(workarounds); i++) {
        const gs_json *cure = gs_json_at(workarounds, i);
        if (gs_json_get_bool(cure, "recommended", false)) {
            return cure;
        }
        first = !first && cures(cure) ? cure : first;
    }
    return first;
}

static bool has_fault(const gs_json *report) {
    return gs_is(report, "verdict", "fault") || gs_is(report, "verdict", "warn");
}

static const char *cost_of(gs_page *page, const gs_json *cure) {
    double ratio = gs_figure(cure, "step_time_ratio");
    if (isfinite(ratio) && !gs_json_get_bool(cure, "measurable", true)) {
        return "no measurable difference";
    }
    return gs_pair(page, gs_change(page, ratio - 1), " ",
                   gs_framed(page, "(", gs_interval(page, cure, 1), ")"));
}

const char *gs_cures_headline(gs_page *page, const gs_json *report) {
    const gs_json *workarounds = gs_list(report, "workarounds");
    if (!has_fault(report)) {
        return gs_is(report, "verdict", "pass") ? "there is nothing to cure" : NULL;
    }
    const gs_json *best = gs_recommended_cure(workarounds);
    bool all_tried = gs_json_count(workarounds) && gs_json_get_bool(report, "complete", true);
    if (!best && gs_words(report, "doubt")) {
        return all_tried ? "no cure could be verified" : NULL;
    }
    if (!best) {
        return all_tried ? "no cure works, so run this step without compiling" : NULL;
    }
    bool inductor_possible = false;
    for (size_t i = 0; i < gs_json_count(workarounds); i++) {
        const gs_json *cure = gs_json_at(workarounds, i);
        inductor_possible =
            inductor_possible || (cures(cure) && gs_json_get_bool(cure, "keeps_inductor", true));
    }
    return gs_say(page, "cured by %s%s", gs_json_get_string(best, "name", "a workaround"),
                  inductor_possible || !all_tried ? "" : "; no cure keeps Inductor on");
}

static void add_row(gs_page *page, gs_table *table, const gs_json *cure, bool is_needed) {
    const char *note = gs_json_get_bool(cure, "keeps_inductor", true) ? NULL : "without Inductor";
    bool untried = gs_words(cure, "reason") && !cures(cure) && !gs_has(cure, "verdict");
    gs_span works = gs_answer_span(is_needed ? gs_json_get(cure, "cures") : NULL);
    const gs_span row[] = {
        gs_plain(gs_words(cure, "name")),
        untried ? gs_toned("untried", GS_MUTED) : works,
        gs_plain(page->medium->roomy ? gs_percent(page, gs_figure(cure, "error")) : NULL),
        gs_plain(cost_of(page, cure)),
        gs_plain(gs_memory_size(page, gs_figure(cure, "peak_memory_bytes"))),
        gs_plain(gs_duration(page, gs_figure(cure, "compile_seconds"))),
        gs_toned(gs_pair(page, note, "; ", gs_words(cure, "reason")), GS_MUTED)};
    gs_table_add_row(page, table, row);
}

static void tell_baseline(gs_page *page, const gs_json *baseline) {
    const char *step = gs_duration(page, gs_figure(baseline, "step_seconds"));
    const char *memory = gs_memory_size(page, gs_figure(baseline, "peak_memory_bytes"));
    const char *compile = gs_duration(page, gs_figure(baseline, "compile_seconds"));
    const char *costs = gs_pair(page, gs_framed(page, "", step, " a step"), ", ",
                                gs_framed(page, "", memory, " at its peak"));
    costs = gs_pair(page, costs, ", ", gs_framed(page, "", compile, " to compile"));
    gs_page_prose(page, GS_MUTED, gs_framed(page, "Plain Inductor takes ", costs, "."));
}

static int cheapest_first(const void *left, const void *right) {
    const gs_point *a = left;
    const gs_point *b = right;
    double difference = a->y == b->y ? a->x - b->x : a->y - b->y;
    return (difference > 0) - (difference < 0);
}

static void draw_costs(gs_page *page, const gs_json *workarounds, bool is_needed) {
    gs_chart chart = {.title = "Step time against plain Inductor, with its interval"};
    gs_series *bars = gs_chart_add(page, &chart, NULL, GS_BARS, gs_json_count(workarounds));
    for (size_t i = 0; i < gs_json_count(workarounds); i++) {
        const gs_json *cure = gs_json_at(workarounds, i);
        const gs_json *interval = gs_list(cure, "interval");
        double ratio = gs_figure(cure, "step_time_ratio");
        const char *label =
            gs_say(page, "%s: ×%s%s", gs_json_get_string(cure, "name", ""), gs_ratio(page, ratio),
                   cures(cure) || !is_needed ? "" : ", no cure");
        gs_series_add(bars, (gs_point){(double)i, ratio, gs_figure_at(interval, 0),
                                       gs_figure_at(interval, 1),
                                       gs_toned(label, cures(cure) ? GS_GOOD : GS_MUTED), NULL});
    }
    if (bars) {
        qsort(bars->points, bars->count, sizeof *bars->points, cheapest_first);
        page->medium->chart(page, &chart);
    }
}

static const char *calls_of(gs_page *page, const gs_json *names) {
    gs_text calls = {0};
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_text_add(&calls, i ? "\ngradsan.cure(" : "import gradsan\ngradsan.cure(");
        gs_json_write(&calls, gs_json_at(names, i), false);
        gs_text_add(&calls, ")");
    }
    return gs_keep(page, &calls);
}

static void tell_lines(gs_page *page, const gs_json *cure, bool is_best) {
    const char *code = gs_words(cure, "code"), *calls = calls_of(page, gs_list(cure, "cure"));
    if (!code) {
        return;
    }
    gs_page_prose(page, GS_PLAIN,
                  gs_say(page, "To use %s%s, paste:", gs_json_get_string(cure, "name", "it"),
                         is_best ? "" : " instead"));
    page->medium->code(page, code);
    if (is_best && *calls && !strstr(code, "gradsan.cure(")) {
        gs_page_prose(page, GS_PLAIN, "Or, where a library such as Trainer calls torch.compile:");
        page->medium->code(page, calls);
    }
}

static void tell_others(gs_page *page, const gs_json *workarounds, const gs_json *best) {
    for (size_t i = 0; i < gs_json_count(workarounds); i++) {
        const gs_json *cure = gs_json_at(workarounds, i);
        if (cure != best && cures(cure)) {
            tell_lines(page, cure, false);
        }
    }
}

void gs_tell_cures(gs_page *page, const gs_json *report) {
    static const gs_column columns[] = {
        {"cure", GS_NAMES},     {"works", GS_LABELS},
        {"error", GS_NUMBERS},  {"step time (95 % interval)", GS_LABELS},
        {"memory", GS_NUMBERS}, {"compile", GS_NUMBERS},
        {"", GS_NOTES}};
    const gs_json *workarounds = gs_list(report, "workarounds");
    if (!gs_json_count(workarounds)) {
        return;
    }
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    for (size_t i = 0; i < gs_json_count(workarounds); i++) {
        add_row(page, &table, gs_json_at(workarounds, i), has_fault(report));
    }
    gs_page_heading(page, "Cures");
    tell_baseline(page, gs_json_get(report, "baseline"));
    gs_page_table(page, &table);
    draw_costs(page, workarounds, has_fault(report));
    const gs_json *best = gs_recommended_cure(workarounds);
    if (has_fault(report) && best) {
        tell_lines(page, best, true);
        tell_others(page, workarounds, best);
    }
}
