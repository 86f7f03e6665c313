/* Walks through a schedule, and keeps account of what is on the device. */
#include <math.h>
#include <stdlib.h>

#include "graph/schedule.h"
#include "memory/planner.h"

/* A value that takes more operators than this from held ones is held itself. */
#define DEEPEST_RECIPE 64

/* Shares of the budget: what a value may take and still be read, or written, whole on the device;
 * what is cleared for pieces; and what they get even if that passes the limit. */
#define READ_WHOLE 0.4
#define WRITTEN_WHOLE 0.5
#define FOR_PIECES 0.3
#define LEAST_FOR_PIECES 0.06

#define EXCESS_POWER 6

/* A value with several readers is held if it is made from this many times its bytes of held ones.
 */
#define KEPT_FOR_NOTHING 1.5

/* A constant counts as large from this share of another value's size. */
#define CONSTANT_SHARE 0.25

typedef struct strategy {
    double large;       /* the share of the budget above which a value counts as large */
    int32_t held_depth; /* one with several readers is held if it takes so many operators */
} strategy;

/* In the order in which they are tried. */
static const strategy STRATEGIES[] = {{INFINITY, DEEPEST_RECIPE},
                                      {1.0 / 4, DEEPEST_RECIPE},
                                      {1.0 / 4, 8},
                                      {1.0 / 8, DEEPEST_RECIPE},
                                      {1.0 / 8, 8},
                                      {1.0 / 16, DEEPEST_RECIPE},
                                      {1.0 / 16, 8},
                                      {1.0 / 64, DEEPEST_RECIPE}};

typedef struct walk {
    gs_planner planner;
    const int32_t *order;
    int32_t length, now;
    double budget, resident, peak;
} walk;

static uint32_t flags_of(const walk *at, int32_t node) {
    return at->planner.demand->values[node].flags;
}

static bool is_given(const walk *at, int32_t node) {
    return flags_of(at, node) & (GS_VALUE_ON_DEVICE | GS_VALUE_ON_HOST);
}

static bool is_computed(const walk *at, int32_t node) {
    return !is_given(at, node) || (flags_of(at, node) & GS_VALUE_JUDGED);
}

static bool is_cuttable(const walk *at, int32_t node) {
    return at->planner.demand->readings && (flags_of(at, node) & GS_VALUE_CUTTABLE);
}

/* ---- Which values are streamed, and how long the others live ---- */

static void choose_streamed(walk *at, const strategy *how) {
    double threshold = how->large * at->budget;
    const gs_graph *graph = at->planner.graph;
    gs_slot *slots = at->planner.slots;
    for (int32_t i = 0; i < at->length; i++) {
        const gs_node *node = &graph->nodes[at->order[i]];
        for (int32_t k = 0; is_computed(at, at->order[i]) && k < node->input_count; k++) {
            slots[gs_inputs(graph, node)[k]].needed_whole |= !is_cuttable(at, at->order[i]);
            slots[gs_inputs(graph, node)[k]].readers++;
        }
    }
    for (int32_t i = 0; i < at->length; i++) {
        int32_t index = at->order[i];
        const gs_node *node = &graph->nodes[index];
        gs_slot *slot = &slots[index];
        double bytes = gs_copy_bytes(&at->planner, index);
        bool shrinks = false; /* A sum of a larger value is cheaper to hold than to make again. */
        slot->depth = 1;
        for (int32_t k = 0; k < node->input_count; k++) {
            int32_t input = gs_inputs(graph, node)[k];
            slot->depth += slots[input].streamed ? slots[input].depth : 0;
            slot->kept +=
                slots[input].streamed ? slots[input].kept : gs_held_bytes(&at->planner, input);
            shrinks |= slots[input].streamed && gs_copy_bytes(&at->planner, input) > bytes &&
                       (node->kind == GS_KIND_PRODUCT || gs_is_reduction(node->kind));
        }
        double held = bytes * at->planner.demand->tracks;
        /* As along a residual connection, streaming it would keep more alive than it saves. */
        bool is_dear = slot->kept >= KEPT_FOR_NOTHING * held;
        is_dear |= slot->depth >= how->held_depth;
        shrinks |= slot->readers > 1 && is_dear && held <= WRITTEN_WHOLE * at->budget;
        /* Zeros that many layers share are made again sooner than they are fetched. */
        slot->large = held > (node->input_count ? threshold : threshold * CONSTANT_SHARE);
        slot->needed_whole |= (flags_of(at, index) & (GS_VALUE_SEVERAL | GS_VALUE_WHOLE)) != 0;
        slot->streamed = slot->large && is_cuttable(at, index) && !is_given(at, index) &&
                         !slot->needed_whole && !shrinks && slot->depth <= DEEPEST_RECIPE;
    }
}

static void find_last_uses(walk *at) {
    const gs_graph *graph = at->planner.graph;
    gs_slot *slots = at->planner.slots;
    for (int32_t i = at->length - 1; i >= 0; i--) {
        const gs_node *node = &graph->nodes[at->order[i]];
        gs_slot *slot = &slots[at->order[i]];
        slot->last = slot->last > i ? slot->last : i;
        int32_t reads_until = slot->streamed ? slot->last : i;
        for (int32_t k = 0; is_computed(at, at->order[i]) && k < node->input_count; k++) {
            gs_slot *input = &slots[gs_inputs(graph, node)[k]];
            input->last = input->last > reads_until ? input->last : reads_until;
        }
    }
}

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
    if (action == GS_DO_STORE && !slot->on_host && !is_given(at, node)) {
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
            const gs_slot *slot = &slots[at->order[i]];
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
            if (slots[at->order[i]].on_device && slots[at->order[i]].holder == victim) {
                let_go(at, at->order[i], GS_DO_STORE);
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

/* ---- Making one value ---- */

static int by_node(const void *first, const void *second) {
    return ((const gs_ingredient *)first)->node - ((const gs_ingredient *)second)->node;
}

/* The value, the streamed values that it comes from, and what those read. Returns whether any of
 * them is large. */
static bool gather_recipe(walk *at, int32_t wanted) {
    gs_planner *planner = &at->planner;
    gs_slot *slots = planner->slots;
    bool large = false;
    planner->recipe[0].node = wanted;
    planner->recipe_count = 1;
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        int32_t index = planner->recipe[place].node;
        const gs_node *node = &planner->graph->nodes[index];
        large |= slots[index].large;
        if (slots[index].on_device) {
            slots[slots[index].holder].busy_at = at->now;
        }
        for (int32_t k = 0; (!place || slots[index].streamed) && k < node->input_count; k++) {
            int32_t input = gs_inputs(planner->graph, node)[k];
            if (slots[input].place == GS_NONE) {
                slots[input].place = planner->recipe_count;
                planner->recipe[planner->recipe_count++].node = input;
            }
        }
    }
    qsort(planner->recipe, (size_t)planner->recipe_count, sizeof *planner->recipe, by_node);
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        slots[planner->recipe[place].node].place = place;
    }
    return large;
}

static void run_whole(walk *at, int32_t index) {
    gs_planner *planner = &at->planner;
    const gs_node *node = &planner->graph->nodes[index];
    int32_t base = gs_operand(planner->graph, node);
    bool alias = gs_is_alias(node);
    double copy = alias ? 0 : gs_copy_bytes(planner, index);
    double own = copy * planner->demand->tracks;
    double scratch = copy * gs_scratch_copies(planner, index);
    double read = 0;
    for (int32_t place = 0; !alias && place < planner->recipe_count - 1; place++) {
        scratch += gs_converted_bytes(planner, index, planner->recipe[place].node);
        read += gs_held_bytes(planner, planner->recipe[place].node);
    }
    bool too_large = own + scratch + read > (double)planner->demand->limit;
    if (alias ? !can_be_read_whole(at, base)
              : too_large && (flags_of(at, index) & GS_VALUE_PORTABLE)) {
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

static gs_cutting try_cutting(walk *at, gs_action finish, double reserved) {
    double left = (double)at->planner.demand->limit - at->resident - reserved;
    double least = fmax(fmin(FOR_PIECES * at->budget, left), LEAST_FOR_PIECES * at->budget);
    double budget = fmax(at->budget - at->resident - reserved, least);
    gs_cutting cutting = {.budget = budget, .finish = finish};
    gs_cut_into_pieces(&at->planner, &cutting);
    return cutting;
}

/* Returns whether the value is whole afterwards. If not, its pieces have been yielded. */
static bool run_in_pieces(walk *at, int32_t index) {
    gs_planner *planner = &at->planner;
    gs_slot *slot = &planner->slots[index];
    for (int32_t place = 0; place < planner->recipe_count - 1; place++) {
        int32_t input = planner->recipe[place].node;
        if (!planner->slots[input].streamed && can_be_read_whole(at, input)) {
            load(at, input);
        }
    }
    double bytes = gs_copy_bytes(planner, index) * planner->demand->tracks;
    bool on_device = bytes <= WRITTEN_WHOLE * at->budget;
    bool only_judged = slot->root && !slot->needed_whole &&
                       (slot->streamed || is_given(at, index) || slot->last == at->now);
    only_judged |= is_given(at, index) && !(flags_of(at, index) & GS_VALUE_SEVERAL);
    clear(at, FOR_PIECES * at->budget + (only_judged || !on_device ? 0 : bytes));
    on_device &=
        at->resident + bytes + LEAST_FOR_PIECES * at->budget <= (double)planner->demand->limit;
    double reserved = on_device ? bytes : 0;
    gs_cutting chosen = {.peak = INFINITY};
    if (only_judged) {
        chosen = try_cutting(at, GS_DO_YIELD_PIECE, 0);
    }
    if (chosen.peak > chosen.budget) {
        gs_cutting written =
            try_cutting(at, on_device ? GS_DO_WRITE : GS_DO_WRITE_TO_HOST, reserved);
        chosen = written.peak + reserved < chosen.peak ? written : chosen;
    }
    bool whole = chosen.finish != GS_DO_YIELD_PIECE;
    clear(at, chosen.peak + (whole ? reserved : 0));
    chosen.emit = true;
    gs_cut_into_pieces(planner, &chosen);
    planner->plan.work += chosen.work;
    if (whole) {
        gs_emit(planner, GS_DO_CLOSE, index);
        slot->on_host = !on_device;
    }
    if (whole && on_device) {
        hold(at, index, index, bytes);
    }
    at->peak = fmax(at->peak, at->resident + chosen.peak);
    return whole;
}

static void make(walk *at, int32_t index) {
    gs_planner *planner = &at->planner;
    gs_slot *slots = planner->slots;
    const gs_node *node = &planner->graph->nodes[index];
    int32_t base = gs_operand(planner->graph, node);
    bool large = gather_recipe(at, index);
    bool mere_view = gs_is_alias(node) && !slots[base].streamed && can_be_read_whole(at, base);
    bool whole = true;
    if (large && is_cuttable(at, index) && !mere_view) {
        whole = run_in_pieces(at, index);
    } else {
        run_whole(at, index);
    }
    if (whole && slots[index].root) {
        gs_emit(planner, GS_DO_YIELD, index);
    }
    for (int32_t place = 0; place < planner->recipe_count; place++) {
        int32_t used = planner->recipe[place].node;
        gs_slot *slot = &slots[used];
        bool replaced = used == index && (is_given(at, index) || slot->streamed);
        if ((slot->on_device || slot->on_host) && (slot->last == at->now || replaced)) {
            let_go(at, used, GS_DO_FREE);
        }
        slot->place = GS_NONE;
    }
}

static void walk_through(walk *at, const strategy *how) {
    gs_planner *planner = &at->planner;
    for (int32_t i = 0; i < planner->graph->node_count; i++) {
        planner->slots[i] = (gs_slot){.place = GS_NONE, .busy_at = GS_NONE};
    }
    for (int32_t r = 0; r < planner->demand->root_count; r++) {
        planner->slots[planner->demand->roots[r]].root = true;
    }
    choose_streamed(at, how);
    find_last_uses(at);
    for (at->now = 0; at->now < at->length && planner->plan.work <= planner->most_work; at->now++) {
        int32_t index = at->order[at->now];
        const gs_slot *slot = &planner->slots[index];
        if (is_computed(at, index) && (slot->root || !slot->streamed)) {
            make(at, index);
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

/* To pass the budget is bad, but not worth any amount of work as long as the memory exists. */
static double badness(const gs_plan *plan, const gs_demand *demand) {
    double excess = fmax((double)plan->peak / fmax((double)demand->budget, 1), 1);
    return plan->work * pow(excess, EXCESS_POWER);
}

static bool is_better(const gs_plan *plan, const gs_plan *other, const gs_demand *demand) {
    if (plan->refused || other->refused) {
        return other->refused;
    }
    if ((plan->peak > demand->limit || other->peak > demand->limit) && plan->peak != other->peak) {
        return plan->peak < other->peak;
    }
    return badness(plan, demand) < badness(other, demand);
}

static void free_steps(gs_plan *plan) {
    free(plan->steps);
    free(plan->boxes);
}

/* Of the copies, and of the replay that then has room. */
static double work_of_copying(const walk *start) {
    gs_demand roomy = *start->planner.demand;
    roomy.budget = roomy.limit = INT64_MAX;
    walk at = *start;
    at.planner.demand = &roomy;
    at.budget = (double)roomy.budget;
    walk_through(&at, STRATEGIES);
    free_steps(&at.planner.plan);
    return at.planner.plan.work + 2 * GS_HOST_COST * (double)roomy.or_copy;
}

static bool choose_plan(const walk *start, gs_plan *best) {
    const gs_demand *demand = start->planner.demand;
    bool may_copy = demand->or_copy > 0 && demand->or_copy >= demand->budget;
    double most_work = may_copy ? work_of_copying(start) : INFINITY;
    best->refused = true;
    for (size_t i = 0; i < (demand->readings ? GS_COUNT(STRATEGIES) : 1); i++) {
        walk at = *start;
        at.planner.most_work = most_work;
        walk_through(&at, &STRATEGIES[i]);
        bool better = is_better(&at.planner.plan, best, demand);
        free_steps(better ? best : &at.planner.plan);
        *best = better ? at.planner.plan : *best;
        if (at.planner.failed) {
            return false;
        }
        if (!best->refused && best->peak <= demand->limit) {
            most_work = fmin(most_work, badness(best, demand));
        }
        if (!best->refused && best->plain && best->peak <= demand->budget) {
            break;
        }
    }
    best->refused |= may_copy && best->peak > demand->limit;
    return true;
}

gs_plan *gs_plan_replay(const gs_graph *graph, const gs_demand *demand, gradsan_error *error) {
    size_t count = (size_t)graph->node_count + 1;
    gs_plan *plan = calloc(1, sizeof *plan);
    bool *given = calloc(count, sizeof *given);
    int32_t *order = malloc(count * sizeof *order);
    walk start = {.planner = {.graph = graph,
                              .demand = demand,
                              .slots = calloc(count, sizeof(gs_slot)),
                              .recipe = malloc(count * sizeof(gs_ingredient)),
                              .plan.plain = true,
                              .most_work = INFINITY},
                  .order = order,
                  .budget = fmax((double)demand->budget, 1)};
    bool done = plan && given && order && start.planner.slots && start.planner.recipe;
    if (done) {
        for (int32_t i = 0; i < graph->node_count; i++) {
            given[i] = !is_computed(&start, i);
        }
        start.length = gs_schedule(graph, given, demand->roots, demand->root_count, order, error);
        done = start.length != GS_NONE && (choose_plan(&start, plan) || gs_no_memory(error));
    } else {
        gs_no_memory(error);
    }
    free(given);
    free(order);
    free(start.planner.slots);
    free(start.planner.recipe);
    if (!done) {
        gs_plan_free(plan);
    }
    return done ? plan : NULL;
}

void gs_plan_free(gs_plan *plan) {
    if (plan) {
        free_steps(plan);
        free(plan);
    }
}
