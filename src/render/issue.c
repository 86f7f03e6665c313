#include "render/issue.h"

#include "base/secret.h"
#include "io/file.h"
#include "io/own_files.h"
#include "render/escape.h"
#include "report/amend.h"
#include "report/query.h"

#include <math.h>
#include <string.h>

enum { MOST_TENSORS = 8 };

/* The pieces of text belong to `doc`. */
typedef struct draft {
    gs_text *out;
    gs_json_doc *doc;
    const gs_issue *issue;
} draft;

/* ---- Markdown ---- */

static const char *kept(const draft *page, gs_text *text) {
    const char *copy = gs_json_format(page->doc, "%s", text->data ? text->data : "");
    page->out->failed |= text->failed;
    gs_text_free(text);
    return copy;
}

static const char *harmless(const draft *page, const char *text, gs_syntax syntax,
                            const char *controls) {
    gs_text masked = {0}, visible = {0};
    gs_add_masked(&masked, text ? text : "", syntax);
    gs_add_visible(&visible, kept(page, &masked), controls);
    return kept(page, &visible);
}

static const char *escaped(const draft *page, const char *text, const char *special) {
    gs_text out = {0};
    for (; *text; text++) {
        gs_text_add(&out, strchr(special, *text) ? "\\" : "");
        gs_text_append(&out, text, 1);
    }
    return kept(page, &out);
}

/* More of them than the text has in a row. */
static const char *backticks(const draft *page, const char *text, size_t least) {
    for (text = strchr(text, '`'); text; text = strchr(text, '`')) {
        size_t run = strspn(text, "`");
        least = run < least ? least : run + 1;
        text += run;
    }
    gs_text ticks = {0};
    for (size_t i = 0; i < least; i++) {
        gs_text_add(&ticks, "`");
    }
    return kept(page, &ticks);
}

static const char *prose(const draft *page, const char *text) {
    return escaped(page, harmless(page, text, GS_SYNTAX_PLAIN, ""), "\\`*_[]<>&@#~");
}

/* A code span, in which nothing is markup. */
static const char *code(const draft *page, const char *text) {
    text = harmless(page, text, GS_SYNTAX_PYTHON, "");
    const char *ticks = backticks(page, text, 1), *gap = strchr(text, '`') ? " " : "";
    return gs_json_format(page->doc, "%s%s%s%s%s", ticks, gap, text, gap, ticks);
}

/* Of any value. */
static const char *code_of(const draft *page, const gs_json *value) {
    gs_text written = {0};
    gs_json_write(&written, value, false);
    return code(page, gs_json_as_string(value, kept(page, &written)));
}

static const char *code_list(const draft *page, const gs_json *values) {
    gs_text list = {0};
    for (size_t i = 0; i < gs_json_count(values); i++) {
        gs_text_format(&list, "%s%s", i ? ", " : "", code_of(page, gs_json_at(values, i)));
    }
    return kept(page, &list);
}

static const char *figure(const draft *page, const gs_json *entry, const char *key) {
    double value = gs_figure(entry, key);
    return isfinite(value) ? gs_json_format(page->doc, "%.3g", value) : "not finite";
}

/* Each block ends its last line, and starts with an empty one. */
#define PARAGRAPH(page, format, ...) gs_text_format((page)->out, "\n" format "\n", __VA_ARGS__)

static void add_line(const draft *page, const char *line) {
    PARAGRAPH(page, "%s", line);
}

static void add_fenced(const draft *page, const char *text, gs_syntax syntax) {
    text = harmless(page, text, syntax, "\n\r\t");
    size_t length = strlen(text);
    while (length && strchr(" \n\r\t", text[length - 1])) {
        length--;
    }
    const char *fence = backticks(page, text, 3);
    PARAGRAPH(page, "%s%s\n%.*s\n%s", fence, syntax == GS_SYNTAX_PYTHON ? "python" : "",
              (int)length, text, fence);
}

static void add_row(const draft *page, const char *const *cells, size_t count) {
    for (size_t i = 0; i < count; i++) {
        gs_text_format(page->out, "| %s ", escaped(page, cells[i], "|"));
    }
    gs_text_add(page->out, "|\n");
}

/* ---- The sections ---- */

static const gs_json *findings_of(const gs_issue *issue) {
    const gs_json *learnt = gs_list(issue->learnt, "findings");
    return gs_json_count(learnt) ? learnt : gs_list(issue->report, "findings");
}

static void add_title(const draft *page) {
    const gs_issue *issue = page->issue;
    if (!issue->oracle) {
        gs_text_add(page->out, "# Wrong gradients from a hand-written backward\n");
        return;
    }
    bool of_gradients = strstr(gs_json_get_string(issue->oracle, "watched", ""), ".grad");
    gs_text_format(page->out, "# torch.compile gives wrong %s",
                   of_gradients ? "gradients" : "results");
    const char *mechanism = gs_words(gs_json_at(findings_of(issue), 0), "mechanism");
    if (mechanism) {
        gs_text_add(page->out, " (");
        for (const char *at = prose(page, mechanism); *at; at++) {
            gs_text_append(page->out, *at == '-' ? " " : at, 1);
        }
        gs_text_add(page->out, ")");
    }
    gs_text_add(page->out, "\n");
}

static const char *privacy(const gs_issue *issue) {
    if (issue->holds_user_data) {
        return "**The attached files hold weights or data of the original program.**";
    }
    return issue->case_text
               ? "The files hold the original program's source, and no files of weights or data."
               : "The files hold no weights or data of the original program: the inputs are "
                 "random.";
}

static void add_original_case(const draft *page) {
    const gs_issue *issue = page->issue;
    PARAGRAPH(page, "It runs the original case from `" GS_REPRO_COPIES "/`, which holds %s.",
              code_list(page, issue->included));
    if (gs_json_count(issue->left_out)) {
        PARAGRAPH(page, "To run it, supply these there. They are hidden or secret: %s.",
                  code_list(page, issue->left_out));
    }
    if (gs_json_count(issue->masked)) {
        PARAGRAPH(page, "What looks like a secret is replaced by `" GS_MASK "` in %s.",
                  code_list(page, issue->masked));
    }
    add_fenced(page, issue->case_text, GS_SYNTAX_PYTHON);
}

static void add_reproducer(const draft *page) {
    const gs_issue *issue = page->issue;
    add_line(page, "## Reproducer");
    if (issue->oracle) {
        add_fenced(page, issue->script, GS_SYNTAX_PYTHON);
    } else {
        add_line(page, "`python " GS_REPRO_SCRIPT "` needs only PyTorch and the kernel, which it "
                       "calls on the real inputs of one call.");
    }
    if (issue->has_tensors) {
        add_line(page, "It reads `" GS_REPRO_TENSORS "`, which has to be attached.");
    }
    if (issue->case_text) {
        add_original_case(page);
    }
    if (gs_has(issue->learnt, "printed")) {
        add_line(page, "It exits 1, and prints:");
        add_fenced(page, gs_words(issue->learnt, "printed"), GS_SYNTAX_PLAIN);
    } else {
        add_line(page, "The script has not yet been run in a process of its own.");
    }
    const gs_json *cured = gs_list(issue->learnt, "cured");
    if (cured) {
        PARAGRAPH(page, "With %s it exits 0:", code_of(page, gs_json_at(cured, 0)));
        add_fenced(page, gs_json_as_string(gs_json_at(cured, 1), ""), GS_SYNTAX_PLAIN);
    }
}

static void add_measure(const draft *page) {
    const gs_json *oracle = page->issue->oracle, *dimensions = gs_list(oracle, "summed");
    gs_text summed = {0};
    for (size_t i = 0; i < gs_json_count(dimensions); i++) {
        gs_text_format(&summed, "%s%.0f%s", i ? ", " : ", summed over the dimensions [",
                       gs_figure_at(dimensions, i), i + 1 == gs_json_count(dimensions) ? "]," : "");
    }
    PARAGRAPH(page,
              "The error is the norm of the difference from eager mode%s over the norm of eager "
              "mode's result. Rounding moved it by at most %.2g, in float64 and in runs from "
              "inputs that were changed by a rounding error.%s",
              kept(page, &summed), gs_json_get_number(oracle, "floor", INFINITY),
              gs_json_get_bool(oracle, "is_sound", false)
                  ? ""
                  : " That is close, so the script may fail on rounding alone.");
}

static void add_figures(const draft *page) {
    const gs_json *tensors = gs_list(page->issue->report, "tensors");
    size_t count = gs_json_count(tensors), shown = 0;
    add_line(page, "## Figures in the original program");
    PARAGRAPH(page, "%zu of %zu tensors are wrong. Errors are relative L2 distances.",
              count - gs_count_equal(tensors, "verdict", "pass"), count);
    add_line(page,
             "| Tensor | Compared with | Error | Rounding explains |\n| --- | --- | --- | --- |");
    for (size_t i = 0; i < count && shown < MOST_TENSORS; i++) {
        const gs_json *tensor = gs_json_at(tensors, i);
        if (!gs_is(tensor, "verdict", "pass")) {
            const char *const cells[] = {
                code(page, gs_words(tensor, "name")), prose(page, gs_words(tensor, "against")),
                figure(page, tensor, "error"), figure(page, tensor, "floor")};
            add_row(page, cells, GS_COUNT(cells));
            shown++;
        }
    }
}

static const char *place_of(const draft *page, const gs_json *finding) {
    const char *file = gs_words(finding, "file"), *source = gs_words(finding, "source");
    if (!file) {
        return "an unknown line";
    }
    const char *place = code(page, gs_json_format(page->doc, "%s:%.0f", gs_base_name(file),
                                                  gs_json_get_number(finding, "line", 0)));
    return source ? gs_json_format(page->doc, "%s, %s", place, code(page, source)) : place;
}

static const char *proof_of(const draft *page, const gs_json *finding) {
    if (!gs_json_get_bool(finding, "confirmed", false)) {
        return "Not confirmed by an intervention";
    }
    return gs_json_format(page->doc, "Confirmed: %s takes the error from %s to %s",
                          prose(page, gs_words(finding, "intervention")),
                          figure(page, finding, "error_before"),
                          figure(page, finding, "error_after"));
}

static void add_fact(const draft *page, gs_json *facts, const char *label, const char *value) {
    gs_add_once(page->doc, facts, gs_json_format(page->doc, "- %s%s\n", label, value));
}

static void add_cause(const draft *page, const gs_json *finding) {
    const gs_json *kernels = gs_list(finding, "kernels"), *known = gs_list(finding, "known");
    gs_json *facts = gs_json_array(page->doc);
    add_fact(page, facts, "Line: ", place_of(page, finding));
    if (gs_words(finding, "mechanism")) {
        add_fact(page, facts, "Mechanism: ", code(page, gs_words(finding, "mechanism")));
    }
    if (gs_words(finding, "stage")) {
        add_fact(page, facts, "Stage: ", code(page, gs_words(finding, "stage")));
    }
    for (size_t i = 0; i < gs_json_count(kernels); i++) {
        add_fact(page, facts, "Kernel: ", code_of(page, gs_json_at(kernels, i)));
    }
    add_fact(page, facts, "", proof_of(page, finding));
    for (size_t i = 0; i < gs_json_count(known); i++) {
        add_fact(page, facts,
                 "Same mechanism: ", gs_json_get_string(gs_json_at(known, i), "url", ""));
    }
    if (gs_words(finding, "message")) {
        add_line(page, prose(page, gs_words(finding, "message")));
    }
    gs_text_add(page->out, "\n");
    for (size_t i = 0; i < gs_json_count(facts); i++) {
        gs_text_add(page->out, gs_json_as_string(gs_json_at(facts, i), ""));
    }
}

static void add_cures(const draft *page) {
    const gs_json *cures = gs_list(page->issue->learnt, "workarounds");
    add_line(page, "## Cures tried");
    if (!gs_json_count(cures)) {
        add_line(page, "None yet.");
        return;
    }
    add_line(page, "| Cure | Works | Note |\n| --- | --- | --- |");
    for (size_t i = 0; i < gs_json_count(cures); i++) {
        const gs_json *cure = gs_json_at(cures, i);
        const char *const cells[] = {code(page, gs_words(cure, "name")),
                                     gs_json_get_bool(cure, "cures", false) ? "yes" : "no",
                                     prose(page, gs_words(cure, "reason"))};
        add_row(page, cells, GS_COUNT(cells));
    }
    add_line(
        page,
        "`pin` is gradsan's backend, which makes forward use values rounded as they are saved.");
}

static void add_environment(const draft *page) {
    gs_json *facts = gs_json_copy(page->doc, gs_json_get(page->issue->report, "environment"));
    gs_json_set_string(page->doc, facts, "os", page->issue->system);
    gs_copy_member(page->doc, facts, page->issue->report, "gradsan");
    add_line(page, "## Environment\n");
    for (size_t i = 0; gs_json_type_of(facts) == GS_JSON_OBJECT && i < gs_json_count(facts); i++) {
        const char *key = gs_json_key_at(facts, i);
        if (gs_has(facts, key)) {
            gs_text_format(page->out, "- %s: %s\n", key, code_of(page, gs_json_at(facts, i)));
        }
    }
}

void gs_add_issue(gs_text *out, const gs_issue *issue) {
    draft page = {out, gs_json_doc_new(), issue};
    const gs_json *findings = findings_of(issue);
    add_title(&page);
    PARAGRAPH(&page, "A draft by `gradsan repro`. %s", privacy(issue));
    add_reproducer(&page);
    if (issue->oracle) {
        add_measure(&page);
        add_figures(&page);
    }
    add_line(&page, "## Cause");
    /* A kernel's script shows only the worst. */
    for (size_t i = 0; i < gs_json_count(findings) && (issue->oracle || i == 0); i++) {
        add_cause(&page, gs_json_at(findings, i));
    }
    if (issue->oracle) {
        add_cures(&page);
    }
    add_environment(&page);
    out->failed |= gs_json_failed(page.doc);
    gs_json_doc_free(page.doc);
}
