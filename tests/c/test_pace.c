/* The pace of checks, in simulated runs. */
#include "check.h"
#include "judge/pace.h"

enum { MOST_GRAPHS = 8 };

typedef struct run {
    int64_t steps, every;
    int32_t graphs, rank, ranks;
    double step_seconds, check_seconds;
    bool hurry;
    /* What came of it, leaving out the first three steps. */
    int64_t checks[MOST_GRAPHS], first_step, forward_checks, last_step, longest_gap;
    int64_t first_late_step; /* after the doublings */
    double spent, overhead;
} run;

static double check_call(run *plan, gs_pace *pace, int32_t graph, int64_t step, double now) {
    gs_due due = gs_pace_due(pace, graph, true, step, now);
    CHECK(step >= 3 || due == GS_DUE_BOTH_PASSES);
    if (due == GS_DUE_NOTHING) {
        return 0;
    }
    double forward = due == GS_DUE_BOTH_PASSES ? plan->check_seconds / 2 : 0;
    if (due == GS_DUE_BOTH_PASSES) {
        gs_pace_spend(pace, graph, GS_WORK_FORWARD, forward);
    }
    gs_pace_spend(pace, graph, GS_WORK_BACKWARD, plan->check_seconds / 4);
    gs_pace_spend(pace, graph, GS_WORK_BACKWARD, plan->check_seconds * 3 / 4);
    if (step >= 3) {
        plan->checks[graph]++;
        plan->forward_checks += due == GS_DUE_BOTH_PASSES;
        plan->first_step = plan->first_step ? plan->first_step : step;
        plan->first_late_step += plan->first_late_step || step <= 256 ? 0 : step;
        plan->longest_gap =
            (int64_t)fmax((double)plan->longest_gap, (double)(step - plan->last_step));
        plan->last_step = step;
        plan->spent += forward + plan->check_seconds;
    }
    return forward + plan->check_seconds;
}

static run simulate(run plan) {
    gs_pace *pace = gs_pace_new(plan.every, plan.rank, plan.ranks, 0);
    for (int32_t graph = 0; graph < plan.graphs; graph++) {
        CHECK(gs_pace_add(pace, -1) == graph);
        gs_pace_hurry(pace, graph, plan.hurry);
    }
    double now = 1000;
    for (int64_t step = 0; step < plan.steps; step++) {
        for (int32_t graph = 0; graph < plan.graphs; graph++) {
            now += check_call(&plan, pace, graph, step, now) + plan.step_seconds / plan.graphs;
        }
        now += step == 0 ? 600 : 0; /* compiling */
        double doublings = fmax(10, 70 * plan.step_seconds);
        CHECK(plan.every || plan.spent <= doublings + 1 + 0.035 * (double)step * plan.step_seconds);
    }
    plan.overhead = gs_pace_overhead(pace);
    gs_pace_free(pace);
    return plan;
}

static void test_the_budget_is_kept_used_and_shared(void) {
    static const double COSTS[] = {0.002, 0.05, 0.4, 3};
    for (size_t i = 0; i < sizeof COSTS / sizeof *COSTS; i++) {
        for (int32_t graphs = 1; graphs <= MOST_GRAPHS; graphs += 7) {
            run plan = {.steps = 200000, .graphs = graphs, .step_seconds = 0.1};
            plan.check_seconds = COSTS[i];
            plan.hurry = i % 2 == 1;
            run done = simulate(plan);
            CHECK(done.overhead > 0.008 && done.overhead < 0.02);
            CHECK_NEAR(done.overhead, done.spent / (20000 + done.spent), 1e-5);
            CHECK(done.checks[graphs - 1] * 10 >= done.checks[0] * 8);
            CHECK(plan.hurry || done.forward_checks > 0);
        }
    }
}

static void test_short_runs_and_hurried_graphs_get_extra_checks(void) {
    run plan = {.steps = 300, .graphs = 1, .step_seconds = 0.001, .check_seconds = 0.02};
    CHECK(simulate(plan).checks[0] == 7); /* 4, 8, ..., 256 */
    plan.hurry = true;
    CHECK(simulate(plan).checks[0] > 15);
}

static void test_checks_of_a_few_steps_leave_no_long_gap(void) {
    for (int steps = 2; steps <= 8; steps += 3) {
        for (int32_t graphs = 1; graphs <= MOST_GRAPHS; graphs += 7) {
            run plan = {.steps = 100000, .graphs = graphs, .ranks = graphs, .step_seconds = 1};
            plan.check_seconds = (double)steps / graphs;
            run done = simulate(plan);
            CHECK(done.first_step == 4 && done.longest_gap <= GS_LONGEST_GAP);
            CHECK(done.overhead < (steps <= 5 ? 0.015 : 0.023) && done.forward_checks > 0);
        }
    }
}

/* Each kind of work takes all that it may, and a forward check is as dear as copies make it. */
static void test_all_work_together_stays_under_two_percent(void) {
    enum { STEPS = 400000 };
    static const gs_expense EAGER[] = {GS_EXPENSE_STEPS, GS_EXPENSE_SCANS, GS_EXPENSE_OPERATORS,
                                       GS_EXPENSE_UPDATES};
    for (int forward = 3; forward <= 81; forward *= 3) {
        gs_pace *pace = gs_pace_new(0, 0, 1, 0);
        int32_t graph = gs_pace_add(pace, -1);
        double now = 0, eager = 0;
        int forward_checks = 0;
        for (int64_t step = 0; step < STEPS; step++) {
            gs_due due = gs_pace_due(pace, graph, true, step, now);
            if (due == GS_DUE_BOTH_PASSES) {
                gs_pace_spend(pace, graph, GS_WORK_FORWARD, forward);
                now += forward;
                forward_checks += step >= 3;
            }
            if (due != GS_DUE_NOTHING) {
                gs_pace_spend(pace, graph, GS_WORK_BACKWARD, 5);
                now += 5;
            }
            for (size_t k = 0; k < sizeof EAGER / sizeof *EAGER; k++) {
                double seconds = gs_pace_can_afford(pace, EAGER[k], now) ? 0.1 : 0;
                gs_pace_charge(pace, EAGER[k], seconds, 0);
                eager += seconds;
                now += seconds;
            }
            now++;
        }
        CHECK(now < 1.02 * STEPS && eager < 0.0055 * STEPS && forward_checks > 0);
        gs_pace_free(pace);
    }
}

static void test_closer_looks_are_bounded_and_one_dear_check_delays_no_other(void) {
    gs_pace *pace = gs_pace_new(0, 0, 1, 0);
    int32_t graph = gs_pace_add(pace, -1);
    int spares = 0, periodic = 0;
    double now = 0;
    for (int64_t step = 0; step <= (int64_t)4 * GS_LONGEST_GAP; step++, now++) {
        if (step > GS_LONGEST_GAP && step < (int64_t)2 * GS_LONGEST_GAP) {
            gs_pace_want(pace, graph, GS_WANT_CLOSER_LOOK, spares);
        }
        gs_due due = gs_pace_due(pace, graph, true, step, now);
        double seconds = due == GS_DUE_SPARE ? 50 : 5;
        if (due != GS_DUE_NOTHING) {
            gs_pace_spend(pace, graph, GS_WORK_BACKWARD, seconds);
            now += seconds;
        }
        spares += due == GS_DUE_SPARE;
        periodic += due == GS_DUE_BACKWARD && step >= GS_LONGEST_GAP;
    }
    CHECK(spares == 16 && periodic == 4 && gs_pace_overhead(pace) > 0.3);
    gs_pace_free(pace);
}

/* The closer look follows the first check after step 1,000, and costs as much as 25 checks. */
static int64_t longest_gap_around_a_closer_look(double check_steps) {
    gs_pace *pace = gs_pace_new(0, 0, 1, 0);
    int32_t graph = gs_pace_add(pace, -1);
    int64_t last = 0, longest = 0;
    bool has_looked = false;
    double now = 0;
    for (int64_t step = 0; step < 200000; step++, now++) {
        if (last > 1000 && !has_looked) {
            gs_pace_want(pace, graph, GS_WANT_CLOSER_LOOK, 0);
            has_looked = true;
        }
        gs_due due = gs_pace_due(pace, graph, true, step, now);
        if (due != GS_DUE_NOTHING) {
            double seconds = check_steps * (due == GS_DUE_SPARE ? 25 : 1);
            gs_pace_spend(pace, graph, GS_WORK_BACKWARD, seconds);
            now += seconds;
            longest = step - last > longest ? step - last : longest;
            last = step;
        }
    }
    CHECK(gs_pace_overhead(pace) < (longest <= GS_LONGEST_GAP ? 0.035 : 0.015));
    gs_pace_free(pace);
    return longest;
}

static void test_a_closer_look_leaves_no_graph_unchecked_for_long(void) {
    CHECK(longest_gap_around_a_closer_look(12.5) == GS_LONGEST_GAP);
    CHECK(longest_gap_around_a_closer_look(20) <= 4100);
    CHECK(longest_gap_around_a_closer_look(80) <= 16400);
}

static void test_a_fixed_period_ignores_the_cost(void) {
    run plan = {.steps = 101, .every = 25, .graphs = 1, .step_seconds = 0.1, .check_seconds = 9};
    run done = simulate(plan);
    CHECK(done.checks[0] == 4 && done.forward_checks == 4 && done.first_step == 25);
}

static void test_ranks_take_turns(void) {
    run plan = {.steps = 100000, .graphs = 1, .ranks = 4, .step_seconds = 0.1, .check_seconds = 2};
    double overhead = 0;
    int64_t before = 0;
    for (plan.rank = 0; plan.rank < plan.ranks; plan.rank++) {
        run done = simulate(plan);
        CHECK(done.first_late_step > before + 600);
        before = done.first_late_step;
        overhead += done.overhead;
    }
    CHECK(overhead > 0.008 && overhead < 0.02);
}

static void test_first_checks(void) {
    gs_pace *pace = gs_pace_new(1000000, 0, 1, 0);
    int32_t inference = gs_pace_add(pace, -1), overflowing = gs_pace_add(pace, -1);
    int inference_checks = 0, repeated_checks = 0;
    for (int64_t step = 0; step < 100; step++) {
        inference_checks += gs_pace_due(pace, inference, false, step, 0) != GS_DUE_NOTHING;
        repeated_checks += gs_pace_due(pace, overflowing, true, step, 0) != GS_DUE_NOTHING;
        gs_pace_want(pace, overflowing, GS_WANT_VERDICT, repeated_checks);
    }
    CHECK(inference_checks == 1 && repeated_checks == 27);
    CHECK(gs_pace_due(pace, 2, true, 0, 0) == GS_DUE_NOTHING);
    CHECK(gs_pace_overhead(pace) == 0);
    gs_pace_free(pace);
}

static void test_spares_are_bounded(void) {
    static const int64_t FOR_ZEROS[] = {3, 5, 8, 13, 21, 34, 55, 89};
    gs_pace *pace = gs_pace_new(1000000, 0, 1, 0);
    int32_t without_backward = gs_pace_add(pace, -1), zeros = gs_pace_add(pace, -1);
    size_t spares = 0, visits = 0;
    for (int64_t step = 0; step < 10000; step++) {
        gs_pace_want(pace, without_backward, GS_WANT_VERDICT, 0);
        spares += gs_pace_due(pace, without_backward, true, step, 0) == GS_DUE_SPARE;
        gs_pace_want(pace, zeros, GS_WANT_NONZERO, 0);
        if (gs_pace_due(pace, zeros, true, step, 0) == GS_DUE_SPARE) {
            CHECK(visits < 8 && step == FOR_ZEROS[visits]);
            visits++;
        }
    }
    CHECK(spares == 4096 && visits == 8);
    gs_pace_free(pace);
}

static void test_a_dropped_check_is_not_tried_again_at_once(void) {
    gs_pace *pace = gs_pace_new(1, 0, 1, 0);
    int32_t graph = gs_pace_add(pace, -1);
    CHECK(gs_pace_due(pace, graph, true, 0, 0) == GS_DUE_BOTH_PASSES);
    gs_pace_drop(pace, graph, 60, 60);
    CHECK(gs_pace_due(pace, graph, true, 1, 3000) == GS_DUE_NOTHING);
    CHECK(gs_pace_due(pace, gs_pace_add(pace, graph), true, 0, 3000) == GS_DUE_NOTHING);
    CHECK(gs_pace_due(pace, graph, true, 2, 7000) == GS_DUE_BOTH_PASSES);
    gs_pace_free(pace);
}

static void test_further_layers_get_first_checks_for_a_minute_and_then_their_turn(void) {
    enum { LAYERS = 24 };
    gs_pace *pace = gs_pace_new(0, 0, 1, 0);
    int checks[LAYERS] = {0}, early = 0;
    double now = 0;
    for (int64_t step = 0; step < 20000; step++) {
        for (int32_t layer = 0; layer < LAYERS; layer++) {
            CHECK(step || gs_pace_add(pace, layer ? 0 : -1) == layer);
            now += 0.1;
            if (gs_pace_due(pace, layer, true, step, now) != GS_DUE_NOTHING) {
                gs_pace_spend(pace, layer, GS_WORK_BACKWARD, 4);
                now += 4;
                checks[layer]++;
                early += step == 0;
            }
        }
    }
    CHECK(early == 15 && checks[LAYERS - 1] >= 4 && gs_pace_overhead(pace) < 0.02);
    gs_pace_free(pace);
}

static void test_the_budget_of_eager_work(void) {
    gs_pace *pace = gs_pace_new(0, 0, 1, 1000), *fixed = gs_pace_new(7, 0, 1, 1000);
    gs_pace_charge(pace, GS_EXPENSE_STEPS, 1, 0);
    CHECK(gs_pace_can_afford(pace, GS_EXPENSE_STEPS, 1000));
    gs_pace_charge(pace, GS_EXPENSE_STEPS, 59, 0);
    CHECK(!gs_pace_can_afford(pace, GS_EXPENSE_STEPS, 1600));
    CHECK(gs_pace_can_afford(pace, GS_EXPENSE_STEPS, 61000));
    CHECK(gs_pace_can_afford(pace, GS_EXPENSE_KERNELS, 1600));
    gs_pace_charge(fixed, GS_EXPENSE_KERNELS, 60, 0);
    gs_pace_charge(fixed, GS_EXPENSE_SCANS, 0, 1e12);
    CHECK(gs_pace_can_afford(fixed, GS_EXPENSE_KERNELS, 1600));
    CHECK(!gs_pace_can_afford(fixed, GS_EXPENSE_SCANS, 1600));
    gs_pace_free(pace);
    gs_pace_free(fixed);
}

int main(void) {
    test_the_budget_of_eager_work();
    test_further_layers_get_first_checks_for_a_minute_and_then_their_turn();
    test_spares_are_bounded();
    test_a_dropped_check_is_not_tried_again_at_once();
    test_the_budget_is_kept_used_and_shared();
    test_short_runs_and_hurried_graphs_get_extra_checks();
    test_checks_of_a_few_steps_leave_no_long_gap();
    test_closer_looks_are_bounded_and_one_dear_check_delays_no_other();
    test_all_work_together_stays_under_two_percent();
    test_a_closer_look_leaves_no_graph_unchecked_for_long();
    test_a_fixed_period_ignores_the_cost();
    test_ranks_take_turns();
    test_first_checks();
    return check_result();
}
