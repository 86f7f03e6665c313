/* Training side by side: the effect on the held-out loss, and each arm's curve. */
#include "render/sections/sections.h"

#include <math.h>

static const struct {
    const char *verdict, *headline;
    gs_tone tone;
} outcomes[] = {{"same", "compiled trains the same as eager", GS_GOOD},
                {"worse", "compiled trains worse than eager", GS_BAD},
                {"better", "compiled trains better than eager", GS_GOOD},
                {"undecided", "undecided whether compiled trains as well as eager", GS_WARN}};

/* Any other word counts as the last outcome. */
static size_t outcome_of(const gs_json *entry) {
    size_t index = 0;
    while (index + 1 < GS_COUNT(outcomes) && !gs_is(entry, "verdict", outcomes[index].verdict)) {
        index++;
    }
    return index;
}

const char *gs_convergence_headline(gs_page *page, const gs_json *report) {
    (void)page;
    const gs_json *convergence = gs_json_get(report, "convergence");
    return gs_has(convergence, "verdict") ? outcomes[outcome_of(convergence)].headline : NULL;
}

/* The mean over the seeds, within their range. Seeds that stopped early drop out. */
static gs_point across_seeds(const gs_json *losses, size_t index, double step) {
    gs_point point = {.x = step, .low = INFINITY, .high = -INFINITY};
    double count = 0;
    for (size_t seed = 0; seed < gs_json_count(losses); seed++) {
        double loss = gs_figure_at(gs_json_at(losses, seed), index);
        if (isfinite(loss)) {
            point.y += loss;
            point.low = fmin(point.low, loss);
            point.high = fmax(point.high, loss);
            count++;
        }
    }
    point.y = count > 0 ? point.y / count : NAN;
    return point;
}

static void add_curve(gs_page *page, gs_chart *chart, const gs_json *arm, const gs_json *steps) {
    const gs_json *losses = gs_list(arm, "losses");
    size_t length = 0;
    for (size_t seed = 0; seed < gs_json_count(losses); seed++) {
        size_t count = gs_json_count(gs_json_at(losses, seed));
        length = count > length ? count : length;
    }
    gs_series *series = gs_chart_add(page, chart, gs_words(arm, "name"), GS_LINE, length);
    for (size_t i = 0; series && i < length; i++) {
        gs_series_add(series,
                      across_seeds(losses, i, gs_json_as_number(gs_json_at(steps, i), (double)i)));
    }
}

static const char *divergence_of(gs_page *page, const gs_json *losses) {
    double count = 0;
    for (size_t seed = 0; seed < gs_json_count(losses); seed++) {
        const gs_json *curve = gs_json_at(losses, seed);
        size_t length = gs_json_count(curve);
        count += length && !isfinite(gs_figure_at(curve, length - 1));
    }
    return count > 0 ? gs_say(page, "not finite in %s", gs_counted(page, count, "seed")) : "";
}

/* Why it has no verdict, or what it is. */
static const char *note_on(gs_page *page, const gs_json *arm) {
    if (gs_is(arm, "name", "perturbed")) {
        return "eager, from weights changed by a rounding error";
    }
    if (!gs_is(arm, "verdict", "undecided")) {
        return NULL;
    }
    return *gs_interval(page, arm, 0) ? "too close to call; more seeds may settle it"
                                      : "too few seeds finished to tell a change from chance";
}

static const char *loss_of(const gs_json *convergence) {
    return gs_is(convergence, "loss", "training") ? "training" : "held-out";
}

static void tell_effect(gs_page *page, const gs_json *convergence) {
    const char *effect = gs_change(page, gs_figure(convergence, "effect"));
    const char *yardstick = gs_percent(page, fabs(gs_figure(convergence, "yardstick")));
    const char *interval = gs_interval(page, convergence, 0);
    if (*effect) {
        gs_page_prose(page, GS_PLAIN,
                      gs_say(page, "%s the final %s loss by %s%s.%s",
                             *interval ? "Compiling changes"
                                       : "In too few seeds to rule out chance, compiling changed",
                             loss_of(convergence), effect, gs_framed(page, " (", interval, ")"),
                             gs_framed(page, " Rounding alone moves it by ", yardstick, ".")));
    }
    if (gs_json_get_bool(convergence, "one_batch", false)) {
        gs_page_prose(
            page, GS_WARN,
            "The case defines no batches(device), so this fitted one batch, which is no "
            "evidence about real training. `converge --script` trains on a script's own data.");
    }
}

void gs_tell_convergence(gs_page *page, const gs_json *report) {
    static const gs_column columns[] = {{"training", GS_NAMES},        {"seeds", GS_NUMBERS},
                                        {"against eager", GS_LABELS},  {"final loss", GS_NUMBERS},
                                        {"95 % interval", GS_NUMBERS}, {"", GS_NOTES}};
    const gs_json *convergence = gs_json_get(report, "convergence");
    if (!gs_has(report, "convergence")) {
        return;
    }
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    gs_chart chart = {
        .title = page->medium->roomy
                     ? gs_say(page, "The seeds' %s loss: mean and range", loss_of(convergence))
                     : gs_say(page, "mean %s loss", loss_of(convergence)),
        .x_label = "step"};
    const gs_json *arms = gs_list(convergence, "arms");
    for (size_t i = 0; i < gs_json_count(arms); i++) {
        const gs_json *arm = gs_json_at(arms, i);
        const gs_span row[] = {
            gs_plain(gs_words(arm, "name")),
            gs_plain(gs_say(page, "%zu", gs_json_count(gs_list(arm, "losses")))),
            gs_toned(gs_words(arm, "verdict"),
                     gs_has(arm, "verdict") ? outcomes[outcome_of(arm)].tone : GS_PLAIN),
            gs_plain(gs_change(page, gs_figure(arm, "effect"))),
            gs_plain(gs_interval(page, arm, 0)),
            gs_plain(gs_pair(page, divergence_of(page, gs_list(arm, "losses")), "; ",
                             note_on(page, arm)))};
        gs_table_add_row(page, &table, row);
        add_curve(page, &chart, arm, gs_list(convergence, "steps"));
    }
    gs_page_heading(page, "Convergence");
    tell_effect(page, convergence);
    gs_page_table(page, &table);
    page->medium->chart(page, &chart);
}
