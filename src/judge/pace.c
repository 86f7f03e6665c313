#include "judge/pace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum {
    FIRST_CHECKS = 3, /* CUDA graphs are replayed only from the third call. */
    MOST_CHECKS_FOR_A_VERDICT = 27,
    MOST_SPARES_FOR_A_VERDICT = 4096,
    MOST_SPARES_FOR_ZEROS = 8,
    MOST_CLOSER_LOOKS = 16, /* in a row */
    ROUNDS_PER_FORWARD = 4,
    LEAST_GAPS_PER_FORWARD = 8,
    HURRIED_GROWTH = 4
};

/* What lies between the first two shares is a reserve for graphs in a hurry. */
#define USUAL_SHARE 0.01
#define HURRIED_SHARE 0.019
#define LONGEST_GAP_SHARE 0.035
#define LEAST_SHARE 0.005
#define FORWARD_SHARE 0.001 /* of the checks after a longest gap */
#define HURRIED_SECONDS 1.0
#define DOUBLING_SECONDS 10.0
#define LAYERS_SECONDS 60.0
#define DEVICE_BYTES_A_SECOND 1e12

static const struct {
    double free_seconds, share;
} BUDGETS[] = {[GS_EXPENSE_KERNELS] = {5.0, 0.002},
               [GS_EXPENSE_STEPS] = {5.0, 0.001},
               [GS_EXPENSE_SCANS] = {0.1, 0.0005},
               [GS_EXPENSE_OPERATORS] = {1.0, 0.003},
               [GS_EXPENSE_UPDATES] = {0.25, 0.0005}};

/* Doublings are few, so they do not delay what is saved up for. */
typedef enum account { OTHER, DOUBLINGS, PERIODIC, ACCOUNTS } account;

typedef struct paced_graph {
    int64_t checks, last_step;
    int64_t calls; /* since the start */
    int64_t checked_round, called_round;
    int64_t next_step_for_zeros, checks_before_doubt;
    int32_t spares[3], first_layer;
    bool wants[3], hurry;
    account charged;                   /* for the latest check */
    double cost[2], cost_before[2];    /* of the latest two checks of each pass */
    bool stale[2];                     /* whether that is an earlier check than the one under way */
    double rests_until, first_seconds; /* of all layers, and kept by the first */
} paced_graph;

struct gs_pace {
    int64_t every, round;
    int32_t rank, ranks, count;
    paced_graph *graphs;
    bool started;
    double start, now;
    double spent[ACCOUNTS];   /* on checks, since the start */
    double unclocked_seconds; /* of those, since `now` */
    double created, expenses[GS_COUNT(BUDGETS)];
};

gs_pace *gs_pace_new(int64_t every, int32_t rank, int32_t ranks, double now) {
    gs_pace *pace = calloc(1, sizeof *pace);
    if (pace) {
        bool placed = rank >= 0 && rank < ranks;
        *pace = (gs_pace){
            .every = every, .rank = placed ? rank : 0, .ranks = placed ? ranks : 1, .created = now};
    }
    return pace;
}

void gs_pace_free(gs_pace *pace) {
    if (pace) {
        free(pace->graphs);
        free(pace);
    }
}

static paced_graph *find(gs_pace *pace, int32_t graph) {
    return graph >= 0 && graph < pace->count ? &pace->graphs[graph] : NULL;
}

int32_t gs_pace_add(gs_pace *pace, int32_t first_layer) {
    paced_graph *graphs = realloc(pace->graphs, ((size_t)pace->count + 1) * sizeof *graphs);
    if (!graphs) {
        return -1;
    }
    pace->graphs = graphs;
    const paced_graph *first = find(pace, first_layer);
    graphs[pace->count] =
        (paced_graph){.first_layer = first ? first_layer : pace->count,
                      .checked_round = pace->round,
                      .called_round = -1,
                      .cost = {first ? first->cost[0] : 0, first ? first->cost[1] : 0},
                      .rests_until = -INFINITY};
    return pace->count++;
}

static double training_seconds(const gs_pace *pace) {
    return pace->now + pace->unclocked_seconds - pace->start - pace->spent[PERIODIC] -
           pace->spent[DOUBLINGS] - pace->spent[OTHER];
}

static gs_due due_in_round(int64_t round) {
    return round % ROUNDS_PER_FORWARD == 0 ? GS_DUE_BOTH_PASSES : GS_DUE_BACKWARD;
}

/* One check that was slow, as for a new plan or a closer look, says little of the next. */
static double cost_of_work(const paced_graph *graph, gs_work work) {
    double before = graph->cost_before[work];
    return before > 0 ? fmin(graph->cost[work], before) : graph->cost[work];
}

static double cost_of(const paced_graph *graph, gs_due due) {
    return cost_of_work(graph, GS_WORK_BACKWARD) +
           (due == GS_DUE_BOTH_PASSES ? cost_of_work(graph, GS_WORK_FORWARD) : 0);
}

/* Lower ranks have a head start, which spreads the ranks' checks evenly. */
static bool can_afford(const gs_pace *pace, double share, double cost) {
    return pace->ranks * pace->spent[PERIODIC] + (pace->rank + 1) * cost <=
           share * training_seconds(pace);
}

static void open_round_if_paid_for(gs_pace *pace) {
    double cost = 0;
    for (const paced_graph *graph = pace->graphs; graph < pace->graphs + pace->count; graph++) {
        if (graph->called_round == pace->round) {
            cost += cost_of(graph, due_in_round(pace->round + 1));
        } else if (pace->round > 0 && graph->called_round == pace->round - 1) {
            cost += cost_of(graph, due_in_round(pace->round)); /* It has yet to take its turn. */
        }
    }
    if (cost > 0 && can_afford(pace, USUAL_SHARE, cost)) {
        pace->round++;
    }
}

static bool is_hurried(const gs_pace *pace, const paced_graph *graph, int64_t step) {
    if (!graph->hurry || step - graph->last_step < graph->last_step / HURRIED_GROWTH) {
        return false;
    }
    double cost = cost_of(graph, GS_DUE_BACKWARD);
    return (cost > 0 && pace->spent[PERIODIC] + cost <= HURRIED_SECONDS) ||
           can_afford(pace, HURRIED_SHARE, cost);
}

/* What the run so far would have spent on that work, at one check after each longest gap. */
static double cost_of_gaps(const gs_pace *pace, gs_work work) {
    double cost = 0;
    for (const paced_graph *graph = pace->graphs; graph < pace->graphs + pace->count; graph++) {
        cost += (double)graph->calls * cost_of_work(graph, work);
    }
    return cost / GS_LONGEST_GAP;
}

static bool can_keep_up(const gs_pace *pace) {
    return cost_of_gaps(pace, GS_WORK_BACKWARD) <= LONGEST_GAP_SHARE * training_seconds(pace);
}

/* Whatever is owed for earlier checks. A closer look can cost as much as dozens of them. */
static bool is_overdue(const gs_pace *pace, const paced_graph *graph, int64_t step) {
    double gaps = (double)(step - graph->last_step) / GS_LONGEST_GAP;
    return gaps > 1 && pace->ranks * cost_of_gaps(pace, GS_WORK_BACKWARD) <=
                           gaps * LEAST_SHARE * training_seconds(pace);
}

/* The period is a power of two, so that a cost which wavers does not make it miss every turn. */
static bool has_forward_after(const gs_pace *pace, int64_t gaps) {
    int64_t longest_period = gaps & -gaps;
    return longest_period >= LEAST_GAPS_PER_FORWARD &&
           cost_of_gaps(pace, GS_WORK_FORWARD) <=
               (double)longest_period * FORWARD_SHARE * training_seconds(pace);
}

static bool is_a_doubling(const gs_pace *pace, const paced_graph *graph, int64_t step) {
    return step < GS_LONGEST_GAP && (step & (step - 1)) == 0 &&
           (pace->spent[DOUBLINGS] + cost_of(graph, GS_DUE_BACKWARD) <= DOUBLING_SECONDS ||
            can_keep_up(pace));
}

static gs_due periodic_due(gs_pace *pace, paced_graph *graph, int64_t step, account *charged) {
    *charged = PERIODIC;
    if (pace->every > 0) {
        return step % pace->every == 0 ? GS_DUE_BOTH_PASSES : GS_DUE_NOTHING;
    }
    graph->called_round = pace->round;
    if (graph->checked_round == pace->round) {
        open_round_if_paid_for(pace);
        graph->called_round = pace->round;
    }
    if (graph->checked_round < pace->round) {
        return due_in_round(pace->round);
    }
    if (step > 0 && step % GS_LONGEST_GAP == 0 && can_keep_up(pace)) {
        return has_forward_after(pace, step / GS_LONGEST_GAP) ? GS_DUE_BOTH_PASSES
                                                              : GS_DUE_BACKWARD;
    }
    if (step >= FIRST_CHECKS && is_a_doubling(pace, graph, step)) {
        *charged = DOUBLINGS;
        return GS_DUE_BACKWARD;
    }
    bool is_due = is_hurried(pace, graph, step) || is_overdue(pace, graph, step);
    return is_due ? GS_DUE_BACKWARD : GS_DUE_NOTHING;
}

static bool takes_a_spare(paced_graph *graph, int64_t step) {
    if (graph->wants[GS_WANT_VERDICT]) {
        graph->spares[GS_WANT_VERDICT]++;
        return true;
    }
    if (!graph->wants[GS_WANT_NONZERO] || step < graph->next_step_for_zeros) {
        return false;
    }
    graph->next_step_for_zeros = step + (5 * step + 4) / 8; /* 3, 5, 8, 13, 21 */
    graph->spares[GS_WANT_NONZERO]++;
    return true;
}

static void begin_check(const gs_pace *pace, paced_graph *graph, int64_t step, account charged) {
    graph->checks++;
    graph->last_step = step;
    graph->checked_round = pace->round;
    graph->charged = charged;
    graph->spares[GS_WANT_CLOSER_LOOK] = 0;
    graph->stale[GS_WORK_FORWARD] = graph->stale[GS_WORK_BACKWARD] = true;
}

gs_due gs_pace_due(gs_pace *pace, int32_t number, bool trains, int64_t step, double now) {
    paced_graph *graph = find(pace, number);
    if (!graph) {
        return GS_DUE_NOTHING;
    }
    const paced_graph *shared = find(pace, graph->first_layer);
    bool has_time = graph == shared || shared->first_seconds < LAYERS_SECONDS;
    bool first = has_time && graph->checks < (trains ? FIRST_CHECKS : 1);
    pace->now = now;
    pace->unclocked_seconds = 0;
    if (!first && !pace->started) {
        /* Compiling is over, and has earned nothing. */
        pace->started = true;
        pace->start = now;
        pace->spent[OTHER] = 0;
    }
    bool looks_closer = graph->wants[GS_WANT_CLOSER_LOOK];
    gs_due due = GS_DUE_NOTHING;
    account charged = OTHER;
    if (now >= shared->rests_until) {
        due = first ? GS_DUE_BOTH_PASSES : GS_DUE_NOTHING;
        due = !first && trains ? periodic_due(pace, graph, step, &charged) : due;
        if (due == GS_DUE_NOTHING && looks_closer) {
            graph->spares[GS_WANT_CLOSER_LOOK]++;
            due = GS_DUE_SPARE;
        } else if (due != GS_DUE_NOTHING || (has_time && takes_a_spare(graph, step))) {
            begin_check(pace, graph, step, due == GS_DUE_NOTHING ? OTHER : charged);
            due = due == GS_DUE_NOTHING ? GS_DUE_SPARE : due;
        }
    }
    memset(graph->wants, 0, sizeof graph->wants);
    graph->calls += pace->started && trains;
    return due;
}

void gs_pace_spend(gs_pace *pace, int32_t number, gs_work work, double seconds) {
    paced_graph *graph = find(pace, number);
    if (!graph || !(seconds >= 0)) {
        return;
    }
    bool recurs = work == GS_WORK_FORWARD || work == GS_WORK_BACKWARD;
    pace->spent[recurs ? graph->charged : OTHER] += seconds;
    pace->unclocked_seconds += seconds;
    if (!recurs) {
        return;
    }
    find(pace, graph->first_layer)->first_seconds += graph->charged == OTHER ? seconds : 0;
    if (graph->stale[work]) {
        graph->cost_before[work] = graph->cost[work];
        graph->cost[work] = 0;
    }
    graph->cost[work] += seconds;
    graph->stale[work] = false;
}

void gs_pace_want(gs_pace *pace, int32_t number, gs_want want, int64_t checks) {
    paced_graph *graph = find(pace, number);
    if (graph && want == GS_WANT_VERDICT) {
        graph->wants[want] =
            checks < MOST_CHECKS_FOR_A_VERDICT && graph->spares[want] < MOST_SPARES_FOR_A_VERDICT;
    } else if (graph && want == GS_WANT_NONZERO) {
        graph->wants[want] = graph->spares[want] < MOST_SPARES_FOR_ZEROS;
    } else if (graph && want == GS_WANT_CLOSER_LOOK) {
        graph->checks_before_doubt = graph->spares[want] ? graph->checks_before_doubt : checks;
        graph->wants[want] = checks - graph->checks_before_doubt < MOST_CLOSER_LOOKS &&
                             graph->spares[want] < MOST_SPARES_FOR_A_VERDICT;
    }
}

void gs_pace_drop(gs_pace *pace, int32_t number, double seconds, double now) {
    paced_graph *graph = find(pace, number);
    if (graph) {
        find(pace, graph->first_layer)->rests_until = now + pace->ranks * seconds / USUAL_SHARE;
    }
}

void gs_pace_hurry(gs_pace *pace, int32_t number, bool hurry) {
    paced_graph *graph = find(pace, number);
    if (graph) {
        graph->hurry = hurry;
    }
}

void gs_pace_charge(gs_pace *pace, gs_expense expense, double seconds, double device_bytes) {
    if ((size_t)expense < GS_COUNT(BUDGETS)) {
        pace->expenses[expense] += seconds + device_bytes / DEVICE_BYTES_A_SECOND;
    }
}

bool gs_pace_can_afford(const gs_pace *pace, gs_expense expense, double now) {
    if ((size_t)expense >= GS_COUNT(BUDGETS)) {
        return false;
    }
    return (pace->every > 0 && expense != GS_EXPENSE_SCANS) ||
           pace->expenses[expense] <=
               BUDGETS[expense].free_seconds + BUDGETS[expense].share * (now - pace->created);
}

double gs_pace_overhead(const gs_pace *pace) {
    double spent = pace->spent[PERIODIC] + pace->spent[DOUBLINGS];
    double total = training_seconds(pace) + spent;
    return pace->started && total > 0 ? spent / total : 0;
}
