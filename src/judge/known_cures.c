#include "judge/known_cures.h"

#include <string.h>

#define DYNAMO "dynamo"
#define AUTOGRAD "aot-autograd"
#define PARTITIONER "partitioner"
#define PASS "inductor-pass"
#define CODEGEN "inductor-codegen"
#define INDUCTOR "decomposition " PASS " " CODEGEN
#define ROUNDING "split-rounding tie-mask"
#define BACKEND "gradsan"

typedef struct known_cure {
    const char *name, *field, *settings; /* `settings` is a JSON object, for that field */
    const char *stages, *mechanisms, *backend, *device;
    bool required, drops_inductor, needs_lines;
} known_cure;

#define True "true"
#define False "false"
#define SETTING(key, shown, json, in, ...)                                                         \
    { .name = key "=" shown, .field = (in), .settings = "{\"" key "\":" json "}", __VA_ARGS__ }
#define SWITCH(in, key, value, ...) SETTING(key, #value, value, in, __VA_ARGS__)
#define CHOICE(in, key, value, ...) SETTING(key, value, "\"" value "\"", in, __VA_ARGS__)

/* Where the evidence or the clock cannot tell two apart, the earlier is preferred. */
static const known_cure CURES[] = {
    {.name = "pin",
     .backend = BACKEND,
     .stages = CODEGEN,
     .mechanisms = ROUNDING,
     .required = true},
    {.name = "emulate_precision_casts",
     .field = "options",
     .settings = "{\"emulate_precision_casts\":true}",
     .stages = CODEGEN,
     .mechanisms = ROUNDING " skipped-cast",
     .required = true},
    SWITCH("options", "emulate_precision_casts_on_saved_tensors", True, .stages = CODEGEN,
           .mechanisms = ROUNDING),
    CHOICE("options", "numerics", "strict_pointwise", .stages = CODEGEN,
           .mechanisms = ROUNDING " skipped-cast"),
    CHOICE("functorch", "backward_pass_autocast", "off", .stages = AUTOGRAD,
           .mechanisms = "backward-autocast"),
    SWITCH("functorch", "enable_autograd_cache", False, .stages = AUTOGRAD,
           .mechanisms = "stale-cache"),
    SWITCH("dynamo", "specialize_float", True, .stages = DYNAMO, .mechanisms = "stale-cache"),
    SWITCH("dynamo", "skip_nnmodule_hook_guards", False, .stages = DYNAMO,
           .mechanisms = "ignored-hook"),
    SETTING("activation_memory_budget", "1.0", "1.0", "functorch", .stages = PARTITIONER,
            .mechanisms = "repeated-random-draw"),
    SWITCH("options", "fallback_random", True, .stages = PASS,
           .mechanisms = "repeated-random-draw"),
    SWITCH("options", "triton.mix_order_reduction", False, .stages = CODEGEN, .device = "cuda"),
    SWITCH("options", "pattern_matcher", False, .stages = PASS),
    SWITCH("options", "use_joint_graph_passes", False, .stages = PASS),
    SWITCH("options", "use_post_grad_passes", False, .stages = PASS),
    SWITCH("options", "online_softmax", False, .stages = CODEGEN, .device = "cuda"),
    SWITCH("options", "split_reductions", False, .stages = CODEGEN, .device = "cuda"),
    SWITCH("options", "layout_optimization", False, .stages = CODEGEN),
    SWITCH("options", "inplace_buffers", False, .stages = CODEGEN),
    SWITCH("options", "allow_buffer_reuse", False, .stages = CODEGEN),
    SWITCH("functorch", "donated_buffer", False, .stages = AUTOGRAD " " CODEGEN),
    SWITCH("functorch", "cse", False, .stages = PARTITIONER),
    SWITCH("dynamo", "capture_autograd_function", False, .stages = DYNAMO),
    {.name = "eager_numerics",
     .field = "options",
     .settings = "{\"eager_numerics.division_rounding\":true,\"eager_numerics.disable_ftz\":true,"
                 "\"eager_numerics.use_pytorch_libdevice\":true}",
     .stages = CODEGEN,
     .device = "cuda"},
    {.name = "uncompiled operators",
     .backend = BACKEND,
     .stages = AUTOGRAD " " PARTITIONER " " INDUCTOR,
     .mechanisms = "mutated-recompute repeated-random-draw low-precision-scatter",
     .needs_lines = true},
    {.name = "aot_eager",
     .backend = "aot_eager",
     .stages = INDUCTOR,
     .required = true,
     .drops_inductor = true}};

static gs_json *describe(gs_json_doc *doc, const known_cure *row) {
    static const char *const fields[] = {"options", "functorch", "dynamo"};
    gs_json *cure = gs_json_object(doc);
    gs_json_set_string(doc, cure, "name", row->name);
    gs_json_set_string(doc, cure, "backend", row->backend);
    for (size_t i = 0; i < GS_COUNT(fields); i++) {
        const char *text = row->field && strcmp(row->field, fields[i]) == 0 ? row->settings : "{}";
        gs_json_set(doc, cure, fields[i], gs_json_parse(doc, text, strlen(text), NULL));
    }
    gs_json_set_string(doc, cure, "stages", row->stages);
    gs_json_set_string(doc, cure, "mechanisms", row->mechanisms ? row->mechanisms : "");
    gs_json_set_bool(doc, cure, "required", row->required);
    gs_json_set_bool(doc, cure, "keeps_inductor", !row->drops_inductor);
    gs_json_set_bool(doc, cure, "needs_lines", row->needs_lines);
    gs_json_set_string(doc, cure, "device", row->device);
    return cure;
}

/* Whether it ends in `:LINE` or `:LINE:OPERATOR`, after a file's name. */
static bool is_selector(const char *text) {
    for (const char *colon = *text ? strchr(text + 1, ':') : NULL; colon;
         colon = strchr(colon + 1, ':')) {
        const char *rest = colon + 1 + strspn(colon + 1, "0123456789");
        if (rest > colon + 1 && (!*rest || (*rest == ':' && rest[1] && !strchr(rest + 1, ':')))) {
            return true;
        }
    }
    return false;
}

static void refuse(const char *name, gradsan_error *error) {
    gs_text names = {0};
    for (size_t i = 0; i < GS_COUNT(CURES); i++) {
        gs_text_format(&names, "%s%s", i ? ", " : "",
                       CURES[i].needs_lines ? GS_BY_LINE "FILE:LINE" : CURES[i].name);
    }
    gs_fail(error, GRADSAN_BAD_ARGUMENT, "'%.100s' is not a cure. The cures are %s", name,
            names.failed ? "in the manual" : names.data);
    gs_text_free(&names);
}

gs_json *gs_cure_named(gs_json_doc *doc, const char *name, gradsan_error *error) {
    const char *line =
        strncmp(name, GS_BY_LINE, strlen(GS_BY_LINE)) == 0 ? name + strlen(GS_BY_LINE) : "";
    for (const known_cure *row = CURES; row < CURES + GS_COUNT(CURES); row++) {
        if (row->needs_lines ? is_selector(line) : strcmp(row->name, name) == 0) {
            gs_json *cure = describe(doc, row);
            if (row->needs_lines) {
                gs_json *lines = gs_json_set(doc, gs_json_get(cure, "options"),
                                             BACKEND ".uncompiled", gs_json_array(doc));
                gs_json_push(doc, lines, gs_json_string(doc, line));
            }
            return cure;
        }
    }
    refuse(name, error);
    return NULL;
}

char *gs_cure_named_json(const char *name, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *cure = gs_cure_named(doc, name, error);
    char *text = cure ? gs_json_dump(doc, cure, error) : NULL;
    gs_json_doc_free(doc);
    return text;
}

gs_json *gs_known_cures(gs_json_doc *doc) {
    gs_json *cures = gs_json_array(doc);
    for (size_t i = 0; i < GS_COUNT(CURES); i++) {
        gs_json_push(doc, cures, describe(doc, &CURES[i]));
    }
    return cures;
}
