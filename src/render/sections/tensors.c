/* The tensors: the few that matter, and on a roomy page a chart and a table of all. */
#include "render/sections/sections.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FEW_IN_TERMINAL = 8, FEW_ON_PAGE = 20 };

/* What tells tensors apart. A weight and its gradient have one name. */
static const char *const identity[] = {"name", "kind", "subject", NULL};

/* Columns that would only repeat one value are left out of the short table. */
typedef struct extras {
    bool verdict, check, detail;
} extras;

static bool is_flagged(const gs_json *tensor) {
    return gs_report_verdict(tensor) != GRADSAN_PASS;
}

static bool is_weight(const gs_json *tensor) {
    return gs_is(tensor, "kind", "state") && gs_check_of(tensor)->scope == GS_SCOPE_UPDATE;
}

static const char *noun_for(const gs_json *tensor) {
    static const char *const nouns[][2] = {
        {"gradient", "gradient"}, {"output", "output"}, {"saved", "saved tensor"}};
    if (is_weight(tensor)) {
        return "weight";
    }
    for (size_t i = 0; i < GS_COUNT(nouns); i++) {
        if (gs_is(tensor, "kind", nouns[i][0])) {
            return nouns[i][1];
        }
    }
    return "tensor";
}

/* One of the tensors with that verdict, if all are of one kind that has a noun; else NULL. */
static const gs_json *typical(const gs_json *tensors, gradsan_verdict verdict) {
    const gs_json *first = NULL;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        if (gs_report_verdict(tensor) == verdict) {
            first = first ? first : tensor;
            if (strcmp(noun_for(first), noun_for(tensor)) != 0) {
                return NULL;
            }
        }
    }
    return strcmp(noun_for(first), "tensor") == 0 ? NULL : first;
}

static int by_identity(const void *left, const void *right) {
    const gs_json *a = ((const gs_ranked *)left)->tensor, *b = ((const gs_ranked *)right)->tensor;
    int order = 0;
    for (const char *const *key = identity; *key && !order; key++) {
        order = strcmp(gs_json_get_string(a, *key, ""), gs_json_get_string(b, *key, ""));
    }
    return order;
}

/* How many tensors have this value, or any if it is NULL. One that several ranks have counts once.
 */
static size_t count_distinct(gs_page *page, const gs_json *tensors, const char *key,
                             const char *value) {
    gs_ranked *chosen = gs_page_allocate(page, gs_json_count(tensors) + 1, sizeof *chosen);
    size_t count = 0, distinct = 0;
    for (size_t i = 0; chosen && i < gs_json_count(tensors); i++) {
        if (!value || gs_is(gs_json_at(tensors, i), key, value)) {
            chosen[count++].tensor = gs_json_at(tensors, i);
        }
    }
    if (count) {
        qsort(chosen, count, sizeof *chosen, by_identity);
    }
    for (size_t i = 0; i < count; i++) {
        distinct += i == 0 || by_identity(&chosen[i - 1], &chosen[i]) != 0;
    }
    return distinct;
}

const char *gs_tensors_headline(gs_page *page, const gs_json *report) {
    const gs_json *tensors = gs_list(report, "tensors");
    gradsan_verdict verdict = gs_report_verdict(report);
    size_t count = count_distinct(page, tensors, "verdict", gradsan_verdict_name(verdict));
    if (count == 0 || verdict == GRADSAN_INCONCLUSIVE) {
        return NULL;
    }
    const gs_json *example = typical(tensors, verdict);
    /* Weights are listed only if they are wrong, so their total is not known. */
    bool has_total = !is_weight(example);
    size_t total =
        has_total ? count_distinct(page, tensors, "kind", gs_words(example, "kind")) : count;
    if (verdict == GRADSAN_PASS) {
        return gs_say(page, "rounding explains every difference in %s",
                      gs_counted(page, (double)count, noun_for(example)));
    }
    const char *state = verdict == GRADSAN_WARN ? "slightly off" : "wrong";
    if (verdict == GRADSAN_WARN && example && !gs_has(example, "error")) {
        state = "in doubt";
    }
    if (verdict == GRADSAN_FAULT && gs_is(report, "command", "diff")) {
        state = "off by more than rounding";
    }
    return gs_say(page, "%s%s %s %s", has_total && total > 1 ? gs_say(page, "%zu of ", count) : "",
                  gs_counted(page, (double)total, noun_for(example)), count == 1 ? "is" : "are",
                  state);
}

const char *gs_error_phrase(gs_page *page, const gs_json *tensor) {
    const char *error = gs_percent(page, gs_figure(tensor, "error"));
    const char *floor = gs_percent(page, gs_figure(tensor, "floor"));
    return gs_pair(page, gs_framed(page, "error ", error, ""), ", ",
                   gs_framed(page, "rounding explains ", floor, ""));
}

const char *gs_passing_phrase(gs_page *page, const gs_json *tensor) {
    if (!(gs_figure(tensor, "error") > gs_figure(tensor, "floor"))) {
        return gs_error_phrase(page, tensor);
    }
    return gs_say(page, "error %s, which is too small to tell from rounding",
                  gs_percent(page, gs_figure(tensor, "error")));
}

const char *gs_tensor_note(gs_page *page, const gs_json *tensor) {
    static const char *const counts[][2] = {{"nan", " NaN"},
                                            {"inf", " infinite"},
                                            {"reference_nan", " NaN in the reference"},
                                            {"reference_inf", " infinite in the reference"}};
    const char *note = "";
    for (size_t i = 0; i < GS_COUNT(counts); i++) {
        double count = gs_figure(tensor, counts[i][0]);
        if (count > 0) {
            note = gs_pair(page, note, ", ",
                           gs_framed(page, "", gs_quantity(page, count), counts[i][1]));
        }
    }
    return gs_pair(page, gs_words(tensor, "note"), "; ", note);
}

static gs_ranked *rank(gs_page *page, const gs_json *tensors) {
    gs_ranked *order = gs_page_allocate(page, gs_json_count(tensors), sizeof *order);
    if (order) {
        gs_rank_tensors(tensors, order);
    }
    return order;
}

static gs_table new_table(const char *noun) {
    const gs_column columns[] = {{noun, GS_NAMES},
                                 {"of", GS_LABELS},
                                 {"verdict", GS_LABELS},
                                 {"error", GS_NUMBERS},
                                 {"rounding explains", GS_NUMBERS},
                                 {"cosine", GS_NUMBERS},
                                 {"norm ratio", GS_NUMBERS},
                                 {"check", GS_LABELS},
                                 {"worst at step", GS_NUMBERS},
                                 {"rank", GS_NUMBERS},
                                 {"largest difference", GS_NUMBERS},
                                 {"at", GS_NUMBERS},
                                 {"", GS_NOTES}};
    return gs_table_of(columns, GS_COUNT(columns));
}

static void add_row(gs_page *page, gs_table *table, const gs_json *tensor, extras shown) {
    const gs_json *detail = shown.detail && gs_figure(tensor, "max_error") > 0 ? tensor : NULL;
    gs_tone tone = is_flagged(tensor) ? gs_verdict_span(tensor).tone : GS_PLAIN;
    double index = gs_figure(detail, "max_index");
    const gs_span row[] = {gs_plain(gs_words(tensor, "name")),
                           gs_plain(gs_words(tensor, "subject")),
                           gs_toned(shown.verdict ? gs_words(tensor, "verdict") : NULL, tone),
                           gs_toned(gs_percent(page, gs_figure(tensor, "error")), tone),
                           gs_plain(gs_percent(page, gs_figure(tensor, "floor"))),
                           gs_plain(gs_ratio(page, gs_figure(tensor, "cosine"))),
                           gs_plain(gs_ratio(page, gs_figure(tensor, "norm_ratio"))),
                           gs_plain(shown.check ? gs_words(tensor, "check") : NULL),
                           gs_plain(gs_quantity(page, gs_step_of(tensor))),
                           gs_plain(gs_quantity(page, gs_figure(tensor, "rank"))),
                           gs_plain(gs_quantity(page, gs_figure(detail, "max_error"))),
                           gs_plain(index >= 0 ? gs_say(page, "%.15g", index) : NULL),
                           gs_toned(gs_tensor_note(page, tensor), GS_MUTED)};
    gs_table_add_row(page, table, row);
}

static void tell_references(gs_page *page, const gs_ranked *order, size_t count, bool several) {
    for (size_t i = 0; i < count; i++) {
        const gs_json *tensor = order[i].tensor;
        bool told = !gs_words(tensor, "against") || !gs_has(tensor, "error");
        for (size_t j = 0; j < i; j++) {
            told = told || (gs_agree(tensor, order[j].tensor, "against") &&
                            gs_has(order[j].tensor, "error"));
        }
        if (!told) {
            const char *check = several ? gs_words(tensor, "check") : NULL;
            gs_page_prose(page, GS_MUTED,
                          gs_say(page, "The error%s is measured against %s.",
                                 gs_framed(page, " in ", check, ""), gs_words(tensor, "against")));
        }
    }
}

static void tell_flagged(gs_page *page, const gs_ranked *order, size_t flagged) {
    size_t limit = page->medium->roomy ? FEW_ON_PAGE : FEW_IN_TERMINAL;
    size_t count = flagged < limit ? flagged : limit;
    const gs_json *worst = order[0].tensor;
    const char *noun = noun_for(worst);
    extras shown = {.verdict = gs_report_verdict(worst) == GRADSAN_INCONCLUSIVE};
    for (size_t i = 1; i < count; i++) {
        shown.verdict = shown.verdict || !gs_agree(worst, order[i].tensor, "verdict");
        shown.check = shown.check || !gs_agree(worst, order[i].tensor, "check");
        noun = strcmp(noun, noun_for(order[i].tensor)) == 0 ? noun : "tensor";
    }
    gs_table table = new_table(noun);
    for (size_t i = 0; i < count; i++) {
        add_row(page, &table, order[i].tensor, shown);
    }
    gs_page_table(page, &table);
    if (flagged > count) {
        gs_page_prose(page, GS_MUTED,
                      gs_say(page, "And %zu more%s.", flagged - count,
                             page->medium->roomy ? "" : "; --html and --json list all"));
    }
    tell_references(page, order, count, shown.check);
}

/* Of a tensor that several ranks have, only the first stays among the first `count`. */
static size_t worst_of_each(gs_page *page, gs_ranked *order, size_t count) {
    gs_json *flagged = gs_json_array(page->scratch);
    for (size_t i = 0; i < count; i++) {
        gs_json_push(page->scratch, flagged, order[i].tensor);
    }
    const gs_json *kinds = gs_page_group(page, flagged, identity);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        order[i].tensor = gs_json_at(gs_json_at(kinds, i), 0);
    }
    return gs_json_count(kinds);
}

static void draw_errors(gs_page *page, const gs_json *report, const gs_json *tensors) {
    size_t count = gs_json_count(tensors);
    gs_chart chart = {.title = "Each tensor's error against what rounding explains",
                      .x_label = gs_is(report, "command", "diff") ? "tensors, worst first"
                                                                  : "tensors, in model order",
                      .of_errors = true};
    gs_series *errors = gs_chart_add(page, &chart, "error", GS_DOTS, count);
    gs_series *floors = gs_chart_add(page, &chart, "rounding explains", GS_LEVELS, count);
    for (size_t i = 0; i < count; i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        gs_span label =
            gs_toned(gs_pair(page, gs_words(tensor, "name"), ": ", gs_error_phrase(page, tensor)),
                     is_flagged(tensor) ? gs_verdict_span(tensor).tone : GS_PLAIN);
        double x = (double)i + 1;
        gs_series_add(errors, (gs_point){.x = x,
                                         .y = gs_figure(tensor, "error"),
                                         .label = label,
                                         .name = gs_words(tensor, "name")});
        gs_series_add(floors, (gs_point){.x = x, .y = gs_figure(tensor, "floor")});
    }
    page->medium->chart(page, &chart);
    if (errors && errors->count < count) {
        gs_page_prose(page, GS_MUTED,
                      gs_say(page, "Not drawn: %s with no finite error.",
                             gs_counted(page, (double)(count - errors->count), "tensor")));
    }
}

static void tell_all(gs_page *page, const gs_json *tensors) {
    gs_table table = new_table("tensor");
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        add_row(page, &table, gs_json_at(tensors, i), (extras){true, true, true});
    }
    page->medium->fold(page, gs_say(page, "All tensors (%zu)", gs_json_count(tensors)));
    gs_page_table(page, &table);
    page->medium->fold(page, NULL);
}

void gs_tell_tensors(gs_page *page, const gs_json *report) {
    const gs_json *tensors = gs_list(report, "tensors");
    size_t count = gs_json_count(tensors);
    gs_ranked *order = count && !gs_is_comparison(report) ? rank(page, tensors) : NULL;
    if (!order) {
        return;
    }
    if (page->medium->roomy || page->in_section) {
        gs_page_heading(page, "Tensors");
    }
    size_t flagged = count - gs_count_equal(tensors, "verdict", "pass");
    /* The relative error of a tensor whose true value is 0 means nothing. */
    const gs_ranked *furthest = order;
    while (furthest + 1 < order + count && gs_figure(furthest->tensor, "floor") >= 1) {
        furthest++;
    }
    if (flagged) {
        tell_flagged(page, order, worst_of_each(page, order, flagged));
    } else if (furthest->error > 0) {
        const gs_json *worst = furthest->tensor;
        gs_span line = gs_plain(gs_say(page, "Furthest from its reference is %s: %s.",
                                       gs_json_get_string(worst, "name", "a tensor"),
                                       gs_passing_phrase(page, worst)));
        page->medium->paragraph(page, line);
    }
    if (page->medium->roomy) {
        draw_errors(page, report, tensors);
        tell_all(page, tensors);
    }
}
