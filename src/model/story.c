#include "model/story.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/model.h"
#include "model/random.h"
#include "report/report.h"

/* The sizes of the catalogue's conv_log_softmax case. */
enum { BATCH = 16, IN = 16, OUT = 32, SIDE = 16, KERNEL = 3, TARGET = 3 };
enum { INPUTS = BATCH * IN * SIDE * SIDE, WEIGHTS = OUT * IN * KERNEL * KERNEL };

/* The twins differ most when the largest logits round down, as on about half of all draws. This is
 * one of those. */
enum { SEED = 5 };

/* The two ways of splitting the rounding that the story compares. */
enum {
    PLAIN = GS_MODEL_ROUNDED_BACKWARD,
    TWIN = GS_MODEL_ROUNDED_BACKWARD | GS_MODEL_ROUNDED_MAXIMUM
};

static const double OFFSETS[] = {0, 10, 100, 1000};

typedef struct story {
    gs_json_doc *doc;
    gs_json *sections;
    gradsan_error *error;
    float input[INPUTS], weight[WEIGHTS], bias[OUT];
    int64_t targets[BATCH];
    double weight_gradient[GS_MODEL_POLICIES][WEIGHTS];
    double bias_gradient[GS_MODEL_POLICIES][OUT];
} story;

/* Draws the same numbers each time, so that only the offset differs. */
static void draw(story *s, double offset) {
    uint64_t random = SEED;
    gs_random_fill(&random, s->input, INPUTS, 0, 1);
    gs_random_fill(&random, s->weight, WEIGHTS, 0, 0.15);
    gs_random_fill(&random, s->bias, OUT, offset, 1);
    for (int image = 0; image < BATCH; image++) {
        s->targets[image] = TARGET;
    }
}

static bool run(story *s, int policy) {
    gs_model_problem problem = {s->input, s->weight, s->bias, s->targets, BATCH,
                                IN,       OUT,       SIDE,    SIDE,       KERNEL};
    double loss = 0;
    return gs_model_run(&problem, policy, &loss, s->weight_gradient[policy],
                        s->bias_gradient[policy], s->error);
}

static gs_json *add_section(story *s, const char *title, const char *text) {
    gs_json *section = gs_json_push(s->doc, s->sections, gs_json_object(s->doc));
    gs_json_set_string(s->doc, section, "title", title);
    gs_json_set_string(s->doc, section, "text", text);
    return section;
}

/* Returns the table's list of rows. */
static gs_json *add_table(story *s, gs_json *section, const char *const *columns, size_t count) {
    gs_json *names = gs_json_set(s->doc, section, "columns", gs_json_array(s->doc));
    for (size_t i = 0; i < count; i++) {
        gs_json_push(s->doc, names, gs_json_string(s->doc, columns[i]));
    }
    return gs_json_set(s->doc, section, "rows", gs_json_array(s->doc));
}

GS_PRINTF(3, 4) static void add_cell(story *s, gs_json *row, const char *format, ...) {
    char cell[64];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    gs_json_push(s->doc, row, gs_json_string(s->doc, cell));
}

/* Adds the cosine and the norm ratio of one policy's weight gradient against another's. */
static bool add_comparison(story *s, gs_json *row, int policy, int reference_policy) {
    gradsan_view value = gradsan_vector(s->weight_gradient[policy], GRADSAN_FLOAT64, WEIGHTS);
    gradsan_view reference =
        gradsan_vector(s->weight_gradient[reference_policy], GRADSAN_FLOAT64, WEIGHTS);
    gradsan_stats stats;
    if (!gradsan_compare(&value, &reference, &stats, s->error)) {
        return false;
    }
    add_cell(s, row, "%.4f", stats.cosine);
    add_cell(s, row, "%.3f", stats.norm_ratio);
    return true;
}

static bool tell_symptom(story *s) {
    static const char *const columns[] = {"offset", "cosine", "norm ratio"};
    gs_json *section = add_section(
        s, "Two functions that should have one gradient",
        "Two losses differ by a detached term, and adding one offset to every logit changes "
        "neither. But the term can change what a compiler fuses. Here both save rounded logits "
        "for backward and take the log-sum of unrounded ones; the first takes its maximum from "
        "unrounded logits, the second from rounded ones. The table compares the second's weight "
        "gradient with the first's. Both figures should be 1. How far they stray depends on "
        "the data: these were picked so that the largest logits mostly round down.");
    gs_json *rows = add_table(s, section, columns, GS_COUNT(columns));
    for (size_t i = 0; i < GS_COUNT(OFFSETS); i++) {
        gs_json *row = gs_json_push(s->doc, rows, gs_json_array(s->doc));
        add_cell(s, row, "%g", OFFSETS[i]);
        draw(s, OFFSETS[i]);
        if (!run(s, PLAIN) || !run(s, TWIN) || !add_comparison(s, row, TWIN, PLAIN)) {
            return false;
        }
    }
    return true;
}

static bool tell_cause(story *s) {
    static const char *const columns[] = {"policy", "cosine", "norm ratio", "bias gradients' sum"};
    gs_json *section = add_section(
        s, "The cause: split rounding",
        "Backward rebuilds the probabilities as exp(logits - maximum - log-sum). Near 1000, "
        "bfloat16 values lie 4 apart, so unless all three terms come from the same logits, the "
        "probabilities no longer sum to 1. The table has the eight policies at offset 1000, "
        "each against eager PyTorch's, all rounded. Two healthy policies can differ too, as they "
        "see different logits. The last column needs no reference: the loss ignores a common "
        "shift, so true bias gradients sum to 0.");
    gs_json *rows = add_table(s, section, columns, GS_COUNT(columns));
    draw(s, 1000);
    /* Eager's policy comes first, as the others are compared with it. */
    for (int policy = GS_MODEL_EAGER; policy >= 0; policy--) {
        gs_json *row = gs_json_push(s->doc, rows, gs_json_array(s->doc));
        add_cell(s, row, "%s", gs_model_policy_name(policy));
        if (!run(s, policy) || !add_comparison(s, row, policy, GS_MODEL_EAGER)) {
            return false;
        }
        double sum = 0;
        for (int channel = 0; channel < OUT; channel++) {
            sum += s->bias_gradient[policy][channel];
        }
        add_cell(s, row, "%+.3f", sum);
    }
    return true;
}

static bool tell(story *s) {
    add_section(s, "The model alone",
                "PyTorch was not run. These figures come from gradsan's C model of a convolution "
                "and a log-softmax under bfloat16 autocast, on seeded data. They show the "
                "mechanism, and say nothing about any installed compiler.");
    if (!tell_symptom(s) || !tell_cause(s)) {
        return false;
    }
    add_section(s, "The cure",
                "Round the logits once, before anything reads them: that is the first row above. "
                "The aot_eager backend, Inductor's emulate_precision_casts and the gradsan backend "
                "each do so. With PyTorch installed, this demo runs the real compiler.");
    return true;
}

gs_json *gs_demo_model_report(gs_json_doc *doc, gradsan_error *error) {
    story *s = calloc(1, sizeof *s);
    if (!s) {
        gs_no_memory(error);
        return NULL;
    }
    gs_json *report = gs_report_new(doc, "demo", NULL);
    gs_json_set_string(doc, report, "reason", "only the C model ran, so no compiler was checked");
    s->doc = doc;
    s->error = error;
    s->sections = gs_json_set(doc, report, "story", gs_json_array(doc));
    bool told = tell(s);
    free(s);
    if (told && gs_json_failed(doc)) {
        told = gs_no_memory(error);
    }
    return told ? report : NULL;
}
