/* Cutting one value into pieces, each of which is made from scratch by the planner's recipe. */
#include <math.h>

#include "memory/planner.h"

#define MOST_HALVINGS 14

/* A cut is worth its cost if it leaves this share of the memory, and worth anything at the other.
 */
#define GOOD_CUT 0.8
#define ANY_CUT 0.99

/* The host gathers a piece that is not consecutive rows, which is slower. */
#define GATHER_COST 25.0

typedef struct cost {
    double peak, work;
} cost;

static bool is_computed(const gs_planner *planner, int32_t place) {
    return place == planner->recipe_count - 1 ||
           planner->slots[planner->recipe[place].node].streamed;
}

static gs_ingredient *input_of(gs_planner *planner, const gs_node *node, int32_t k) {
    return &planner->recipe[planner->slots[gs_inputs(planner->graph, node)[k]].place];
}

static gs_box box_read(gs_planner *planner, gs_ingredient *user, int32_t k) {
    const gs_value *values = planner->demand->values;
    const gs_node *node = &planner->graph->nodes[user->node];
    return gs_box_read(&values[user->node], &user->box, &values[input_of(planner, node, k)->node],
                       &planner->demand->readings[node->first_input + k], k == 0);
}

/* Gives each ingredient the box that its users need of it. */
static void find_boxes(gs_planner *planner, const gs_box *box) {
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        planner->recipe[place].needed = false;
    }
    planner->recipe[planner->recipe_count - 1].box = *box;
    for (int32_t place = planner->recipe_count - 1; place >= 0; place--) {
        gs_ingredient *user = &planner->recipe[place];
        const gs_node *node = &planner->graph->nodes[user->node];
        for (int32_t k = 0; k < node->input_count && is_computed(planner, place); k++) {
            gs_ingredient *input = input_of(planner, node, k);
            gs_box read = box_read(planner, user, k);
            gs_box_join(&planner->demand->values[input->node], &input->box, !input->needed, &read);
            input->last = input->needed ? input->last : place;
            input->needed = true;
        }
    }
}

static double transfer_cost(const gs_value *value, const gs_box *box, double bytes) {
    bool spread = false;
    for (int32_t axis = 0; axis < value->rank; axis++) {
        int64_t extent = box->stop[axis] - box->start[axis];
        if (spread && extent < value->shape[axis]) {
            return bytes * GS_HOST_COST * GATHER_COST;
        }
        spread |= extent > 1;
    }
    return bytes * GS_HOST_COST;
}

/* Counts the cost of one operator. `live` is the bytes of the pieces that are held. */
static void compute(gs_planner *planner, int32_t place, bool emit, double *live, cost *total) {
    gs_ingredient *own = &planner->recipe[place];
    const gs_value *values = planner->demand->values;
    const gs_node *node = &planner->graph->nodes[own->node];
    double copy = gs_copy_bytes(planner, own->node) * gs_box_share(&values[own->node], &own->box);
    double scratch = copy * gs_scratch_copies(planner, own->node);
    total->work += GS_LAUNCH_BYTES * (planner->demand->tracks + 0.5);
    if (emit) {
        gs_emit(planner, GS_DO_PIECE, own->node);
        gs_emit_box(planner, &own->box);
    }
    for (int32_t k = 0; k < node->input_count; k++) {
        int32_t input = input_of(planner, node, k)->node;
        gs_box read = box_read(planner, own, k);
        double share = gs_box_share(&values[input], &read);
        scratch += gs_converted_bytes(planner, own->node, input) * share;
        total->work += gs_is_alias(node) ? 0 : gs_copy_bytes(planner, input) * share;
        if (emit) {
            gs_emit_box(planner, &read);
        }
    }
    if (gs_is_alias(node)) {
        own->bytes = input_of(planner, node, 0)->bytes; /* which it keeps alive */
    } else {
        own->bytes = copy * planner->demand->tracks;
        total->work += own->bytes;
        total->peak = fmax(total->peak, *live + own->bytes + scratch);
    }
    *live += own->bytes;
    for (int32_t k = 0; k < node->input_count; k++) {
        gs_ingredient *input = input_of(planner, node, k);
        if (input->last == place && !planner->slots[input->node].on_device) {
            input->last = GS_NONE;
            *live -= input->bytes;
            if (emit) {
                gs_emit(planner, GS_DO_DROP, input->node);
            }
        }
    }
}

static cost make_piece(gs_planner *planner, const gs_cutting *cutting, const gs_box *box,
                       bool emit) {
    find_boxes(planner, box);
    cost total = {0};
    double live = 0;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        gs_ingredient *own = &planner->recipe[place];
        const gs_value *value = &planner->demand->values[own->node];
        own->bytes = 0;
        if (is_computed(planner, place)) {
            compute(planner, place, emit, &live, &total);
        } else if (!planner->slots[own->node].on_device) {
            own->bytes = gs_held_bytes(planner, own->node) * gs_box_share(value, &own->box);
            live += own->bytes;
            total.peak = fmax(total.peak, live);
            total.work += transfer_cost(value, &own->box, own->bytes);
            if (emit) {
                gs_emit(planner, GS_DO_FETCH, own->node);
                gs_emit_box(planner, &own->box);
            }
        }
    }
    const gs_ingredient *made = &planner->recipe[planner->recipe_count - 1];
    if (cutting->finish == GS_DO_WRITE_TO_HOST) {
        total.work += transfer_cost(&planner->demand->values[made->node], box, made->bytes);
    }
    if (emit) {
        gs_emit(planner, cutting->finish, made->node);
        gs_emit_box(planner, box); /* The piece of a reshape may be larger. */
        gs_emit(planner, GS_DO_DROP, made->node);
    }
    return total;
}

/* The longest row, shorter than `length`, of axes that some ingredient has in place of one axis of
 * this extent. A piece that ends inside such a row needs all of it. */
static int64_t row_length(const gs_planner *planner, int64_t extent, int64_t length) {
    int64_t longest = 1;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        const gs_value *value = &planner->demand->values[planner->recipe[place].node];
        for (int32_t last = 1; last < value->rank && value->elements; last++) {
            int64_t size = 1;
            int64_t row = 1;
            for (int32_t axis = last; axis >= 0 && size < extent; axis--) {
                row = size < length ? size : row;
                size *= value->shape[axis];
            }
            longest = size == extent && row > longest ? row : longest;
        }
    }
    return longest;
}

static void halve(const gs_planner *planner, const gs_value *value, const gs_box *box, int32_t axis,
                  gs_box halves[2]) {
    int64_t length = box->stop[axis] - box->start[axis];
    int64_t row = row_length(planner, value->shape[axis], length);
    int64_t middle = (box->start[axis] + length / 2 + row / 2) / row * row;
    if (middle <= box->start[axis] || middle >= box->stop[axis]) {
        middle = box->start[axis] + length / 2;
    }
    halves[0] = halves[1] = *box;
    halves[0].stop[axis] = halves[1].start[axis] = middle;
}

/* The cheapest good cut, or else the one that leaves least. False if none gains anything. */
static bool choose_cut(gs_planner *planner, const gs_cutting *cutting, const gs_box *box,
                       double peak, gs_box chosen[2]) {
    const gs_value *value =
        &planner->demand->values[planner->recipe[planner->recipe_count - 1].node];
    cost best = {ANY_CUT * peak, INFINITY};
    /* A part of a sum cannot be judged. */
    int32_t axes = cutting->finish == GS_DO_YIELD_PIECE ? value->rank : value->axes;
    for (int32_t axis = 0; axis < axes; axis++) {
        if (value->uncut >> axis & 1 || box->stop[axis] - box->start[axis] < 2) {
            continue;
        }
        gs_box halves[2];
        halve(planner, value, box, axis, halves);
        cost first = make_piece(planner, cutting, &halves[0], false);
        cost second = make_piece(planner, cutting, &halves[1], false);
        cost both = {fmax(first.peak, second.peak), first.work + second.work};
        bool good = fmax(both.peak, best.peak) <= GOOD_CUT * peak;
        if (good ? both.work < best.work : both.peak < best.peak) {
            best = both;
            chosen[0] = halves[0];
            chosen[1] = halves[1];
        }
    }
    return best.work < INFINITY;
}

void gs_cut_into_pieces(gs_planner *planner, gs_cutting *cutting) {
    struct {
        gs_box box;
        int halvings;
    } stack[MOST_HALVINGS + 1];
    int32_t node = planner->recipe[planner->recipe_count - 1].node;
    stack[0].box = gs_whole_box(&planner->demand->values[node]);
    stack[0].halvings = 0;
    cutting->peak = cutting->work = 0;
    for (int depth = 1; depth > 0 && planner->plan.work + cutting->work <= planner->most_work;) {
        gs_box box = stack[--depth].box;
        int halvings = stack[depth].halvings;
        cost whole = make_piece(planner, cutting, &box, false);
        gs_box halves[2];
        if (whole.peak > cutting->budget && halvings < MOST_HALVINGS &&
            choose_cut(planner, cutting, &box, whole.peak, halves)) {
            /* The first half is made first, so a sum starts with the part that starts at 0. */
            for (int half = 1; half >= 0; half--) {
                stack[depth].box = halves[half];
                stack[depth++].halvings = halvings + 1;
            }
            continue;
        }
        if (cutting->emit) {
            make_piece(planner, cutting, &box, true);
        }
        cutting->peak = fmax(cutting->peak, whole.peak);
        cutting->work += whole.work;
    }
}
