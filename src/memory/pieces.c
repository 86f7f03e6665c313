/* Cutting values into pieces, each of which is made from scratch by the planner's recipe. */
#include <math.h>

#include "memory/planner.h"

#define MOST_HALVINGS 14

/* Products are several times slower on rows that are not a multiple of a few elements long. */
#define ALIGNMENT INT64_C(16)

/* A cut is worth its cost if it leaves this share of the memory, and worth anything at the other.
 */
#define GOOD_CUT 0.8
#define ANY_CUT 0.99

/* Pieces are not all alike, since they end where rows do. */
#define SPARE_PIECES 1.05

/* The host gathers a piece that is not consecutive rows, which is slower. */
#define GATHER_COST 25.0

typedef struct cost {
    double peak, work;
} cost;

/* A box of each of the first `count` targets. */
typedef struct piece {
    gs_box boxes[GS_MOST_TARGETS];
    int32_t count, halvings;
    double share; /* of a half: what it has of the whole */
} piece;

static bool is_computed(const gs_planner *planner, const gs_ingredient *own) {
    return own->needed && (own->target != GS_NONE || planner->slots[own->node].streamed);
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
static void find_boxes(gs_planner *planner, const piece *wanted) {
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        gs_ingredient *own = &planner->recipe[place];
        own->needed = own->target != GS_NONE && own->target < wanted->count;
        if (own->needed) {
            own->box = wanted->boxes[own->target];
        }
    }
    for (int32_t place = planner->recipe_count - 1; place >= 0; place--) {
        gs_ingredient *user = &planner->recipe[place];
        const gs_node *node = &planner->graph->nodes[user->node];
        for (int32_t k = 0; k < node->input_count && is_computed(planner, user); k++) {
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

/* Returns the bytes that are freed. */
static double drop(gs_planner *planner, const gs_ingredient *own, bool emit) {
    gs_ingredient *holder = &planner->recipe[own->holder];
    if (emit) {
        gs_emit(planner, GS_DO_DROP, own->node);
    }
    return --holder->sharers ? 0 : holder->bytes;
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
        own->holder = input_of(planner, node, 0)->holder;
        planner->recipe[own->holder].sharers++;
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
            *live -= drop(planner, input, emit);
        }
    }
}

static bool is_part_of_a_sum(const gs_value *value, const gs_box *box) {
    for (int32_t axis = value->rank; axis < value->axes; axis++) {
        if (box->stop[axis] - box->start[axis] < value->shape[axis]) {
            return true;
        }
    }
    return false;
}

/* Counts the cost of what is done with a target's piece. */
static void deliver(gs_planner *planner, const gs_ingredient *made, gs_action finish,
                    const gs_box *box, cost *total) {
    const gs_value *value = &planner->demand->values[made->node];
    double bytes = planner->recipe[made->holder].bytes;
    if (finish == GS_DO_WRITE_TO_HOST) {
        total->work += transfer_cost(value, box, bytes);
    } else if (finish == GS_DO_WRITE && is_part_of_a_sum(value, box)) {
        total->work += GS_LAUNCH_BYTES + bytes +
                       2 * gs_widened_bytes(planner, made->node) * gs_box_share(value, box);
    } else if (finish == GS_DO_WRITE && gs_box_share(value, box) < 1) {
        total->work += GS_LAUNCH_BYTES + 2 * bytes;
    }
}

/* A sum is put together in wide floats, which may be more than has been reserved for it. */
static double bytes_for_sums(const gs_planner *planner, const gs_cutting *cutting,
                             const piece *wanted) {
    double bytes = 0;
    for (int32_t k = 0; k < wanted->count; k++) {
        int32_t node = cutting->targets[k].node;
        if (cutting->targets[k].finish == GS_DO_WRITE &&
            is_part_of_a_sum(&planner->demand->values[node], &wanted->boxes[k])) {
            bytes += gs_widened_bytes(planner, node) - gs_copy_bytes(planner, node);
        }
    }
    return bytes;
}

static cost make_piece(gs_planner *planner, const gs_cutting *cutting, const piece *wanted,
                       bool emit) {
    find_boxes(planner, wanted);
    cost total = {0};
    double live = 0;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        gs_ingredient *own = &planner->recipe[place];
        const gs_value *value = &planner->demand->values[own->node];
        own->bytes = 0;
        own->holder = place;
        own->sharers = 1;
        if (is_computed(planner, own)) {
            compute(planner, place, emit, &live, &total);
        } else if (own->needed && !planner->slots[own->node].on_device) {
            own->bytes = gs_held_bytes(planner, own->node) * gs_box_share(value, &own->box);
            live += own->bytes;
            total.peak = fmax(total.peak, live);
            total.work += transfer_cost(value, &own->box, own->bytes);
            if (emit) {
                gs_emit(planner, GS_DO_FETCH, own->node);
                gs_emit_box(planner, &own->box);
            }
        }
        if (own->needed && own->target != GS_NONE) {
            gs_action finish = cutting->targets[own->target].finish;
            const gs_box *box = &wanted->boxes[own->target]; /* A reshape's piece may be larger. */
            deliver(planner, own, finish, box, &total);
            if (emit) {
                gs_emit(planner, finish, own->node);
                gs_emit_box(planner, box);
            }
            live -= drop(planner, own, emit);
        }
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

/* Cuts the box of one more target, and gives each half a part. False if it cannot be cut along that
 * axis. */
static bool halve(const gs_planner *planner, const gs_cutting *cutting, const piece *whole,
                  int32_t axis, piece halves[2]) {
    int32_t target = halves[0].count;
    const gs_value *value = &planner->demand->values[cutting->targets[target].node];
    const gs_box *box = &whole->boxes[target];
    int64_t length = box->stop[axis] - box->start[axis];
    /* A part of a sum cannot be judged. */
    int32_t axes = cutting->targets[target].finish == GS_DO_YIELD_PIECE ? value->rank : value->axes;
    if (axis >= axes || value->uncut >> axis & 1 || length < 2) {
        return false;
    }
    int64_t row = row_length(planner, value->shape[axis], length);
    row = row == 1 && length >= 8 * ALIGNMENT ? ALIGNMENT : row;
    int64_t first = (int64_t)(halves[0].share * (double)length);
    int64_t middle = (box->start[axis] + first + row / 2) / row * row;
    if (middle <= box->start[axis] || middle >= box->stop[axis]) {
        middle = box->start[axis] + length / 2;
    }
    halves[0].boxes[target] = halves[1].boxes[target] = *box;
    halves[0].boxes[target].stop[axis] = halves[1].boxes[target].start[axis] = middle;
    halves[0].count = halves[1].count = target + 1;
    return true;
}

/* Cuts the next target so that it needs least beyond what the others do. */
static bool halve_alike(gs_planner *planner, const gs_cutting *cutting, const piece *whole,
                        piece halves[2]) {
    const piece before[2] = {halves[0], halves[1]};
    double least = INFINITY;
    for (int32_t axis = 0; axis < GS_BOX_RANK; axis++) {
        piece tried[2] = {before[0], before[1]};
        double work = halve(planner, cutting, whole, axis, tried)
                          ? make_piece(planner, cutting, &tried[0], false).work
                          : INFINITY;
        if (work < least) {
            least = work;
            halves[0] = tried[0];
            halves[1] = tried[1];
        }
    }
    return least < INFINITY;
}

/* The cheapest good cut, or else the one that leaves least. False if none gains anything. */
static bool choose_cut(gs_planner *planner, const gs_cutting *cutting, const piece *whole,
                       double peak, double share, piece chosen[2]) {
    cost best = {ANY_CUT * peak, INFINITY};
    for (int32_t axis = 0; axis < GS_BOX_RANK; axis++) {
        piece halves[2] = {{.halvings = whole->halvings + 1, .share = share},
                           {.halvings = whole->halvings + 1}};
        bool is_cut = halve(planner, cutting, whole, axis, halves);
        while (is_cut && halves[0].count < whole->count) {
            is_cut = halve_alike(planner, cutting, whole, halves);
        }
        if (!is_cut) {
            continue;
        }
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

/* No cut makes the sums smaller, so pieces get a part of the budget in any case. */
static double left_beside(const gs_cutting *cutting, double sums) {
    return fmax(cutting->budget - sums, cutting->budget / 2);
}

/* Halves it, unless an odd number of pieces would do. */
static bool cut_in_two(gs_planner *planner, const gs_cutting *cutting, const piece *whole,
                       double peak, piece halves[2]) {
    if (!choose_cut(planner, cutting, whole, peak, 0.5, halves)) {
        return false;
    }
    double divisible = 2 * (peak - make_piece(planner, cutting, &halves[1], false).peak);
    double left = left_beside(cutting, bytes_for_sums(planner, cutting, &halves[1]));
    double pieces = ceil(SPARE_PIECES * divisible / (left - (peak - divisible)));
    if (pieces > 2 && fmod(pieces, 2) == 1) {
        choose_cut(planner, cutting, whole, peak, (pieces - 1) / 2 / pieces, halves);
    }
    return true;
}

void gs_cut_into_pieces(gs_planner *planner, gs_cutting *cutting) {
    piece stack[MOST_HALVINGS + 1] = {{.count = cutting->count}};
    for (int32_t k = 0; k < cutting->count; k++) {
        stack[0].boxes[k] = gs_whole_box(&planner->demand->values[cutting->targets[k].node]);
    }
    cutting->peak = cutting->work = 0;
    for (int depth = 1; depth > 0 && planner->plan.work + cutting->work <= planner->most_work;) {
        piece next = stack[--depth], halves[2];
        cost whole = make_piece(planner, cutting, &next, false);
        double sums = bytes_for_sums(planner, cutting, &next);
        if (whole.peak > left_beside(cutting, sums) && next.halvings < MOST_HALVINGS &&
            cut_in_two(planner, cutting, &next, whole.peak, halves)) {
            /* The first half is made first, so a sum starts with the part that starts at 0. */
            stack[depth++] = halves[1];
            stack[depth++] = halves[0];
            continue;
        }
        if (cutting->emit) {
            make_piece(planner, cutting, &next, true);
        }
        cutting->peak = fmax(cutting->peak, whole.peak + sums);
        cutting->work += whole.work;
        if (cutting->count > 1 && cutting->peak > cutting->budget) {
            return;
        }
    }
}
