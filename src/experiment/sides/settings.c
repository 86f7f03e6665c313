#include "experiment/sides/settings.h"

#include "report/query.h"

/* These choose how an update is computed, and not what it is. */
static const char *const SWITCHES[] = {"foreach", "fused", "capturable", "differentiable",
                                       "initial_lr"};
static const char *const SETTINGS[][2] = {{"lr", "the learning rate"},
                                          {"weight_decay", "the weight decay"},
                                          {"betas[0]", "beta1"},
                                          {"betas[1]", "beta2"}};

const char *gs_tell_settings(gs_json_doc *doc, const gs_json *ours, const gs_json *theirs) {
    const char *text = NULL;
    for (size_t i = 0; i < gs_json_count(ours); i++) {
        const char *key = gs_json_key_at(ours, i), *name = key;
        double a = gs_figure_at(ours, i), b = gs_figure(theirs, key ? key : "");
        bool differs = key && fabs(a - b) > 1e-6 * fmax(fabs(a), fabs(b));
        for (size_t j = 0; differs && j < GS_COUNT(SWITCHES); j++) {
            differs = strcmp(key, SWITCHES[j]) != 0;
        }
        for (size_t j = 0; differs && j < GS_COUNT(SETTINGS); j++) {
            name = strcmp(key, SETTINGS[j][0]) == 0 ? SETTINGS[j][1] : name;
        }
        if (differs) {
            text = gs_json_format(doc, "%s%s%s is %.4g in A against %.4g in B", text ? text : "",
                                  text ? ", and " : "", name, a, b);
        }
    }
    return text;
}
