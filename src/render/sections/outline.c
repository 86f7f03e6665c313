/* The verdict line, and the order of what follows it. */
#include "render/sections/sections.h"

typedef void section(gs_page *page, const gs_json *report);

/* A page is read from its top, so the cause leads, and then what to do about it. A terminal leaves
 * the eye at the bottom, so there those follow the evidence. Each list ends with NULL. */
static section *const page_order[] = {gs_tell_story,
                                      gs_tell_versions,
                                      gs_tell_audit,
                                      gs_tell_sweep,
                                      gs_tell_findings,
                                      gs_tell_cures,
                                      gs_tell_convergence,
                                      gs_tell_repro,
                                      gs_tell_next,
                                      gs_tell_parts,
                                      gs_tell_tensors,
                                      gs_tell_differences,
                                      gs_tell_gone,
                                      gs_tell_training,
                                      gs_tell_hazards,
                                      gs_tell_checks,
                                      gs_tell_notes,
                                      gs_tell_environment,
                                      NULL};
static section *const terminal_order[] = {
    gs_tell_parts,       gs_tell_story,    gs_tell_versions,
    gs_tell_audit,       gs_tell_sweep,    gs_tell_tensors,
    gs_tell_differences, gs_tell_findings, gs_tell_gone,
    gs_tell_training,    gs_tell_hazards,  gs_tell_checks,
    gs_tell_notes,       gs_tell_cures,    gs_tell_convergence,
    gs_tell_repro,       gs_tell_next,     NULL};

static const char *demo_headline(gs_page *page, const gs_json *report) {
    (void)page;
    return gs_list(report, "story") ? "split rounding, from symptom to cure" : NULL;
}

static const struct {
    const char *command;
    const char *(*headline)(gs_page *page, const gs_json *report);
} own_headlines[] = {{"fix", gs_cures_headline},          {"converge", gs_convergence_headline},
                     {"repro", gs_repro_headline},        {"versions", gs_versions_headline},
                     {"audit", gs_audit_headline},        {"demo", demo_headline},
                     {"compare", gs_comparison_headline}, {"record", gs_comparison_headline}};

static const char *const verdict_headlines[] = {
    [GRADSAN_PASS] = "rounding explains every difference",
    [GRADSAN_WARN] = "there is a real but small inconsistency",
    [GRADSAN_FAULT] = "the results are wrong",
    [GRADSAN_INCONCLUSIVE] = "no check could vouch for the result"};

const char *gs_headline(gs_page *page, const gs_json *report) {
    const char *headline = NULL;
    for (size_t i = 0; i < GS_COUNT(own_headlines); i++) {
        if (gs_is(report, "command", own_headlines[i].command)) {
            headline = own_headlines[i].headline(page, report);
        }
    }
    headline = headline ? headline : gs_tensors_headline(page, report);
    return headline ? headline : verdict_headlines[gs_report_verdict(report)];
}

const char *gs_verdict_label(gs_page *page, const gs_json *report) {
    if (gs_is(report, "command", "record") && gs_is(report, "verdict", "pass")) {
        return "RECORDED";
    }
    gs_text label = {0};
    for (const char *name = gradsan_verdict_name(gs_report_verdict(report)); *name; name++) {
        gs_text_format(&label, "%c", *name - 'a' + 'A');
    }
    return gs_keep(page, &label);
}

const char *gs_title(gs_page *page, const gs_json *report) {
    return gs_pair(page, gs_pair(page, "gradsan", " ", gs_words(report, "command")), " ",
                   gs_words(report, "subject"));
}

static void tell_verdict(gs_page *page, const gs_json *report) {
    const gs_json *environment = gs_json_get(report, "environment");
    const char *context = gs_framed(page, "torch ", gs_words(environment, "torch"), "");
    context = gs_pair(page, context, ", ", gs_words(environment, "device"));
    context = gs_pair(page, context, ", ", gs_numbered(page, report, "rank"));
    if (page->medium->roomy) {
        context = gs_pair(page, gs_title(page, report), " · ", context);
    }
    gs_tone tone = gs_verdict_tone(gs_report_verdict(report));
    page->medium->banner(page, gs_toned(gs_verdict_label(page, report), tone),
                         gs_headline(page, report), context);
    gs_tell_coverage(page, report);
    gs_tell_sides(page, report);
    gs_page_prose(page, GS_PLAIN, gs_framed(page, "Reason: ", gs_words(report, "reason"), ""));
    gs_tell_acceptance(page, report);
    if (gs_has(report, "missing_ranks") &&
        !gs_count_true(gs_list(report, "findings"), "accepted")) {
        gs_page_prose(page, GS_WARN, gs_words(report, "doubt"));
    }
    if (!gs_json_get_bool(report, "complete", true)) {
        gs_page_prose(page, GS_WARN, "This report is partial: the command had not finished.");
    }
}

void gs_tell_report(gs_page *page, const gs_json *report) {
    tell_verdict(page, report);
    for (section *const *tell = page->medium->roomy ? page_order : terminal_order; *tell; tell++) {
        (*tell)(page, report);
    }
}
