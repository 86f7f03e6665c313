#include "judge/causes.h"

#include <string.h>

#include "judge/wording.h"

/* A split explains a wrong gradient if it accounts for at least this much error. */
#define TELLING_ERROR 0.005

static const struct {
    const char *mechanism, *stage, *message;
} MISUSES[] = {
    {"ignored-hook", "dynamo",
     "This hook never runs: the graph that calls its module was compiled without it. If it changes "
     "a value or a gradient, training is wrong. Add it before the first call."},
    {"missing-guard", "aot-autograd",
     "This line writes to an input that overlaps another. The graph was compiled for separate "
     "inputs, and no guard keeps it from being used for these. Pass a clone of one."},
};

char *gs_misuse_cause(const char *mechanism, const char *site_json, gradsan_error *error) {
    for (size_t i = 0; i < GS_COUNT(MISUSES); i++) {
        if (strcmp(MISUSES[i].mechanism, mechanism) == 0) {
            gs_json_doc *doc = gs_json_doc_new();
            gs_text message = {0};
            gs_text_add(&message, MISUSES[i].message);
            gs_json *cause =
                gs_cause_at(doc, gs_json_argument(doc, site_json), mechanism, &message);
            gs_json_set_string(doc, cause, "stage", MISUSES[i].stage);
            return gs_json_result(doc, cause, error);
        }
    }
    gs_fail(error, GRADSAN_BAD_ARGUMENT, "no misuse is called \"%s\"", mechanism);
    return NULL;
}

static double weight_of(const gs_json *hazard, bool is_gradient) {
    const char *mechanism = gs_json_get_string(hazard, "mechanism", "");
    if (strcmp(mechanism, "split-rounding") == 0) {
        return is_gradient ? gs_json_get_number(hazard, "error", 0) : 0;
    }
    return gs_json_get_bool(hazard, "notable", false) || strcmp(mechanism, "tie-mask") == 0;
}

int32_t gs_likeliest_hazard(const char *hazards_json, bool is_gradient) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *hazards = gs_json_argument(doc, hazards_json);
    int32_t likeliest = -1;
    double most = 0;
    for (size_t i = 0; i < gs_json_count(hazards); i++) {
        double weight = weight_of(gs_json_at(hazards, i), is_gradient);
        if (weight >= TELLING_ERROR && weight > most) {
            likeliest = (int32_t)i;
            most = weight;
        }
    }
    gs_json_doc_free(doc);
    return likeliest;
}
