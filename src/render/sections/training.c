/* A watched training run: how much was checked, and the error over the steps. */
#include "render/sections/sections.h"

#include <math.h>
#include <stdlib.h>

enum { HAZARD_CURVES = 3 };

/* A long history leaves checks out, so its peak may be somewhat below the worst error. */
#define PEAK_SLACK 2.0

static int by_step(const void *left, const void *right) {
    const gs_point *a = left;
    const gs_point *b = right;
    return (a->x > b->x) - (a->x < b->x);
}

/* One point for each step: the highest, where several graphs or ranks were checked at it. */
static void add_curve(gs_page *page, gs_chart *chart, const char *name, gs_mark mark,
                      const gs_json *history, const char *key) {
    size_t count = gs_json_count(history);
    gs_series *series = count ? gs_chart_add(page, chart, name, mark, count) : NULL;
    if (!series) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const gs_json *entry = gs_json_at(history, i);
        gs_series_add(series, (gs_point){.x = gs_step_of(entry), .y = gs_figure(entry, key)});
    }
    gs_point *points = series->points;
    qsort(points, series->count, sizeof *points, by_step);
    size_t kept = 0;
    for (size_t i = 0; i < series->count; i++) {
        if (kept && points[kept - 1].x == points[i].x) {
            points[kept - 1].y = fmax(points[kept - 1].y, points[i].y);
        } else {
            points[kept++] = points[i];
        }
    }
    series->count = kept;
}

/* The history is the `backward` check's, and holds only finite errors. Beside a fault that it does
 * not show, its curve would say that all is well. */
static bool history_shows_the_findings(const gs_json *report) {
    const gs_json *history = gs_list(report, "history"), *tensors = gs_list(report, "tensors");
    double peak = 0;
    for (size_t i = 0; i < gs_json_count(history); i++) {
        peak = fmax(peak, gs_figure(gs_json_at(history, i), "error"));
    }
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        bool is_wrong = gs_is(tensor, "verdict", "fault") || gs_is(tensor, "verdict", "warn");
        if (is_wrong && !(gs_figure(tensor, "error") <= PEAK_SLACK * peak)) {
            return false;
        }
    }
    return true;
}

static void draw_history(gs_page *page, const gs_json *report) {
    gs_chart chart = {.title =
                          page->medium->roomy ? "Error over the steps" : "error over the steps",
                      .x_label = "step",
                      .of_errors = true};
    add_curve(page, &chart, "worst gradient", GS_LINE, gs_list(report, "history"), "error");
    const gs_json *hazards = gs_list(report, "hazards");
    for (size_t i = 0; i < gs_json_count(hazards) && i < HAZARD_CURVES; i++) {
        const gs_json *hazard = gs_json_at(hazards, i);
        if (page->medium->roomy && gs_json_get_bool(hazard, "notable", false)) {
            const char *name =
                gs_pair(page, "estimate for the hazard", " at ", gs_location(page, hazard));
            add_curve(page, &chart, name, GS_LINE, gs_list(hazard, "history"), "error");
        }
    }
    add_curve(page, &chart, "rounding explains", GS_DASHES, gs_list(report, "history"), "floor");
    page->medium->chart(page, &chart);
}

void gs_tell_training(gs_page *page, const gs_json *report) {
    const gs_json *training = gs_json_get(report, "training");
    double status = gs_json_get_number(report, "script_exit", 0);
    if (!gs_has(report, "training") && !gs_json_count(gs_list(report, "history")) && status == 0) {
        return;
    }
    gs_page_heading(page, "Training");
    const char *work =
        gs_pair(page, gs_counted(page, gs_figure(training, "checked"), "check"), " in ",
                gs_counted(page, gs_figure(training, "calls"), "compiled call"));
    const char *overhead =
        gs_framed(page, "periodic checks took ", gs_percent(page, gs_figure(training, "overhead")),
                  gs_figure(training, "overhead") > 0.04
                      ? " of the time (without --every, that falls below 4 % as a run goes on)"
                      : " of the time");
    gs_page_prose(page, GS_PLAIN, gs_framed(page, "", gs_pair(page, work, "; ", overhead), "."));
    if (gs_figure(training, "failed") > 0) {
        gs_page_prose(page, GS_WARN,
                      gs_say(page, "Skipped %s that could not finish.",
                             gs_counted(page, gs_figure(training, "failed"), "check")));
    }
    if (status != 0) {
        gs_page_prose(page, GS_WARN,
                      gs_say(page, "The script %s %.15g.",
                             status < 0 ? "was ended by signal" : "exited with status",
                             fabs(status)));
    }
    gs_page_prose(
        page, GS_PLAIN,
        gs_framed(page, "The fault is saved as a case: ", gs_words(training, "dump"), ""));
    if (history_shows_the_findings(report)) {
        draw_history(page, report);
    }
}
