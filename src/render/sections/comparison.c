/* Two ways to train: the sides, and where their gradients and updates differ. */
#include "render/sections/sections.h"

#include <math.h>

enum { FEW_IN_TERMINAL = 8, STEPS_DRAWN = 16, ROWS_UNFOLDED = 40 };

static const char *const KINDS[] = {"gradient", "update"};

static bool is_wrong(const gs_json *entry) {
    return gs_is(entry, "verdict", "fault") || gs_is(entry, "verdict", "warn");
}

static size_t count_wrong(const gs_json *tensors, const char *kind) {
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        count += gs_is(gs_json_at(tensors, i), "kind", kind) && is_wrong(gs_json_at(tensors, i));
    }
    return count;
}

const char *gs_comparison_headline(gs_page *page, const gs_json *report) {
    const gs_json *comparison = gs_json_get(report, "comparison");
    double parameters = gs_figure(comparison, "parameters");
    const char *extent = gs_say(page, "%s in %s", gs_counted(page, parameters, "parameter"),
                                gs_counted(page, gs_figure(comparison, "steps"), "step"));
    if (gs_is(report, "command", "record")) {
        return gs_is(report, "verdict", "pass") ? extent : "nothing was recorded";
    }
    if (gs_is(report, "verdict", "pass")) {
        return gs_is_comparison(report)
                   ? gs_say(page, "the gradients and updates agree, for %s", extent)
                   : NULL;
    }
    if (!is_wrong(report)) {
        return "cannot tell whether the two agree";
    }
    const char *counts = "";
    size_t wrong = 0;
    for (size_t i = 0; gs_is_comparison(report) && i < GS_COUNT(KINDS); i++) {
        size_t count = count_wrong(gs_list(report, "tensors"), KINDS[i]);
        wrong += count;
        counts =
            gs_pair(page, counts, " and ",
                    count ? gs_say(page, "%zu of %s", count,
                                   gs_counted(page,
                                              (double)gs_count_equal(gs_list(report, "tensors"),
                                                                     "kind", KINDS[i]),
                                              KINDS[i]))
                          : NULL);
    }
    return wrong ? gs_say(page, "%s differ%s", counts, wrong == 1 ? "s" : "")
                 : "the two train differently";
}

static const char *command_of(gs_page *page, const gs_json *words) {
    gs_text line = {0};
    for (size_t i = 0; i < gs_json_count(words); i++) {
        gs_text_format(&line, "%s%s", i ? " " : "", gs_json_as_string(gs_json_at(words, i), ""));
    }
    return gs_keep(page, &line);
}

static void tell_sides(gs_page *page, const gs_json *report) {
    static const gs_column columns[] = {{"", GS_LABELS}, {"", GS_NOTES}};
    const gs_json *sides = gs_list(gs_json_get(report, "comparison"), "sides");
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    for (size_t i = 0; i < gs_json_count(sides) && i < 2; i++) {
        const gs_json *side = gs_json_at(sides, i), *other = gs_json_at(sides, 1 - i);
        const char *facts = gs_framed(page, "recorded in ", gs_words(side, "record"), "");
        facts = gs_pair(page, facts, ", ", gs_words(side, "precision"));
        facts = gs_pair(page, facts, ", ",
                        gs_figure(side, "ranks") > 1
                            ? gs_counted(page, gs_figure(side, "ranks"), "rank")
                            : NULL);
        if (other && !(gs_agree(side, other, "torch") && gs_agree(side, other, "device"))) {
            facts =
                gs_pair(page, facts, ", ", gs_framed(page, "torch ", gs_words(side, "torch"), ""));
            facts = gs_pair(page, facts, ", ", gs_words(side, "device"));
        }
        if (other && !gs_agree(side, other, "steps")) {
            facts = gs_pair(page, facts, ", ", gs_counted(page, gs_figure(side, "steps"), "step"));
        }
        const char *command =
            command_of(page, gs_list(gs_json_get(report, "invocation"), i ? "b" : "a"));
        gs_table_add_row(
            page, &table,
            (gs_span[]){gs_toned(!other ? NULL
                                 : i    ? "B"
                                        : "A",
                                 GS_MUTED),
                        gs_plain(gs_pair(page, command, " ", gs_framed(page, "(", facts, ")")))});
    }
    gs_page_table(page, &table);
}

static gs_tone tone_of(const gs_json *entry) {
    return is_wrong(entry)                   ? gs_verdict_span(entry).tone
           : gs_is(entry, "verdict", "pass") ? GS_PLAIN
                                             : GS_MUTED;
}

static void tell_wrong(gs_page *page, const gs_json *tensors, const char *kind) {
    const gs_column columns[] = {{gs_say(page, "%s, last layer first", kind), GS_NAMES},
                                 {"error", GS_NUMBERS},
                                 {"rounding explains", GS_NUMBERS},
                                 {"norm B / A", GS_NUMBERS},
                                 {"worst at step", GS_NUMBERS},
                                 {"rank", GS_NUMBERS}};
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *one = gs_json_at(tensors, i);
        if (gs_is(one, "kind", kind) && is_wrong(one) && count++ < FEW_IN_TERMINAL) {
            const gs_span row[] = {
                gs_plain(gs_words(one, "name")),
                gs_toned(gs_percent(page, gs_figure(one, "error")), tone_of(one)),
                gs_plain(gs_percent(page, gs_figure(one, "floor"))),
                gs_plain(gs_ratio(page, gs_figure(one, "norm_ratio"))),
                gs_plain(gs_quantity(page, gs_step_of(one))),
                gs_plain(gs_quantity(page, gs_figure(one, "rank")))};
            gs_table_add_row(page, &table, row);
        }
    }
    gs_page_table(page, &table);
    if (count > FEW_IN_TERMINAL) {
        gs_page_prose(
            page, GS_MUTED,
            gs_say(page, "And %zu more; --html and --json list all.", count - FEW_IN_TERMINAL));
    }
}

/* A true 0 has no relative error worth telling. */
static void tell_furthest(gs_page *page, const gs_json *tensors) {
    const gs_json *furthest = NULL;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *one = gs_json_at(tensors, i);
        if (gs_figure(one, "error") > gs_json_get_number(furthest, "error", 0) &&
            !(gs_figure(one, "floor") >= 0.25)) {
            furthest = one;
        }
    }
    if (furthest) {
        gs_page_prose(page, GS_PLAIN,
                      gs_say(page, "Furthest apart is the %s of %s: %s.",
                             gs_json_get_string(furthest, "kind", ""),
                             gs_json_get_string(furthest, "name", ""),
                             gs_passing_phrase(page, furthest)));
    }
}

/* One dot for each parameter at each step, and then the same as a grid. */
static void draw_kind(gs_page *page, const gs_json *tensors, const char *kind, size_t steps) {
    size_t count = gs_json_count(tensors), place = 0;
    gs_chart chart = {
        .title = gs_say(page, "Each %s's error at each step, against what rounding explains", kind),
        .x_label = "parameters, last layer first",
        .of_errors = true};
    gs_series *errors = gs_chart_add(page, &chart, "error", GS_DOTS, count * steps);
    gs_series *floors = gs_chart_add(page, &chart, "rounding explains", GS_LEVELS, count);
    gs_table grid =
        gs_table_of((gs_column[]){{kind, GS_NAMES}, {"rounding explains", GS_NUMBERS}}, 2);
    for (size_t step = 0; step < steps; step++) {
        gs_table_add_column(&grid, gs_say(page, "step %zu", step), GS_NUMBERS);
    }
    for (size_t i = 0; i < count; i++) {
        const gs_json *one = gs_json_at(tensors, i);
        if (!gs_is(one, "kind", kind)) {
            continue;
        }
        const char *name = gs_json_get_string(one, "name", "");
        gs_span row[2 + STEPS_DRAWN] = {gs_plain(name),
                                        gs_plain(gs_percent(page, gs_figure(one, "floor")))};
        gs_series_add(floors, (gs_point){.x = (double)++place, .y = gs_figure(one, "floor")});
        for (size_t step = 0; step < steps; step++) {
            const gs_json *cell = gs_json_at(gs_list(one, "steps"), step);
            const char *label =
                gs_say(page, "%s, step %zu: %s", name, step, gs_error_phrase(page, cell));
            gs_series_add(errors, (gs_point){.x = (double)place,
                                             .y = gs_figure(cell, "error"),
                                             .label = gs_toned(label, tone_of(cell)),
                                             .name = name});
            row[2 + step] = gs_toned(gs_percent(page, gs_figure(cell, "error")), tone_of(cell));
        }
        gs_table_add_row(page, &grid, row);
    }
    gs_page_heading(page, kind == KINDS[0] ? "Gradients" : "Updates");
    page->medium->chart(page, &chart);
    bool is_long = grid.row_count > ROWS_UNFOLDED;
    if (is_long) {
        page->medium->fold(page, "By parameter and step");
    }
    gs_page_table(page, &grid);
    if (is_long) {
        page->medium->fold(page, NULL);
    }
}

void gs_tell_sides(gs_page *page, const gs_json *report) {
    if (gs_is_comparison(report)) {
        tell_sides(page, report);
    }
}

void gs_tell_differences(gs_page *page, const gs_json *report) {
    const gs_json *tensors = gs_is_comparison(report) ? gs_list(report, "tensors") : NULL;
    double steps =
        fmin(fmax(gs_figure(gs_json_get(report, "comparison"), "steps"), 0), STEPS_DRAWN);
    for (size_t i = 0; gs_json_count(tensors) && i < GS_COUNT(KINDS); i++) {
        if (page->medium->roomy) {
            draw_kind(page, tensors, KINDS[i], (size_t)steps);
        } else {
            tell_wrong(page, tensors, KINDS[i]);
        }
    }
    if (!page->medium->roomy && gs_is(report, "verdict", "pass")) {
        tell_furthest(page, tensors);
    }
}
