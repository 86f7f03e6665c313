#include "report/metrics.h"

#include <math.h>

#include "judge/wording.h"
#include "report/query.h"

/* Of each graph's latest point in the history, the one with the largest error; or NULL. */
static const gs_json *worst_point(gs_json_doc *doc, const gs_json *history) {
    const gs_json *graphs = gs_group(doc, history, (const char *const[]){"graph", NULL});
    const gs_json *worst = NULL;
    for (size_t i = 0; i < gs_json_count(graphs); i++) {
        const gs_json *points = gs_json_at(graphs, i);
        const gs_json *latest = gs_json_at(points, gs_json_count(points) - 1);
        if (!worst ||
            gs_json_get_number(latest, "error", 0) > gs_json_get_number(worst, "error", 0)) {
            worst = latest;
        }
    }
    return worst;
}

static double worst_hazard(const gs_json *hazards) {
    double error = NAN;
    for (size_t i = 0; i < gs_json_count(hazards); i++) {
        error = fmax(error, gs_figure(gs_json_at(hazards, i), "error"));
    }
    return error;
}

char *gs_report_metrics_json(const char *json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_json_argument(doc, json), *findings = gs_list(report, "findings");
    const gs_json *training = gs_json_get(report, "training");
    const gs_json *worst = worst_point(doc, gs_list(report, "history"));
    const struct {
        const char *name;
        double value;
    } all[] = {{"gradsan/faults", (double)gs_count_equal(findings, "verdict", "fault")},
               {"gradsan/warnings", (double)gs_count_equal(findings, "verdict", "warn")},
               {"gradsan/checks", gs_json_get_number(training, "checked", 0)},
               {"gradsan/failed_checks", gs_json_get_number(training, "failed", 0)},
               {"gradsan/overhead", gs_json_get_number(training, "overhead", 0)},
               {"gradsan/error", gs_figure(worst, "error")},
               {"gradsan/floor", gs_figure(worst, "floor")},
               {"gradsan/hazard_error", worst_hazard(gs_list(report, "hazards"))}};
    gs_json *metrics = gs_json_object(doc);
    for (size_t i = 0; i < GS_COUNT(all); i++) {
        if (!isnan(all[i].value)) {
            gs_json_set_number(doc, metrics, all[i].name, all[i].value);
        }
    }
    return gs_json_result(doc, metrics, error);
}
