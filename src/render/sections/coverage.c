/* What the verdict rests on: the merged reports, the checks, the notes and the environment. */
#include "render/sections/sections.h"

enum { GAPS_TOLD = 6, PARTS_TOLD = 8, NOTES_TOLD = 12 };

/* "3 of 4 graphs". */
static const char *share_of(gs_page *page, const gs_json *coverage, const char *part,
                            const char *whole, const char *noun) {
    double count = gs_json_get_number(coverage, whole, 0);
    return gs_say(page, "%.15g of %.15g %s", gs_json_get_number(coverage, part, 0), count,
                  count == 1 ? noun : whole);
}

static bool is_unfinished(const gs_json *coverage, const char *kernel) {
    return kernel && gs_count_equal(gs_list(coverage, "unfinished"), "kernel", kernel);
}

static void tell_kernels(gs_page *page, const gs_json *coverage) {
    const gs_json *kernels = gs_json_get(coverage, "kernels");
    const char *others = "";
    size_t count = 0, judged = 0;
    for (size_t i = 0; i < gs_json_count(kernels); i++) {
        const char *reason = gs_json_as_string(gs_json_at(kernels, i), NULL);
        judged += !reason;
        if (reason && !is_unfinished(coverage, gs_json_key_at(kernels, i)) &&
            (count++ < GAPS_TOLD || page->medium->roomy)) {
            const char *name = gs_json_key_at(kernels, i);
            others = gs_pair(page, others, "; ", gs_say(page, "%s (%s)", name ? name : "", reason));
        }
    }
    if (count > GAPS_TOLD && !page->medium->roomy) {
        others = gs_say(page, "%s; and %zu more", others, count - GAPS_TOLD);
    }
    if (gs_json_count(kernels)) {
        gs_page_prose(page, GS_PLAIN,
                      gs_say(page, "Checked %zu of %s with a hand-written backward.%s", judged,
                             gs_counted(page, (double)gs_json_count(kernels), "kernel"),
                             gs_framed(page, " Not checked: ", others, ".")));
    }
}

static void tell_names(gs_page *page, const char *lead, const gs_json *names) {
    gs_page_prose(page, GS_PLAIN, gs_framed(page, lead, gs_listed(page, names, GAPS_TOLD), "."));
}

static void tell_step_counts(gs_page *page, const gs_json *counts) {
    const char *seen = gs_counted(page, gs_figure(counts, "seen"), "step");
    const char *last = gs_quantity(page, gs_figure(counts, "last_checked"));
    if (gs_figure(counts, "checked") > 0) {
        gs_page_prose(page, GS_PLAIN,
                      gs_say(page, "Checked %.15g of %s%s.", gs_figure(counts, "checked"), seen,
                             gs_framed(page, ", the last at step ", last, "")));
    } else if (gs_figure(counts, "seen") > 0) {
        gs_page_prose(page, GS_PLAIN, gs_say(page, "No gradient could be checked in %s.", seen));
    }
}

static void tell_step_rules(gs_page *page, const gs_json *coverage) {
    const gs_json *all = gs_list(coverage, "rules");
    const char *rules = page->medium->roomy ? gs_listed(page, all, SIZE_MAX) : NULL;
    const char *undecided = gs_listed(page, gs_list(coverage, "undecided"), GAPS_TOLD);
    if (gs_has(coverage, "steps")) {
        gs_page_prose(page, GS_PLAIN,
                      gs_say(page, "Looked for %s in %s of the training loop%s.%s",
                             gs_counted(page, (double)gs_json_count(all), "common mistake"),
                             gs_counted(page, gs_figure(coverage, "steps"), "step"),
                             gs_framed(page, ": ", rules, ""),
                             gs_framed(page, " Could not tell ", undecided, ".")));
    }
}

/* The unfinished checks that leave a pass possible. The others are the verdict's reason. */
static void tell_unfinished(gs_page *page, const gs_json *unfinished) {
    const gs_json *first = NULL;
    double count = 0;
    for (size_t i = 0; i < gs_json_count(unfinished); i++) {
        if (!gs_json_get_bool(gs_json_at(unfinished, i), "blocks", true)) {
            first = first ? first : gs_json_at(unfinished, i);
            count++;
        }
    }
    if (first) {
        gs_page_prose(
            page, GS_WARN,
            gs_say(
                page, "The %s check did not finish for %s, so what only it sees could be missed.",
                gs_json_get_string(first, "check", ""),
                count > 1 ? gs_counted(page, count, "graph") : gs_numbered(page, first, "graph")));
    }
}

static const char *why_unchecked(const gs_json *gap) {
    static const char *const phrases[][2] = {
        {"unchecked", "computed only between checks"},
        {"overflow", "NaN or infinite"},
        {"noise", "too noisy from rounding"},
        {"opaque", "behind a kernel or operator that was not checked"},
        {"unrepeatable", "behind an operator that cannot be run again"},
        {"time", "out of time"},
        {"memory", "out of memory"},
        {"failed", "the check failed"},
        {"unrecorded", "backward could not be recorded"},
        {"unwatched", "in a graph that gradsan did not see"}};
    for (size_t i = 0; i < GS_COUNT(phrases); i++) {
        if (gs_is(gap, "reason", phrases[i][0])) {
            return phrases[i][1];
        }
    }
    return gs_words(gap, "reason");
}

static void tell_gradients(gs_page *page, const gs_json *coverage) {
    const gs_json *gaps = gs_list(coverage, "gaps");
    const char *left_out = "", *trusted = gs_listed(page, gs_list(coverage, "trusted"), GAPS_TOLD);
    for (size_t i = 0; i < gs_json_count(gaps); i++) {
        const gs_json *gap = gs_json_at(gaps, i);
        const char *count = gs_counted(page, gs_json_get_number(gap, "count", 0), "gradient");
        if (gs_is(gap, "reason", "trusted")) {
            trusted = gs_pair(page, count, " through ", *trusted ? trusted : "eager code");
        } else {
            left_out =
                gs_pair(page, left_out, ", ",
                        gs_pair(page, count, " ", gs_framed(page, "(", why_unchecked(gap), ")")));
        }
    }
    const char *graphs = gs_figure(coverage, "graphs") > 0
                             ? share_of(page, coverage, "graphs_judged", "graphs", "graph")
                             : NULL;
    const char *processes =
        gs_figure(coverage, "processes") > 1
            ? share_of(page, coverage, "processes_judged", "processes", "process")
            : NULL;
    gs_page_prose(page, GS_PLAIN,
                  gs_say(page, "Checked %s%s.%s%s",
                         share_of(page, coverage, "judged", "gradients", "gradient"),
                         gs_framed(page, ", in ", gs_pair(page, graphs, " and ", processes), ""),
                         gs_framed(page, " Not checked: ", left_out, "."),
                         gs_framed(page, " Taken on trust: ", trusted, ".")));
}

void gs_tell_coverage(gs_page *page, const gs_json *report) {
    const gs_json *coverage = gs_json_get(report, "coverage");
    if (gs_json_type_of(coverage) != GS_JSON_OBJECT) {
        return;
    }
    if (gs_figure(coverage, "gradients") != 0 || !gs_has(coverage, "steps")) {
        tell_gradients(page, coverage);
    }
    tell_step_counts(page, gs_json_get(coverage, "step_counts"));
    tell_kernels(page, coverage);
    tell_names(page, "No gradient reached ", gs_list(coverage, "without_gradient"));
    tell_names(page, "Hooks change gradients at ", gs_list(coverage, "hooks"));
    tell_step_rules(page, coverage);
    tell_unfinished(page, gs_list(coverage, "unfinished"));
    if (gs_is(report, "command", "run") && gs_is(report, "verdict", "pass") &&
        gs_figure(coverage, "graphs") != 0) {
        gs_page_prose(page, GS_MUTED,
                      "`run` misses a fault in the steps between its checks, and code that Dynamo "
                      "captures wrongly. `check --script` finds the second kind.");
    }
}

/* One row for parts that agree. Their reasons may name each one's rank, so the first stands for
 * all.
 */
static void add_parts(gs_page *page, gs_table *table, const gs_json *report, const gs_json *alike) {
    const gs_json *part = gs_json_at(alike, 0);
    const char *state = gs_json_get_bool(part, "complete", true) ? NULL : "partial";
    const char *name = gs_pair(page, gs_words(part, "command"), " ", gs_words(part, "subject"));
    double process = gs_figure(part, "process");
    size_t count = gs_json_count(alike);
    const gs_span row[] = {
        gs_plain(process > 0 && gs_agree(part, report, "subject") ? NULL : name),
        gs_plain(gs_ranks_of(page, alike)),
        gs_plain(count > 1 ? gs_say(page, "%zu", count) : NULL),
        gs_plain(process > 0 && count == 1 ? gs_say(page, "%.0f", process) : NULL),
        gs_verdict_span(part),
        gs_plain(gs_words(gs_json_get(part, "environment"), "torch")),
        gs_toned(gs_pair(page, state, "; ", gs_words(part, "reason")), GS_MUTED)};
    gs_table_add_row(page, table, row);
}

static bool is_worse_kind(const gs_json *a, const gs_json *b) {
    const gs_json *first = gs_json_at(a, 0), *second = gs_json_at(b, 0);
    return gs_worse_outcome(second, first) == first;
}

void gs_tell_parts(gs_page *page, const gs_json *report) {
    static const gs_column columns[] = {{"report", GS_NAMES},   {"rank", GS_NUMBERS},
                                        {"count", GS_NUMBERS},  {"process", GS_NUMBERS},
                                        {"verdict", GS_LABELS}, {"torch", GS_LABELS},
                                        {"", GS_NOTES}};
    static const char *const keys[] = {"command",  "subject",     "verdict",
                                       "complete", "environment", NULL};
    const gs_json *parts = gs_list(report, "parts");
    if (!gs_json_count(parts)) {
        return;
    }
    const gs_json *kinds = gs_page_group(page, parts, keys);
    gs_json *rows = gs_json_array(page->scratch);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        gs_json_push(page->scratch, rows, gs_json_at(kinds, i));
    }
    size_t told = gs_json_count(rows);
    if (told > PARTS_TOLD && !page->medium->roomy) {
        gs_json_sort(page->scratch, rows, is_worse_kind);
        told = PARTS_TOLD;
    }
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    size_t left = gs_json_count(parts);
    for (size_t i = 0; i < told; i++) {
        add_parts(page, &table, report, gs_json_at(rows, i));
        left -= gs_json_count(gs_json_at(rows, i));
    }
    gs_page_heading(page, gs_say(page, "Merged from %s",
                                 gs_counted(page, (double)gs_json_count(parts), "report")));
    gs_page_table(page, &table);
    if (left) {
        gs_page_prose(page, GS_MUTED, gs_say(page, "And %zu more, none of them worse.", left));
    }
}

static bool ran(const gs_json *check) {
    return gs_json_get_bool(check, "ran", false);
}

static void tell_gap(gs_page *page, const gs_json *alike) {
    static const char *const by_graph[] = {"graph", "subject", NULL};
    const gs_json *check = gs_json_at(alike, 0);
    double graphs = (double)gs_json_count(gs_page_group(page, alike, by_graph)), runs = 0,
           skips = 0;
    for (size_t i = 0; i < gs_json_count(alike); i++) {
        runs += gs_json_get_number(gs_json_at(alike, i), "runs", 0);
        skips += gs_json_get_number(gs_json_at(alike, i), "skips", 0);
    }
    const char *where = graphs > 1 && gs_has(check, "graph") ? gs_counted(page, graphs, "graph")
                                                             : gs_numbered(page, check, "graph");
    const char *how = !ran(check) ? "did not run"
                      : skips > 0
                          ? gs_say(page, "finished %.15g of its %.15g tries", runs, runs + skips)
                          : "left something out";
    const char *gap =
        gs_say(page, "The %s check %s%s", gs_json_get_string(check, "name", "unnamed"), how,
               gs_framed(page, " on ", where, ""));
    gs_page_prose(page, ran(check) ? GS_MUTED : GS_PLAIN,
                  gs_pair(page, gap, ": ", gs_words(check, "reason")));
}

static void tell_all_checks(gs_page *page, const gs_json *checks) {
    static const gs_column columns[] = {
        {"check", GS_LABELS}, {"of", GS_LABELS},    {"graph", GS_NUMBERS}, {"rank", GS_NUMBERS},
        {"ran", GS_LABELS},   {"runs", GS_NUMBERS}, {"skips", GS_NUMBERS}, {"", GS_NOTES}};
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    for (size_t i = 0; i < gs_json_count(checks); i++) {
        const gs_json *check = gs_json_at(checks, i);
        const gs_span row[] = {gs_plain(gs_words(check, "name")),
                               gs_plain(gs_words(check, "subject")),
                               gs_plain(gs_quantity(page, gs_figure(check, "graph"))),
                               gs_plain(gs_quantity(page, gs_figure(check, "rank"))),
                               gs_answer_span(gs_json_get(check, "ran")),
                               gs_plain(gs_quantity(page, gs_figure(check, "runs"))),
                               gs_plain(gs_quantity(page, gs_figure(check, "skips"))),
                               gs_plain(gs_words(check, "reason"))};
        gs_table_add_row(page, &table, row);
    }
    page->medium->fold(page, gs_say(page, "All checks (%zu)", gs_json_count(checks)));
    gs_page_table(page, &table);
    page->medium->fold(page, NULL);
}

/* The names of the checks that ran on some graph. */
static const char *names_that_ran(gs_page *page, const gs_json *checks) {
    static const char *const keys[] = {"name", "ran", NULL};
    const gs_json *kinds = gs_page_group(page, checks, keys);
    const char *names = "";
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        const gs_json *check = gs_json_at(gs_json_at(kinds, i), 0);
        names = gs_pair(page, names, ", ", ran(check) ? gs_words(check, "name") : NULL);
    }
    return names;
}

void gs_tell_checks(gs_page *page, const gs_json *report) {
    static const char *const keys[] = {"name", "ran", "reason", NULL};
    const gs_json *checks = gs_list(report, "checks");
    size_t count = gs_json_count(checks);
    size_t gaps = 0;
    for (size_t i = 0; i < count; i++) {
        gaps += !ran(gs_json_at(checks, i)) || gs_words(gs_json_at(checks, i), "reason");
    }
    bool is_evidence = gs_is(report, "verdict", "pass") && !gs_is(report, "command", "diff");
    if (!count || !(gaps || is_evidence || page->medium->roomy)) {
        return;
    }
    const char *names = names_that_ran(page, checks);
    gs_page_heading(page, *names ? gs_say(page, "Checks that ran: %s", names) : "No check ran");
    gaps = 0;
    const gs_json *kinds = gs_page_group(page, checks, keys);
    for (size_t i = 0; i < gs_json_count(kinds); i++) {
        const gs_json *check = gs_json_at(gs_json_at(kinds, i), 0);
        if ((!ran(check) || gs_words(check, "reason")) && gaps++ < GAPS_TOLD) {
            tell_gap(page, gs_json_at(kinds, i));
        }
    }
    if (gaps > GAPS_TOLD) {
        gs_page_prose(page, GS_MUTED, gs_say(page, "And %zu more.", gaps - GAPS_TOLD));
    }
    if (page->medium->roomy) {
        tell_all_checks(page, checks);
    }
}

void gs_tell_notes(gs_page *page, const gs_json *report) {
    const gs_json *notes = gs_list(report, "notes");
    for (size_t i = 0; i < gs_json_count(notes); i++) {
        if (i == 0) {
            gs_page_heading(page, "Notes");
        }
        if (i == NOTES_TOLD && !page->medium->roomy) {
            gs_page_prose(page, GS_MUTED, gs_say(page, "And %zu more.", gs_json_count(notes) - i));
            return;
        }
        gs_page_prose(page, GS_PLAIN, gs_json_as_string(gs_json_at(notes, i), NULL));
    }
}

void gs_tell_environment(gs_page *page, const gs_json *report) {
    const gs_json *environment = gs_json_get(report, "environment");
    gs_text text = {0};
    gs_text_add(&text, gs_pair(page, "gradsan", " ", gs_words(report, "gradsan")));
    for (size_t i = 0; i < gs_json_count(environment); i++) {
        const char *key = gs_json_key_at(environment, i);
        const gs_json *value = gs_json_at(environment, i);
        if (key && gs_json_type_of(value) != GS_JSON_NULL) {
            gs_text_format(&text, " · %s: %s", key, gs_json_as_string(value, ""));
            if (gs_json_type_of(value) != GS_JSON_STRING) {
                gs_json_write(&text, value, false);
            }
        }
    }
    gs_page_heading(page, "Environment");
    page->medium->paragraph(page, gs_toned(gs_keep(page, &text), GS_MUTED));
}
