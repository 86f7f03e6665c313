/* Findings and hazards: where the cause is, what happens there, and how sure that is. */
#include "render/sections/sections.h"

#include <string.h>

#include "report/report.h"

enum { HAZARDS_TOLD = 3, FINDINGS_IN_TERMINAL = 5, NAMES_TOLD = 4, LINKS_TOLD = 3 };

static const char *const stages[][2] = {{"dynamo", "Dynamo"},
                                        {"aot-autograd", "AOTAutograd"},
                                        {"inductor-pass", "an Inductor pass"},
                                        {"inductor-codegen", "Inductor's code generation"}};

/* The mechanisms whose names do not make their titles. */
static const char *const titles[][2] = {
    {"non-finite-weights", "Non-finite weights"},
    {"non-finite-gradients", "Non-finite gradients"},
    {"cleared-gradients", "Gradients cleared before the update"},
    {"uncleared-gradients", "Gradients never cleared"},
    {"operator-derivative", "Wrong derivative of an operator"},
    {"operator-second-derivative", "Wrong second derivative of an operator"},
    {"operator-precision", "Operator that loses precision"},
    {"operator-layout", "Operator that assumes a layout"},
    {"operator-kernel", "Wrong kernel of an operator"},
    {"operator-state", "Operator whose saved state is wrong"},
    {"operator-dropout", "Different dropout mask in backward"},
    {"other-dropout", "Different dropout"},
    {"other-gradients", "Different gradients"},
    {"other-optimizer", "Different optimizers"},
    {"other-settings", "Different optimizer settings"},
    {"other-updates", "Different updates"},
    {"tie-mask", "Maximum or minimum that backward cannot find"},
    {"narrow-accumulation", "Gradients accumulated in half precision"},
    {"narrow-accumulator", "Kernel that sums in too few bits"},
    {"mutated-recompute", "Value recomputed from an overwritten tensor"},
    {"stale-optimizer", "Optimizer that holds old parameters"},
    {"frozen-weights-move", "Frozen weights that move"}};

static bool is_finding(const gs_json *cause) {
    return gs_has(cause, "verdict");
}

/* "Split rounding" from "split-rounding". */
static const char *mechanism_title(gs_page *page, const char *mechanism) {
    for (size_t i = 0; i < GS_COUNT(titles); i++) {
        if (strcmp(titles[i][0], mechanism) == 0) {
            return titles[i][1];
        }
    }
    gs_text title = {0};
    for (const char *next = mechanism; *next; next++) {
        bool capital = next == mechanism && *next >= 'a' && *next <= 'z';
        int letter = capital ? *next - 'a' + 'A' : *next;
        gs_text_format(&title, "%c", letter == '-' ? ' ' : letter);
    }
    return gs_keep(page, &title);
}

const char *gs_cause_name(gs_page *page, const gs_json *cause) {
    const char *mechanism = gs_words(cause, "mechanism");
    if (!is_finding(cause)) {
        return gs_pair(page, "Hazard", ": ", mechanism ? mechanism_title(page, mechanism) : NULL);
    }
    return mechanism ? mechanism_title(page, mechanism)
                     : gs_pair(page, gs_is(cause, "verdict", "warn") ? "Small error" : "Fault",
                               " in ", gs_words(cause, "tensor"));
}

static const char *title_of(gs_page *page, const gs_json *cause) {
    const char *title = gs_pair(page, gs_cause_name(page, cause), " at ", gs_location(page, cause));
    return gs_pair(page, title, " ",
                   gs_json_get_bool(cause, "accepted", false) ? "(accepted)" : NULL);
}

static const char *source_of(const gs_json *entry) {
    const char *source = gs_json_get_string(entry, "source", "");
    return source + strspn(source, " \t");
}

static void tell_proof(gs_page *page, const gs_json *finding) {
    const char *intervention = gs_words(finding, "intervention");
    const char *before = gs_percent(page, gs_figure(finding, "error_before"));
    const char *after = gs_percent(page, gs_figure(finding, "error_after"));
    const char *change = gs_say(page, "%s to %s", gs_framed(page, " from ", before, ""), after);
    if (gs_json_get_bool(finding, "confirmed", false)) {
        const char *proof = gs_say(page, "Confirmed: %s %s the error%s.",
                                   intervention ? intervention : "an intervention here",
                                   *after ? "brings" : "removes", *after ? change : "");
        gs_page_prose(page, GS_GOOD, proof);
    } else if (!gs_is_own(finding) &&
               (gs_words(finding, "mechanism") || gs_words(finding, "file"))) {
        const char *attempt = intervention && *after
                                  ? gs_say(page, "%s leaves an error of %s", intervention, after)
                                  : "no test has confirmed it";
        gs_page_prose(page, GS_WARN, gs_say(page, "This is the likeliest cause, but %s.", attempt));
    }
}

static const char *headroom(gs_page *page, const gs_json *hazard) {
    const char *error = gs_percent(page, gs_figure(hazard, "error"));
    const char *size = gs_quantity(page, gs_figure(hazard, "magnitude"));
    const char *limit = gs_quantity(page, gs_figure(hazard, "magnitude_at_5_percent"));
    if (!*error) {
        return "";
    }
    bool ahead = gs_figure(hazard, "magnitude_at_5_percent") > gs_figure(hazard, "magnitude");
    return gs_say(page, "The error is about %s now%s%s.", error,
                  gs_framed(page, ", with values near ", size, ""),
                  gs_framed(page, ". It will be 5 % when they reach ", ahead ? limit : NULL, ""));
}

static const char *stage_of(const gs_json *finding) {
    for (size_t i = 0; i < GS_COUNT(stages); i++) {
        if (gs_is(finding, "stage", stages[i][0])) {
            return stages[i][1];
        }
    }
    return gs_words(finding, "stage");
}

static void add_fact(gs_page *page, gs_table *table, const char *name, const char *value) {
    if (value && *value) {
        gs_table_add_row(page, table, (gs_span[]){gs_toned(name, GS_MUTED), gs_plain(value)});
    }
}

/* `alike` are the same finding on each rank that has it, or NULL. */
static const char *sighting(gs_page *page, const gs_json *cause, const gs_json *alike) {
    const char *seen = gs_framed(page, "by the ", gs_words(cause, "check"), " check");
    seen = gs_pair(page, seen, " ", gs_framed(page, "in ", gs_words(cause, "subject"), ""));
    seen = gs_pair(page, seen, ", ", is_finding(cause) ? gs_numbered(page, cause, "graph") : NULL);
    seen = gs_pair(page, seen, ", ",
                   gs_framed(page, "first at step ", gs_quantity(page, gs_step_of(cause)), ""));
    const char *ranks = gs_json_count(alike) > 1
                            ? gs_framed(page, "ranks ", gs_ranks_of(page, alike), "")
                            : gs_numbered(page, cause, "rank");
    return gs_pair(page, seen, ", ", ranks);
}

static void tell_facts(gs_page *page, const gs_json *cause, const gs_json *alike) {
    static const gs_column columns[] = {{"", GS_LABELS}, {"", GS_NOTES}};
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    const char *affected = gs_listed(page, gs_list(cause, "tensors"), NAMES_TOLD);
    add_fact(page, &table, "affects", *affected ? affected : gs_words(cause, "tensor"));
    add_fact(page, &table, "module", gs_words(cause, "module"));
    add_fact(page, &table, "stage", is_finding(cause) ? stage_of(cause) : NULL);
    add_fact(page, &table, "kernels", gs_listed(page, gs_list(cause, "kernels"), NAMES_TOLD));
    add_fact(page, &table, "seen", sighting(page, cause, alike));
    double since = gs_json_get_number(cause, "growing_since_optimizer_step",
                                      gs_figure(cause, "growing_since"));
    add_fact(page, &table, "growing", gs_framed(page, "since step ", gs_quantity(page, since), ""));
    const gs_json *known = gs_list(cause, "known");
    for (size_t i = 0; i < gs_json_count(known) && (i < LINKS_TOLD || page->medium->roomy); i++) {
        /* The entry's name would suggest that the program is that entry's. */
        gs_span link = gs_plain("the same mechanism as in");
        link.url = gs_words(gs_json_at(known, i), "url");
        link.text = link.url ? link.text : gs_json_get_string(gs_json_at(known, i), "id", "");
        gs_table_add_row(page, &table, (gs_span[]){gs_toned(i ? "" : "known", GS_MUTED), link});
    }
    gs_page_table(page, &table);
}

static void tell_path(gs_page *page, const gs_json *path) {
    static const gs_column columns[] = {{"pass", GS_LABELS},
                                        {"operation", GS_LABELS},
                                        {"dtype", GS_LABELS},
                                        {"line", GS_LABELS},
                                        {"", GS_NOTES}};
    if (page->medium->roomy) {
        page->medium->diagram(page, path);
    }
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    for (size_t i = 0; i < gs_json_count(path); i++) {
        const gs_json *stop = gs_json_at(path, i);
        const char *location = gs_location(page, stop);
        const char *folder_end = strrchr(location, '/');
        const char *source = page->medium->roomy ? source_of(stop) : NULL;
        const gs_span row[] = {
            gs_plain(gs_say(page, "%zu %s", i + 1, gs_json_get_string(stop, "pass", ""))),
            gs_plain(gs_words(stop, "op")), gs_plain(gs_words(stop, "dtype")),
            gs_plain(folder_end ? folder_end + 1 : location),
            gs_plain(gs_pair(page, gs_words(stop, "role"), ": ", source))};
        gs_table_add_row(page, &table, row);
    }
    gs_page_table(page, &table);
}

static void tell_cause(gs_page *page, const gs_json *cause, const gs_json *alike) {
    bool finding = is_finding(cause);
    gs_tone tone = finding ? gs_verdict_span(cause).tone : GS_PLAIN;
    page->medium->heading(page, gs_toned(title_of(page, cause), tone), source_of(cause));
    gs_page_prose(page, GS_PLAIN, gs_words(cause, "message"));
    if (finding) {
        tell_proof(page, cause);
    } else {
        gs_page_prose(page, GS_PLAIN, headroom(page, cause));
    }
    tell_facts(page, cause, alike);
    if (gs_json_count(gs_list(cause, "path")) && (finding || page->medium->roomy)) {
        tell_path(page, gs_list(cause, "path"));
    }
}

void gs_tell_cause(gs_page *page, const gs_json *cause) {
    tell_cause(page, cause, NULL);
}

static bool same_place(const gs_json *a, const gs_json *b) {
    return gs_agree(a, b, "mechanism") && gs_agree(a, b, "file") && gs_agree(a, b, "line");
}

/* In a training run, a warning often comes before the fault that it grows into. */
static bool grew_into(const gs_json *warning, const gs_json *fault) {
    return gs_is(warning, "verdict", "warn") && gs_is(fault, "verdict", "fault") &&
           same_place(warning, fault) && gs_figure(warning, "step") < gs_figure(fault, "step") &&
           gs_json_get_number(warning, "rank", -1) == gs_json_get_number(fault, "rank", -1);
}

static void tell_finding(gs_page *page, const gs_json *kinds, size_t index) {
    const gs_json *finding = gs_json_at(gs_json_at(kinds, index), 0);
    for (size_t i = 0; i < index; i++) {
        if (grew_into(finding, gs_json_at(gs_json_at(kinds, i), 0))) {
            gs_page_heading(page, gs_say(page, "Warned of at step %.0f", gs_step_of(finding)));
            gs_page_prose(page, GS_MUTED, title_of(page, finding));
            return;
        }
    }
    tell_cause(page, finding, gs_json_at(kinds, index));
}

void gs_tell_findings(gs_page *page, const gs_json *report) {
    static const char *const keys[] = {"verdict",  "check",     "mechanism", "file",
                                       "line",     "subject",   "graph",     "message",
                                       "accepted", "confirmed", NULL};
    const gs_json *kinds = gs_page_group(page, gs_list(report, "findings"), keys);
    size_t count = gs_json_count(kinds);
    size_t told =
        page->medium->roomy || count < FINDINGS_IN_TERMINAL ? count : FINDINGS_IN_TERMINAL;
    for (size_t i = 0; i < told; i++) {
        tell_finding(page, kinds, i);
    }
    if (told < count) {
        gs_page_heading(page, gs_counted(page, (double)(count - told), "more finding"));
        gs_page_prose(page, GS_MUTED, "--html and --json list all.");
    }
}

void gs_tell_acceptance(gs_page *page, const gs_json *report) {
    const gs_json *findings = gs_list(report, "findings");
    size_t count = gs_json_count(findings), accepted = gs_count_true(findings, "accepted");
    if (!count || !gs_list(report, "gone")) {
        return;
    }
    gs_page_prose(page, GS_PLAIN,
                  gs_say(page, "Findings: %zu new, %zu accepted by the baseline.", count - accepted,
                         accepted));
    if (accepted == count) {
        gs_page_prose(page, GS_WARN,
                      gs_framed(page, "The rest is inconclusive: ", gs_words(report, "doubt"), ""));
    } else if (gs_report_exit_status(report, gs_json_get_bool(report, "strict", false)) == 0) {
        gs_page_prose(page, GS_WARN, "The new ones are warnings, which fail only with --strict.");
    }
}

void gs_tell_gone(gs_page *page, const gs_json *report) {
    const gs_json *gone = gs_list(report, "gone");
    if (gs_json_count(gone)) {
        gs_page_heading(page, "In the baseline, but no longer found");
    }
    for (size_t i = 0; i < gs_json_count(gone); i++) {
        const gs_json *entry = gs_json_at(gone, i);
        gs_page_prose(page, GS_PLAIN, gs_pair(page, title_of(page, entry), ": ", source_of(entry)));
    }
}

static bool is_a_finding(const gs_json *hazard, const gs_json *findings) {
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        if (same_place(hazard, gs_json_at(findings, i))) {
            return true;
        }
    }
    return false;
}

static void tell_all_hazards(gs_page *page, const gs_json *hazards) {
    static const gs_column columns[] = {{"line", GS_NAMES},        {"mechanism", GS_LABELS},
                                        {"error now", GS_NUMBERS}, {"values near", GS_NUMBERS},
                                        {"5 % at", GS_NUMBERS},    {"rank", GS_NUMBERS},
                                        {"source", GS_NOTES}};
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    for (size_t i = 0; i < gs_json_count(hazards); i++) {
        const gs_json *hazard = gs_json_at(hazards, i);
        const gs_span row[] = {
            gs_plain(gs_location(page, hazard)),
            gs_plain(gs_words(hazard, "mechanism")),
            gs_plain(gs_percent(page, gs_figure(hazard, "error"))),
            gs_plain(gs_quantity(page, gs_figure(hazard, "magnitude"))),
            gs_plain(gs_quantity(page, gs_figure(hazard, "magnitude_at_5_percent"))),
            gs_plain(gs_quantity(page, gs_figure(hazard, "rank"))),
            gs_plain(source_of(hazard))};
        gs_table_add_row(page, &table, row);
    }
    gs_page_heading(page, "Hazards");
    gs_page_prose(page, GS_MUTED,
                  "Code that could give a wrong gradient with other values. It has no effect "
                  "on the verdict.");
    page->medium->fold(page, gs_say(page, "All hazards (%zu)", gs_json_count(hazards)));
    gs_page_table(page, &table);
    page->medium->fold(page, NULL);
}

void gs_tell_hazards(gs_page *page, const gs_json *report) {
    const gs_json *hazards = gs_list(report, "hazards");
    static const char *const keys[] = {"mechanism", "file", "line", "notable", NULL};
    const gs_json *kinds = gs_page_group(page, hazards, keys);
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(kinds) && count < HAZARDS_TOLD; i++) {
        const gs_json *hazard = gs_json_at(gs_json_at(kinds, i), 0);
        if (gs_json_get_bool(hazard, "notable", false) &&
            !is_a_finding(hazard, gs_list(report, "findings"))) {
            count++;
            gs_tell_cause(page, hazard);
        }
    }
    if (page->medium->roomy && gs_json_count(hazards)) {
        tell_all_hazards(page, hazards);
    }
}
