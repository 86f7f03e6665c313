/* Which items the rounds of a long job judge, and what that costs. */
#include "check.h"
#include "operators/rounds.h"

enum { ITEMS = 100, MOST_STEPS = 200000 };

#define STEP_SECONDS 0.03
#define FIXED_SECONDS 0.03
#define FREE_SECONDS 1.0
#define SHARE 0.003

typedef struct long_job {
    gs_rounds *rounds;
    gs_turn turns[ITEMS];
    int64_t step, judged_at[ITEMS], longest_wait;
    int32_t rank, ranks;
    double now, charged, later_seconds, last_seconds;
    size_t first_judged;
    bool has_large_items;
} long_job;

static long_job start(int64_t every, bool has_large_items) {
    return (long_job){.rounds = gs_rounds_new(GS_EXPENSE_OPERATORS, every),
                      .ranks = 1,
                      .has_large_items = has_large_items};
}

static void spend(long_job *job, double seconds, bool is_fixed) {
    job->charged += gs_rounds_spend(job->rounds, seconds, is_fixed);
    job->now += seconds;
    job->last_seconds += seconds;
    job->later_seconds += job->step > 2 ? seconds : 0;
}

static gs_round take_step(long_job *job) {
    bool can_afford = job->charged <= FREE_SECONDS + SHARE * job->now;
    gs_round round =
        job->step ? gs_rounds_begin(job->rounds, job->step, job->now, can_afford) : GS_ROUND_WHOLE;
    gs_turn *turns[ITEMS];
    for (size_t k = 0; round == GS_ROUND_SLICE && k < ITEMS; k++) {
        turns[k] = &job->turns[k];
    }
    if (round == GS_ROUND_SLICE) {
        gs_rounds_choose(job->rounds, turns, ITEMS, job->rank, job->ranks);
    }
    job->last_seconds = 0;
    job->first_judged = ITEMS;
    for (size_t k = 0; round != GS_ROUND_NONE && k < ITEMS; k++) {
        if (gs_rounds_admit(job->rounds, &job->turns[k])) {
            bool is_large = job->has_large_items && k % 40 == 0;
            job->turns[k].seconds = is_large ? 1 : 0.004 * (double)(1 + k % 7);
            spend(job, job->turns[k].seconds, false);
            int64_t wait = job->step - job->judged_at[k];
            job->longest_wait = wait > job->longest_wait ? wait : job->longest_wait;
            job->judged_at[k] = job->step;
            job->first_judged = k < job->first_judged ? k : job->first_judged;
        }
    }
    if (round != GS_ROUND_NONE) {
        spend(job, FIXED_SECONDS, true);
    }
    job->now += STEP_SECONDS;
    job->step++;
    return round;
}

static void test_a_round_costs_a_few_steps_and_comes_often(void) {
    long_job job = start(0, false);
    for (int64_t step = 0, last = 0; step < 20000; step++) {
        bool has_round = take_step(&job) != GS_ROUND_NONE;
        CHECK(has_round || (step & (step - 1)) != 0);
        CHECK(step < 3 || job.last_seconds <= 3.01 * STEP_SECONDS);
        CHECK(!has_round || job.first_judged < ITEMS);
        CHECK(step - last <= 1024);
        last = has_round ? step : last;
    }
    gs_rounds_free(job.rounds);
}

static void test_rounds_meet_each_step_of_a_short_cycle(void) {
    enum { CYCLE = 10 };
    long_job job = start(0, false);
    bool is_met[CYCLE] = {0};
    while (job.step < 1024 * (int64_t)(CYCLE + 1)) {
        int64_t step = job.step;
        is_met[step % CYCLE] |= take_step(&job) != GS_ROUND_NONE && step > 1;
    }
    for (int phase = 0; phase < CYCLE; phase++) {
        CHECK(is_met[phase]);
    }
    gs_rounds_free(job.rounds);
}

static void test_each_item_comes_again_within_the_share(void) {
    long_job job = start(0, true);
    while (job.step < MOST_STEPS) {
        take_step(&job);
        CHECK(job.step < 4 || job.step > 1024 || job.last_seconds <= 3.01 * STEP_SECONDS);
    }
    CHECK(job.later_seconds < 0.0035 * MOST_STEPS * STEP_SECONDS && job.longest_wait < 80000);
    for (size_t k = 0; k < ITEMS; k++) {
        CHECK(job.judged_at[k] > MOST_STEPS - 80000);
    }
    gs_rounds_free(job.rounds);
}

static void test_the_first_checks_leave_no_debt(void) {
    long_job job = start(0, true);
    CHECK(take_step(&job) == GS_ROUND_WHOLE && !gs_rounds_can_afford(job.rounds, true));
    CHECK(take_step(&job) == GS_ROUND_SLICE && take_step(&job) == GS_ROUND_SLICE);
    CHECK(take_step(&job) == GS_ROUND_NONE && job.charged == 0);
    CHECK(take_step(&job) == GS_ROUND_SLICE && job.charged > 0);
    CHECK(gs_rounds_can_afford(job.rounds, true) && !gs_rounds_can_afford(job.rounds, false));
    gs_rounds_free(job.rounds);
}

static void test_a_slice_admits_what_its_plan_did_not_know(void) {
    long_job job = start(0, false);
    gs_turn rare = {0}, fresh = {0};
    CHECK(gs_rounds_admit(job.rounds, &rare));
    rare.seconds = 1;
    while (job.step <= 8192) {
        take_step(&job);
    }
    while (take_step(&job) == GS_ROUND_NONE) {
    }
    CHECK(gs_rounds_admit(job.rounds, &fresh) && gs_rounds_admit(job.rounds, &rare));
    gs_rounds_free(job.rounds);
}

static void test_ranks_share_the_time_and_start_apart(void) {
    long_job job = start(0, true);
    job.rank = 1;
    job.ranks = 4;
    take_step(&job);
    CHECK(take_step(&job) == GS_ROUND_SLICE && job.first_judged == ITEMS / 4);
    while (job.step < MOST_STEPS) {
        take_step(&job);
    }
    CHECK(job.later_seconds < 0.0013 * MOST_STEPS * STEP_SECONDS);
    gs_rounds_free(job.rounds);
}

static void test_a_fixed_period_judges_all(void) {
    long_job job = start(5, true);
    for (int64_t step = 0; step < 20; step++) {
        CHECK(take_step(&job) == (step < 3 || step % 5 == 0 ? GS_ROUND_WHOLE : GS_ROUND_NONE));
    }
    CHECK(job.longest_wait == 5);
    gs_rounds_free(job.rounds);
}

int main(void) {
    test_a_round_costs_a_few_steps_and_comes_often();
    test_rounds_meet_each_step_of_a_short_cycle();
    test_each_item_comes_again_within_the_share();
    test_the_first_checks_leave_no_debt();
    test_a_slice_admits_what_its_plan_did_not_know();
    test_ranks_share_the_time_and_start_apart();
    test_a_fixed_period_judges_all();
    return check_result();
}
