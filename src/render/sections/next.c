/* The commands that are worth running after this one. */
#include "base/secret.h"
#include "render/escape.h"
#include "render/sections/sections.h"
#include "report/command_line.h"

#include <string.h>

enum { MAX_SUGGESTIONS = 3 };

typedef struct advice {
    gs_page *page;
    const gs_json *report;
    const char *script; /* with its arguments, quoted, if commands are to take it as --script */
    gs_next_step suggestions[MAX_SUGGESTIONS];
    size_t count;
    bool has_gaps; /* where values were left out */
} advice;

static bool is_python_file(const char *path) {
    const char *extension = path ? strrchr(path, '.') : NULL;
    return extension && strcmp(extension, ".py") == 0;
}

static const char *quoted(gs_page *page, const char *word) {
    gs_text text = {0};
    gs_add_shell_word(&text, word);
    return gs_keep(page, &text);
}

static const char *quoted_path(gs_page *page, const char *path) {
    return quoted(page, path[0] == '-' ? gs_say(page, "./%s", path) : path);
}

/* The options without which the next command could run something else than this one did. */
static const char *carried_options(gs_page *page, const gs_json *report, bool is_script) {
    const gs_json *environment = gs_json_get(report, "environment");
    const char *asked = gs_words(gs_json_get(report, "invocation"), "device");
    const char *device = asked ? asked : gs_words(environment, "device");
    /* A script may have chosen the CPU beside a GPU. */
    bool lacks_gpu = !gs_has(environment, "cuda") && !gs_is(report, "command", "run");
    bool may_default = is_script || (!asked && (!device || strcmp(device, "cuda") == 0 ||
                                                (strcmp(device, "cpu") == 0 && lacks_gpu)));
    const char *options = may_default ? "" : gs_say(page, "--device %s", quoted(page, device));
    int64_t seed = 0;
    if (gs_json_as_integer(gs_json_get(environment, "seed"), &seed) && seed != 0) {
        options = gs_pair(page, options, " ", gs_say(page, "--seed %lld", (long long)seed));
    }
    double steps = gs_figure(gs_json_get(report, "invocation"), "steps");
    if (steps > 0 && !gs_is(report, "command", "converge")) {
        options = gs_pair(page, options, " ", gs_say(page, "--steps %.0f", steps));
    }
    const gs_json *writable = gs_list(gs_json_get(report, "invocation"), "writable");
    for (size_t i = 0; is_script && i < gs_json_count(writable); i++) {
        const char *folder = quoted_path(page, gs_json_as_string(gs_json_at(writable, i), ""));
        options = gs_pair(page, options, " ", gs_say(page, "--writable %s", folder));
    }
    return options;
}

static void suggest(advice *next, const char *command, const char *purpose) {
    next->has_gaps |= command && (strstr(command, GS_OMITTED) || strstr(command, GS_MASK));
    if (next->count < MAX_SUGGESTIONS) {
        next->suggestions[next->count++] = (gs_next_step){command, purpose};
    }
}

static void suggest_on_case(advice *next, const char *command, const char *path,
                            const char *options, const char *purpose) {
    gs_page *page = next->page;
    options = gs_pair(page, options, " ", carried_options(page, next->report, next->script));
    if (next->script) {
        const char *start = gs_pair(page, gs_say(page, "gradsan %s", command), " ", options);
        suggest(next, gs_say(page, "%s --script %s", start, next->script), purpose);
        return;
    }
    const char *start = gs_say(page, "gradsan %s %s", command, quoted_path(page, path));
    suggest(next, gs_pair(page, start, " ", options), purpose);
}

static void suggest_cure(advice *next, const char *path) {
    const gs_json *findings = gs_list(next->report, "findings");
    if (!gs_count_true(findings, "confirmed") &&
        !gs_json_get_bool(next->report, "explained", false)) {
        suggest_on_case(next, "check", path, "--explain", "confirm the cause");
    }
    suggest_on_case(next, "fix", path, NULL, "find the cheapest cure");
}

static const char *quoted_all(gs_page *page, const gs_json *words) {
    gs_text text = {0};
    gs_add_shell_words(&text, words);
    return gs_keep(page, &text);
}

static void after_run(advice *next, const char *script) {
    const char *dump = gs_words(gs_json_get(next->report, "training"), "dump");
    const gs_json *invocation = gs_json_get(next->report, "invocation");
    if (dump) {
        next->script = NULL;
        suggest_cure(next, is_python_file(dump) ? dump : gs_say(next->page, "%s/case.py", dump));
    } else if (gs_list(invocation, "after")) {
        if (next->script) {
            suggest_cure(next, NULL);
        }
        suggest(next,
                gs_say(next->page, "%s run --dump fault %s",
                       quoted_all(next->page, gs_list(invocation, "before")),
                       quoted_all(next->page, gs_list(invocation, "after"))),
                "save the faulty graph and its inputs");
    } else if (is_python_file(script)) {
        suggest(next,
                gs_say(next->page, "gradsan run --dump fault %s", quoted_path(next->page, script)),
                "save the faulty graph (add the script's arguments)");
    }
}

static void suggest_training(advice *next, const gs_json *names) {
    gs_page *page = next->page;
    const char *flags = "";
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const char *name = quoted(page, gs_json_as_string(gs_json_at(names, i), ""));
        flags = gs_say(page, "%s --cure %s", flags, name);
    }
    if (*flags) {
        suggest(next, gs_say(page, "gradsan run%s %s", flags, next->script),
                "train with the cure, and no edit");
    }
}

/* `fix` leads here, so a training that has shown nothing yet does not lead back. */
static void after_training(advice *next, const char *path) {
    gs_page *page = next->page;
    const gs_json *convergence = gs_json_get(next->report, "convergence");
    bool is_complete = gs_json_get_bool(next->report, "complete", true);
    if (convergence ? !gs_is(convergence, "verdict", "undecided") : is_complete) {
        suggest_on_case(next, "fix", path, NULL, "get the cure's lines, if you lack them");
        return;
    }
    const gs_json *checkpoints = gs_list(convergence, "steps");
    double steps = next->script ? gs_figure(gs_json_get(next->report, "invocation"), "steps")
                                : gs_figure_at(checkpoints, gs_json_count(checkpoints) - 1);
    size_t seeds = gs_json_count(gs_list(gs_json_at(gs_list(convergence, "arms"), 0), "losses"));
    const char *options =
        gs_pair(page, steps > 0 ? gs_say(page, "--steps %.0f", steps) : NULL, " ",
                is_complete && seeds ? gs_say(page, "--seeds %zu", 2 * seeds) : NULL);
    suggest_on_case(next, "converge", path, options,
                    is_complete ? "settle it with more seeds" : "let the training finish");
}

static void after_case(advice *next, const char *path) {
    const gs_json *report = next->report;
    const gs_json *findings = gs_list(report, "findings");
    size_t mismatches = gs_count_in_scope(findings, GS_SCOPE_TWO_PROGRAMS);
    if (gs_is(report, "command", "check") &&
        (!mismatches || mismatches < gs_json_count(findings))) {
        suggest_cure(next, path);
    }
    if (gs_is(report, "command", "converge")) {
        after_training(next, path);
    }
    if (gs_is(report, "command", "fix")) {
        if (next->script) {
            suggest_training(next,
                             gs_list(gs_recommended_cure(gs_list(report, "workarounds")), "cure"));
        }
        suggest_on_case(next, "converge", path, NULL, "see whether it harms training");
    }
    if (gs_is_gone_upstream(report)) {
        suggest_on_case(next, "fix", path, NULL, "find a cure, if you cannot upgrade");
    } else if (gs_is(report, "command", "fix") || gs_is(report, "command", "versions")) {
        suggest_on_case(next, "repro", path, "-o repro", "report it to PyTorch");
    }
}

/* No compiler is to blame, so there is little to run. */
static void after_own_fault(advice *next, const char *subject) {
    const gs_json *findings = gs_list(next->report, "findings");
    bool has_subject =
        next->script || (is_python_file(subject) && !gs_is(next->report, "command", "run"));
    size_t without_repro = gs_count_equal(findings, "mechanism", "wrong-second-derivative");
    if (has_subject && gs_count_in_scope(findings, GS_SCOPE_KERNEL) > without_repro) {
        suggest_on_case(next, "repro", subject, "-o repro", "show it with the kernel alone");
    }
}

void gs_tell_next(gs_page *page, const gs_json *report) {
    advice next = {.page = page, .report = report};
    const char *subject = gs_words(report, "subject");
    const gs_json *words = gs_list(gs_json_get(report, "invocation"), "script");
    next.script = gs_json_count(words) ? quoted_all(page, words) : NULL;
    const gs_json *repro = gs_json_get(report, "repro"), *findings = gs_list(report, "findings");
    gradsan_verdict verdict = gs_report_verdict(report);
    bool found = verdict == GRADSAN_FAULT || verdict == GRADSAN_WARN;
    if (gs_json_count(gs_list(repro, "files"))) {
        const char *script = gs_pair(page, gs_words(repro, "directory"), "/", "repro.py");
        suggest(&next, gs_say(page, "python %s", quoted_path(page, script)),
                "see the fault with PyTorch alone");
    } else if (gs_json_count(findings) && gs_count_incurable(findings) == gs_json_count(findings)) {
        after_own_fault(&next, subject);
    } else if (found && gs_is(report, "command", "run")) {
        after_run(&next, subject);
    } else if (found && (next.script || is_python_file(subject))) {
        after_case(&next, subject);
    } else if (found && gs_is(report, "command", "check")) {
        suggest(&next, "gradsan fix CASE.py", "find a cure, once this step is in a case file");
    }
    if (next.count) {
        page->medium->next(page, next.suggestions, next.count);
    }
    if (next.has_gaps) {
        gs_page_prose(page, GS_MUTED,
                      "Fill in the values that were left out, as " GS_OMITTED " or " GS_MASK ".");
    }
}
