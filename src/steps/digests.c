#include "steps/digests.h"

#include <math.h>

#include "steps/rules.h"

/* An all-reduce gives each rank the same bits, but their hosts may round a digest differently. */
#define SAME_GRADIENT 1e-3
#define SAME_WEIGHTS 1e-12

enum { BYPASS_PATIENCE_STEPS = 64 };

typedef struct gap {
    double norm, distance; /* NaN if either digest is missing or has overflowed */
} gap;

static gap gap_between(const gs_json *a, const gs_json *b) {
    gap result = {0, gs_json_count(a) && gs_json_count(a) == gs_json_count(b) ? 0 : NAN};
    for (size_t i = 0; i < gs_json_count(a); i++) {
        double x = gs_json_as_number(gs_json_at(a, i), NAN);
        double y = gs_json_as_number(gs_json_at(b, i), NAN);
        result.norm = hypot(result.norm, (x + y) / 2);
        result.distance = hypot(result.distance, (x - y) / 2);
    }
    return result;
}

static gap gap_of(const gs_json *ours, const gs_json *theirs, const char *moment,
                  const char *name) {
    return gap_between(gs_json_get(gs_json_get(ours, moment), name),
                       gs_json_get(gs_json_get(theirs, moment), name));
}

static bool differs(gap between) {
    return between.distance > SAME_GRADIENT * between.norm;
}

static bool is_unsynced(const gs_json *rank) {
    return gs_json_type_of(gs_json_get(rank, "passed")) == GS_JSON_NULL;
}

static bool leaves_to_us(const gs_json *ours, const gs_json *theirs, const char *name) {
    const gs_json *shard = gs_json_get(theirs, "shard");
    return gs_json_get(gs_json_get(ours, "shard"), name) &&
           gs_json_type_of(shard) == GS_JSON_OBJECT && !gs_json_get(shard, name);
}

gs_json *gs_replicas_compare(gs_json_doc *doc, const gs_json *ours, const gs_json *theirs) {
    gs_json *result = gs_json_object(doc), *differing = gs_json_object(doc);
    gap weights = gap_between(gs_json_get(ours, "weights"), gs_json_get(theirs, "weights"));
    bool same_weights = weights.distance <= SAME_WEIGHTS * weights.norm;
    bool unsynced = is_unsynced(ours) && is_unsynced(theirs);
    bool aligned = same_weights || unsynced, sharded = false;
    const gs_json *given = gs_json_get(ours, "given");
    for (size_t i = 0; i < gs_json_count(given); i++) {
        const char *name = gs_json_key_at(given, i);
        gap last = gap_of(ours, theirs, "given", name);
        gap first = gap_of(ours, theirs, "passed", name);
        aligned = aligned || (first.norm > 0 && first.distance <= SAME_GRADIENT * first.norm);
        if (differs(last) && (unsynced || differs(first))) {
            gs_json *figures = gs_json_set(doc, differing, name, gs_json_array(doc));
            gs_json_push(doc, figures, gs_json_number(doc, last.norm));
            gs_json_push(doc, figures, gs_json_number(doc, last.distance));
            sharded = sharded || leaves_to_us(ours, theirs, name);
        }
    }
    gs_json_set_bool(doc, result, "aligned", aligned);
    gs_json_set_bool(doc, result, "same_weights", same_weights);
    gs_json_set_bool(doc, result, "sharded", aligned && sharded);
    gs_json_set(doc, result, "differing", aligned ? differing : gs_json_object(doc));
    return result;
}

int64_t gs_drift_patience(const gs_drift *drift) {
    return drift->may_be_local && !drift->is_sharded ? GS_PATIENCE_STEPS : BYPASS_PATIENCE_STEPS;
}

gs_drift_outcome gs_judge_drift(const gs_drift *drift) {
    /* Such weights agree after each step, though no update has seen another rank's data. */
    if (drift->is_sharded) {
        return GS_DRIFT_FAULT;
    }
    /* A step that communicates may only hand out what one rank has computed. */
    if (drift->met_again && (drift->has_averager || !drift->step_communicates)) {
        return GS_DRIFT_AVERAGED;
    }
    if (drift->was_edited || drift->step_communicates || drift->has_averager) {
        return GS_DRIFT_MAY_BE_AVERAGED;
    }
    return drift->was_stopped && drift->may_be_local ? GS_DRIFT_CUT_SHORT : GS_DRIFT_FAULT;
}
