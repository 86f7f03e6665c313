/* Walks through a schedule, and keeps account of what is on the device. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "memory/planner.h"

/* Shares of the budget: what a value may take and still be read whole on the device; what a root
 * may take and still be put together there, which lets it be summed in parts; what is cleared for
 * pieces; and what they get even if that passes the limit. */
#define READ_WHOLE 0.4
#define SMALL_ROOT 0.06
#define FOR_PIECES 0.3
#define LEAST_FOR_PIECES 0.06

typedef struct walk {
    gs_planner planner;
    int32_t now;
    double budget, resident, peak;
} walk;

/* ---- The device's account ---- */

static void hold(walk *at, int32_t node, int32_t holder, double bytes) {
    gs_slot *slots = at->planner.slots;
    slots[node].on_device = true;
    slots[node].holder = holder;
    slots[holder].sharers++;
    slots[holder].busy_at = at->now;
    if (holder == node) {
        slots[node].held = (int64_t)bytes;
        at->resident += (double)slots[node].held;
        at->peak = fmax(at->peak, at->resident);
    }
}

static void let_go(walk *at, int32_t node, gs_action action) {
    gs_slot *slot = &at->planner.slots[node];
    gs_emit(&at->planner, action, node);
    if (slot->on_device && --at->planner.slots[slot->holder].sharers == 0) {
        at->resident -= (double)at->planner.slots[slot->holder].held;
    }
    if (action == GS_DO_STORE && !slot->on_host && !gs_is_given(&at->planner, node)) {
        at->planner.plan.work += GS_HOST_COST * gs_held_bytes(&at->planner, node);
    }
    slot->on_device = false;
    slot->on_host = action == GS_DO_STORE;
}

/* Stores what is largest and lives longest, until `bytes` are free or nothing else can go. */
static void clear(walk *at, double bytes) {
    const gs_slot *slots = at->planner.slots;
    while (at->resident + bytes > at->budget) {
        int32_t victim = GS_NONE;
        double most = 0;
        for (int32_t i = 0; i < at->now; i++) {
            const gs_slot *slot = &slots[at->planner.order[i]];
            if (slot->on_device && slots[slot->holder].busy_at != at->now) {
                double gain = (double)slots[slot->holder].held * (slot->last - at->now + 1);
                victim = gain > most ? slot->holder : victim;
                most = fmax(most, gain);
            }
        }
        /* Small change is not worth a transfer. */
        if (victim == GS_NONE || (double)slots[victim].held < at->budget / 4096) {
            return;
        }
        for (int32_t i = 0; i < at->now; i++) {
            if (slots[at->planner.order[i]].on_device &&
                slots[at->planner.order[i]].holder == victim) {
                let_go(at, at->planner.order[i], GS_DO_STORE);
            }
        }
    }
}

static void load(walk *at, int32_t node) {
    if (!at->planner.slots[node].on_device) {
        double bytes = gs_held_bytes(&at->planner, node);
        clear(at, bytes);
        gs_emit(&at->planner, GS_DO_LOAD, node);
        at->planner.plan.work += GS_HOST_COST * bytes;
        hold(at, node, node, bytes);
    }
}

static bool can_be_read_whole(const walk *at, int32_t node) {
    return at->planner.slots[node].on_device ||
           gs_held_bytes(&at->planner, node) <= READ_WHOLE * at->budget;
}

/* ---- Making values ---- */

static int by_node(const void *first, const void *second) {
    return ((const gs_ingredient *)first)->node - ((const gs_ingredient *)second)->node;
}

static void add_ingredient(gs_planner *planner, int32_t node, int32_t target) {
    if (planner->slots[node].place == GS_NONE) {
        planner->slots[node].place = planner->recipe_count;
        planner->recipe[planner->recipe_count++] = (gs_ingredient){.node = node, .target = target};
    }
}

/* The `count` values from position `first`, the streamed values that they come from, and what those
 * read. Returns whether any of them is large. */
static bool gather_recipe(walk *at, int32_t first, int32_t count) {
    gs_planner *planner = &at->planner;
    gs_slot *slots = planner->slots;
    bool large = false;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        slots[planner->recipe[place].node].place = GS_NONE;
    }
    planner->recipe_count = 0;
    at->now = first + count - 1;
    for (int32_t target = 0; target < count; target++) {
        add_ingredient(planner, planner->order[first + target], target);
    }
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        int32_t index = planner->recipe[place].node;
        const gs_node *node = &planner->graph->nodes[index];
        large |= slots[index].large;
        if (slots[index].on_device) {
            slots[slots[index].holder].busy_at = at->now;
        }
        for (int32_t k = 0; (place < count || slots[index].streamed) && k < node->input_count;
             k++) {
            add_ingredient(planner, gs_inputs(planner->graph, node)[k], GS_NONE);
        }
    }
    qsort(planner->recipe, (size_t)planner->recipe_count, sizeof *planner->recipe, by_node);
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        slots[planner->recipe[place].node].place = place;
    }
    return large;
}

static double whole_bytes(const walk *at, int32_t node) {
    return gs_copy_bytes(&at->planner, node) * at->planner.demand->tracks;
}

/* These two are for a recipe of one operator. */
static double scratch_bytes(const gs_planner *planner, int32_t index) {
    double bytes = gs_copy_bytes(planner, index) * gs_scratch_copies(planner, index);
    for (int32_t place = 0; place < planner->recipe_count - 1; place++) {
        bytes += gs_converted_bytes(planner, index, planner->recipe[place].node);
    }
    return bytes;
}

static double read_bytes(const gs_planner *planner) {
    double bytes = 0;
    for (int32_t place = 0; place < planner->recipe_count - 1; place++) {
        bytes += gs_held_bytes(planner, planner->recipe[place].node);
    }
    return bytes;
}

static void run_whole(walk *at, int32_t index) {
    gs_planner *planner = &at->planner;
    const gs_node *node = &planner->graph->nodes[index];
    int32_t base = gs_operand(planner->graph, node);
    bool alias = gs_is_alias(node);
    double own = alias ? 0 : whole_bytes(at, index);
    double scratch = alias ? 0 : scratch_bytes(planner, index);
    double read = alias ? 0 : read_bytes(planner);
    bool too_large = own + scratch + read > (double)planner->demand->limit;
    if (alias ? !can_be_read_whole(at, base)
              : too_large && (planner->demand->values[index].flags & GS_VALUE_PORTABLE)) {
        gs_emit(planner, GS_DO_RUN_ON_HOST, index);
        planner->plan.work += GS_LAUNCH_BYTES + 2 * GS_HOST_COST * (own + read);
        planner->slots[index].on_host = true;
        return;
    }
    for (int32_t place = 0; place < planner->recipe_count - 1; place++) {
        load(at, planner->recipe[place].node);
    }
    clear(at, own + scratch);
    at->peak = fmax(at->peak, at->resident + own + scratch);
    gs_emit(planner, GS_DO_RUN, index);
    planner->plan.work += GS_LAUNCH_BYTES * planner->demand->tracks + own + read;
    hold(at, index, alias ? planner->slots[base].holder : index, own);
}

/* What the wholes take on the device. */
static double reserved_by(const walk *at, const gs_cutting *cutting) {
    double bytes = 0;
    for (const gs_target *one = cutting->targets; one < cutting->targets + cutting->count; one++) {
        bytes += one->finish == GS_DO_WRITE ? whole_bytes(at, one->node) : 0;
    }
    return bytes;
}

/* Works out its figures. Returns the bytes that it takes in all. */
static double try_cutting(walk *at, gs_cutting *cutting) {
    double taken = at->resident + reserved_by(at, cutting);
    double left = (double)at->planner.demand->limit - taken;
    double least = fmax(fmin(FOR_PIECES * at->budget, left), LEAST_FOR_PIECES * at->budget);
    cutting->budget = fmax(at->budget - taken, least);
    gs_cut_into_pieces(&at->planner, cutting);
    return cutting->peak + reserved_by(at, cutting);
}

static gs_action way_to_write(const walk *at, int32_t node) {
    bool fits = whole_bytes(at, node) <= GS_KEPT_WHOLE * at->budget;
    return fits ? GS_DO_WRITE : GS_DO_WRITE_TO_HOST;
}

static void load_ingredients(walk *at) {
    const gs_planner *planner = &at->planner;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        int32_t input = planner->recipe[place].node;
        if (planner->recipe[place].target == GS_NONE && !planner->slots[input].streamed &&
            can_be_read_whole(at, input)) {
            load(at, input);
        }
    }
}

static void run_in_pieces(walk *at, gs_cutting *cutting) {
    gs_planner *planner = &at->planner;
    clear(at, cutting->peak + reserved_by(at, cutting));
    cutting->emit = true;
    gs_cut_into_pieces(planner, cutting);
    planner->plan.work += cutting->work;
    for (const gs_target *one = cutting->targets; one < cutting->targets + cutting->count; one++) {
        if (one->finish != GS_DO_YIELD_PIECE) {
            gs_emit(planner, GS_DO_CLOSE, one->node);
            planner->slots[one->node].on_host = one->finish == GS_DO_WRITE_TO_HOST;
        }
        if (one->finish == GS_DO_WRITE) {
            hold(at, one->node, one->node, whole_bytes(at, one->node));
        }
    }
    at->peak = fmax(at->peak, at->resident + cutting->peak);
}

/* As try_cutting. The whole goes to the host after all if it leaves too little for the pieces. */
static double try_writing(walk *at, gs_cutting *cutting) {
    double bytes = try_cutting(at, cutting);
    if (cutting->targets[0].finish != GS_DO_WRITE || at->resident + bytes <= at->budget) {
        return bytes;
    }
    gs_cutting away = {.targets = {{cutting->targets[0].node, GS_DO_WRITE_TO_HOST}}, .count = 1};
    double less = try_cutting(at, &away);
    bool fits = at->resident + bytes <= (double)at->planner.demand->limit;
    if (less >= bytes || (fits && cutting->work <= away.work)) {
        return bytes;
    }
    *cutting = away;
    return less;
}

static void run_alone_in_pieces(walk *at, int32_t index) {
    load_ingredients(at);
    gs_cutting judged = {.targets = {{index, GS_DO_YIELD_PIECE}}, .count = 1};
    gs_cutting written = {.targets = {{index, way_to_write(at, index)}}, .count = 1};
    bool only_judged = gs_is_only_judged(&at->planner, index);
    clear(at, FOR_PIECES * at->budget + (only_judged ? 0 : reserved_by(at, &written)));
    double bytes = only_judged ? try_cutting(at, &judged) : INFINITY;
    bool writes = bytes > judged.budget && try_writing(at, &written) < bytes;
    run_in_pieces(at, writes ? &written : &judged);
}

/* Returns false if they cannot be cut alike into pieces that fit. */
static bool run_together(walk *at, int32_t first, int32_t count) {
    gs_cutting cutting = {.count = count};
    for (int32_t k = 0; k < count; k++) {
        int32_t index = at->planner.order[first + k];
        bool is_small = whole_bytes(at, index) <= SMALL_ROOT * at->budget;
        bool yields = gs_is_only_judged(&at->planner, index) && !is_small;
        cutting.targets[k] = (gs_target){index, yields ? GS_DO_YIELD_PIECE : GS_DO_WRITE};
    }
    if (reserved_by(at, &cutting) > GS_KEPT_WHOLE * at->budget) {
        return false;
    }
    load_ingredients(at);
    clear(at, FOR_PIECES * at->budget + reserved_by(at, &cutting));
    double bytes = try_cutting(at, &cutting);
    if (cutting.peak > cutting.budget || at->resident + bytes > (double)at->planner.demand->limit) {
        return false;
    }
    run_in_pieces(at, &cutting);
    return true;
}

/* An operator with several results gains only its scratch from a cut, and pays with a copy. */
static bool is_better_whole(const walk *at, int32_t index) {
    const gs_planner *planner = &at->planner;
    return (planner->demand->values[index].flags & GS_VALUE_SEVERAL) &&
           planner->slots[index].depth == 1 &&
           whole_bytes(at, index) + scratch_bytes(planner, index) + read_bytes(planner) <=
               at->budget;
}

static void run_alone(walk *at, int32_t index, bool is_large) {
    const gs_planner *planner = &at->planner;
    const gs_node *node = &planner->graph->nodes[index];
    int32_t base = gs_operand(planner->graph, node);
    bool mere_view =
        gs_is_alias(node) && !planner->slots[base].streamed && can_be_read_whole(at, base);
    if (is_large && gs_is_cuttable(planner, index) && !mere_view && !is_better_whole(at, index)) {
        run_alone_in_pieces(at, index);
    } else {
        run_whole(at, index);
    }
}

/* Yields the roots that the recipe has left whole, and frees what has had its last use. */
static void finish_recipe(walk *at) {
    gs_planner *planner = &at->planner;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        int32_t index = planner->recipe[place].node;
        const gs_slot *slot = &planner->slots[index];
        bool is_whole = slot->on_device || slot->on_host;
        if (planner->recipe[place].target != GS_NONE && slot->root && is_whole) {
            gs_emit(planner, GS_DO_YIELD, index);
        }
    }
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        int32_t index = planner->recipe[place].node;
        const gs_slot *slot = &planner->slots[index];
        bool replaced = planner->recipe[place].target != GS_NONE &&
                        (gs_is_given(planner, index) || slot->streamed);
        if ((slot->on_device || slot->on_host) && (slot->last <= at->now || replaced)) {
            let_go(at, index, GS_DO_FREE);
        }
    }
}

/* The value at the present position, and as many of its siblings as can be made with it. */
static void make(walk *at) {
    int32_t first = at->now, index = at->planner.order[first];
    for (int32_t count = 1 + at->planner.slots[index].siblings;; count--) {
        bool is_large = gather_recipe(at, first, count);
        if (count == 1) {
            run_alone(at, index, is_large);
            break;
        }
        if (run_together(at, first, count)) {
            break;
        }
    }
    finish_recipe(at);
}

static void walk_through(walk *at, const int32_t *schedule, const gs_strategy *how) {
    gs_planner *planner = &at->planner;
    for (int32_t i = 0; i < planner->graph->node_count; i++) {
        planner->slots[i] = (gs_slot){.place = GS_NONE, .busy_at = GS_NONE};
    }
    for (int32_t r = 0; r < planner->demand->root_count; r++) {
        planner->slots[planner->demand->roots[r]].root = true;
    }
    memcpy(planner->order, schedule, (size_t)planner->length * sizeof *planner->order);
    gs_choose_streams(planner, how, at->budget);
    for (at->now = 0; at->now < at->planner.length && planner->plan.work <= planner->most_work;
         at->now++) {
        int32_t index = at->planner.order[at->now];
        const gs_slot *slot = &planner->slots[index];
        if (gs_is_computed(&at->planner, index) && (slot->root || !slot->streamed)) {
            make(at);
        } else if (slot->root) {
            if (can_be_read_whole(at, index)) {
                load(at, index);
            }
            gs_emit(planner, GS_DO_YIELD, index);
            let_go(at, index, GS_DO_FREE);
        }
    }
    planner->plan.peak = (int64_t)at->peak;
    planner->plan.refused = planner->plan.work > planner->most_work;
}

gs_planner gs_walk(const gs_planner *start, const int32_t *schedule, const gs_strategy *how) {
    walk at = {.planner = *start, .budget = fmax((double)start->demand->budget, 1)};
    walk_through(&at, schedule, how);
    return at.planner;
}
