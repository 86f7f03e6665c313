/* Tries several strategies, and keeps the best plan. */
#include <math.h>
#include <stdlib.h>

#include "graph/schedule.h"
#include "memory/planner.h"

#define EXCESS_POWER 6

/* In the order in which they are tried. */
static const gs_strategy STRATEGIES[] = {{INFINITY, GS_DEEPEST_RECIPE, false},
                                         {1.0 / 4, GS_DEEPEST_RECIPE, true},
                                         {1.0 / 4, 8, true},
                                         {1.0 / 8, GS_DEEPEST_RECIPE, true},
                                         {1.0 / 8, 8, true},
                                         {1.0 / 16, GS_DEEPEST_RECIPE, true},
                                         {1.0 / 16, 8, true},
                                         {1.0 / 64, GS_DEEPEST_RECIPE, true},
                                         {1.0 / 4, 8, false},
                                         {1.0 / 8, GS_DEEPEST_RECIPE, false},
                                         {1.0 / 16, 8, false},
                                         {1.0 / 64, GS_DEEPEST_RECIPE, false}};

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
static double work_of_copying(const gs_planner *start, const int32_t *schedule) {
    gs_demand roomy = *start->demand;
    roomy.budget = roomy.limit = INT64_MAX;
    gs_planner planner = *start;
    planner.demand = &roomy;
    gs_plan plan = gs_walk(&planner, schedule, STRATEGIES).plan;
    free_steps(&plan);
    return plan.work + 2 * GS_HOST_COST * (double)roomy.or_copy;
}

static bool choose_plan(const gs_planner *start, const int32_t *schedule, gs_plan *best) {
    const gs_demand *demand = start->demand;
    bool may_copy = demand->or_copy > 0 && demand->or_copy >= demand->budget;
    double most_work = may_copy ? work_of_copying(start, schedule) : INFINITY;
    best->refused = true;
    for (size_t i = 0; i < (demand->readings ? GS_COUNT(STRATEGIES) : 1); i++) {
        gs_planner tried = *start;
        tried.most_work = most_work;
        tried = gs_walk(&tried, schedule, &STRATEGIES[i]);
        bool better = is_better(&tried.plan, best, demand);
        free_steps(better ? best : &tried.plan);
        *best = better ? tried.plan : *best;
        if (tried.failed) {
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
    int32_t *schedule = malloc(count * sizeof *schedule);
    gs_planner start = {.graph = graph,
                        .demand = demand,
                        .slots = calloc(count, sizeof(gs_slot)),
                        .recipe = malloc(count * sizeof(gs_ingredient)),
                        .order = malloc(count * sizeof(int32_t)),
                        .plan.plain = true,
                        .most_work = INFINITY};
    bool done = plan && given && schedule && start.order && start.slots && start.recipe;
    if (done) {
        for (int32_t i = 0; i < graph->node_count; i++) {
            given[i] = !gs_is_computed(&start, i);
        }
        start.length =
            gs_schedule(graph, given, demand->roots, demand->root_count, schedule, error);
        done =
            start.length != GS_NONE && (choose_plan(&start, schedule, plan) || gs_no_memory(error));
    } else {
        gs_no_memory(error);
    }
    free(given);
    free(schedule);
    free(start.order);
    free(start.slots);
    free(start.recipe);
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
