/* The list of a plan's steps, and the traits and sizes of values. */
#include "base/array.h"
#include "memory/planner.h"
#include "tensor/dtype.h"

void gs_emit(gs_planner *planner, gs_action action, int32_t node) {
    gs_plan *plan = &planner->plan;
    gs_step *steps = gs_reserve(plan->steps, &planner->step_capacity, (size_t)plan->step_count + 1,
                                sizeof *steps);
    planner->failed |= !steps;
    if (steps) {
        plan->steps = steps;
        steps[plan->step_count++] = (gs_step){action, node, plan->box_count};
        plan->plain &= action <= GS_DO_YIELD;
    }
}

void gs_emit_box(gs_planner *planner, const gs_box *box) {
    gs_plan *plan = &planner->plan;
    gs_box *boxes =
        gs_reserve(plan->boxes, &planner->box_capacity, (size_t)plan->box_count + 1, sizeof *boxes);
    planner->failed |= !boxes;
    if (boxes) {
        plan->boxes = boxes;
        boxes[plan->box_count++] = *box;
    }
}

bool gs_is_given(const gs_planner *planner, int32_t node) {
    return planner->demand->values[node].flags & (GS_VALUE_ON_DEVICE | GS_VALUE_ON_HOST);
}

bool gs_is_computed(const gs_planner *planner, int32_t node) {
    return !gs_is_given(planner, node) || (planner->demand->values[node].flags & GS_VALUE_JUDGED);
}

bool gs_is_cuttable(const gs_planner *planner, int32_t node) {
    return planner->demand->readings && (planner->demand->values[node].flags & GS_VALUE_CUTTABLE);
}

bool gs_is_alias(const gs_node *node) {
    bool views = node->kind == GS_KIND_RESHAPE || node->kind == GS_KIND_ITEM ||
                 (node->kind == GS_KIND_VIEW && (node->flags & GS_TAG_VIEW));
    return views && node->input_count > 0;
}

static double own_bytes(const gs_planner *planner, int32_t node) {
    const gs_dtype_traits *dtype = gs_dtype((gradsan_dtype)planner->graph->nodes[node].dtype);
    return (double)planner->demand->values[node].elements * (dtype ? (double)dtype->size : 1);
}

double gs_widened_bytes(const gs_planner *planner, int32_t node) {
    const gs_node *own = &planner->graph->nodes[node];
    if (!gs_node_is_floating(own)) {
        return own_bytes(planner, node);
    }
    return (double)planner->demand->values[node].elements * planner->demand->wide_size *
           (gs_dtype((gradsan_dtype)own->dtype)->is_complex ? 2 : 1);
}

static bool is_native(const gs_planner *planner, int32_t node) {
    return planner->demand->values[node].flags & GS_VALUE_NATIVE;
}

double gs_copy_bytes(const gs_planner *planner, int32_t node) {
    return is_native(planner, node) ? own_bytes(planner, node) : gs_widened_bytes(planner, node);
}

double gs_held_bytes(const gs_planner *planner, int32_t node) {
    uint32_t flags = planner->demand->values[node].flags;
    if (flags & (GS_VALUE_ON_DEVICE | GS_VALUE_ON_HOST)) {
        return flags & GS_VALUE_ON_HOST ? own_bytes(planner, node) : 0;
    }
    return gs_copy_bytes(planner, node) * planner->demand->tracks;
}

double gs_converted_bytes(const gs_planner *planner, int32_t reader, int32_t node) {
    double wide = gs_widened_bytes(planner, node);
    return wide == own_bytes(planner, node) || is_native(planner, reader) ? 0 : wide;
}

/* Pooling works out its indices in several tensors of 64-bit integers. */
double gs_scratch_copies(const gs_planner *planner, int32_t node) {
    gs_kind kind = planner->graph->nodes[node].kind;
    return kind == GS_KIND_RANKING ? 8 : !is_native(planner, node) || !gs_is_fusible(kind);
}
