#include "operators/rounds.h"

#include <math.h>
#include <stdlib.h>

/* The period is prime, so that a job whose steps go in a cycle has each of them heard in turn. */
enum { FIRST_STEPS = 3, PERIOD = 997, START_OF_A_JOB = 1024 };

typedef struct round_size {
    double steps;         /* plain ones, that a round may cost */
    double least_seconds; /* of a slice, so that a job with quick steps gets through its items */
    double first_seconds; /* After these, the first checks do only what a verdict needs. */
} round_size;

static const round_size OF_OPERATORS = {3.0, 0.05, 2.0}, OF_UPDATES = {0.5, 0.01, 0.25};

struct gs_rounds {
    round_size size;
    int64_t every, step, tickets;
    gs_round round;
    bool has_work, is_past_first_checks, has_staggered;
    double first_seconds;
    double fixed_seconds, last_fixed_seconds; /* of this step, and of the last that had work */
    int64_t plain_from;                       /* the first of the latest steps that had no work */
    double plain_since, step_seconds;
    /* Of the slice. */
    int64_t oldest, newest; /* tickets */
    double left, sharers;
    bool may_overrun;
};

gs_rounds *gs_rounds_new(gs_expense expense, int64_t every) {
    gs_rounds *rounds = malloc(sizeof *rounds);
    if (rounds) {
        *rounds = (gs_rounds){.size = expense == GS_EXPENSE_UPDATES ? OF_UPDATES : OF_OPERATORS,
                              .every = every,
                              .round = GS_ROUND_WHOLE,
                              .has_work = true,
                              .sharers = 1};
    }
    return rounds;
}

void gs_rounds_free(gs_rounds *rounds) {
    free(rounds);
}

bool gs_rounds_can_afford(const gs_rounds *rounds, bool pace_can_afford) {
    if (rounds->is_past_first_checks || rounds->every > 0) {
        return pace_can_afford;
    }
    return rounds->first_seconds <= rounds->size.first_seconds;
}

static void end_step(gs_rounds *rounds, int64_t next, double now) {
    if (rounds->has_work || next <= rounds->plain_from) {
        rounds->last_fixed_seconds = rounds->fixed_seconds;
        rounds->plain_from = next;
        rounds->plain_since = now;
    } else {
        rounds->is_past_first_checks = true;
        rounds->step_seconds = (now - rounds->plain_since) / (double)(next - rounds->plain_from);
    }
    rounds->has_work = false;
    rounds->fixed_seconds = 0;
    rounds->sharers = 1;
}

static bool has_doubled(int64_t step) {
    return (step & (step - 1)) == 0;
}

static gs_round round_at(const gs_rounds *rounds, int64_t step, bool can_afford) {
    if (rounds->every > 0) {
        return step < FIRST_STEPS || step % rounds->every == 0 ? GS_ROUND_WHOLE : GS_ROUND_NONE;
    }
    if (step < FIRST_STEPS && can_afford) {
        return GS_ROUND_WHOLE;
    }
    return has_doubled(step) || (step % PERIOD == 0 && can_afford) ? GS_ROUND_SLICE : GS_ROUND_NONE;
}

gs_round gs_rounds_begin(gs_rounds *rounds, int64_t step, double now, bool pace_can_afford) {
    end_step(rounds, step, now);
    bool can_afford = gs_rounds_can_afford(rounds, pace_can_afford);
    rounds->step = step;
    rounds->round = round_at(rounds, step, can_afford);
    rounds->may_overrun = can_afford && step >= START_OF_A_JOB;
    return rounds->round;
}

static int by_ticket(const void *left, const void *right) {
    int64_t a = (*(gs_turn *const *)left)->ticket, b = (*(gs_turn *const *)right)->ticket;
    return (a > b) - (a < b);
}

static void sort(gs_turn **turns, size_t count) {
    if (count > 0) {
        qsort((void *)turns, count, sizeof *turns, by_ticket);
    }
}

void gs_rounds_choose(gs_rounds *rounds, gs_turn **turns, size_t count, int32_t rank,
                      int32_t ranks) {
    sort(turns, count);
    if (rank >= 0 && rank < ranks && ranks > 1) {
        /* All ranks have a round when the step doubles, and so wait for each other only once. */
        rounds->sharers = has_doubled(rounds->step) ? 1 : ranks;
        for (size_t k = 0; !rounds->has_staggered && k < count * (size_t)rank / (size_t)ranks;
             k++) {
            turns[k]->ticket = ++rounds->tickets;
        }
        rounds->has_staggered = true;
        sort(turns, count);
    }
    /* What is paid in any case would be wasted on a slice that is smaller. */
    double fixed = rounds->last_fixed_seconds, least = fmax(fixed, rounds->size.least_seconds);
    double room = fmax(rounds->size.steps * rounds->step_seconds - fixed, least), planned = 0;
    rounds->left = room;
    rounds->oldest = count > 0 ? turns[0]->ticket : INT64_MAX;
    rounds->newest = INT64_MAX;
    for (size_t k = 0; k < count && rounds->newest == INT64_MAX; k++) {
        planned += turns[k]->seconds <= room || rounds->may_overrun ? turns[k]->seconds : 0;
        if (planned > room) {
            rounds->newest = turns[k > 0 ? k - 1 : 0]->ticket;
        }
    }
}

static bool fits_the_slice(gs_rounds *rounds, const gs_turn *turn) {
    if (turn->ticket <= rounds->newest && turn->seconds <= rounds->left) {
        rounds->left -= turn->seconds;
        return true;
    }
    bool overruns = rounds->may_overrun && turn->ticket <= rounds->oldest;
    rounds->may_overrun = rounds->may_overrun && !overruns;
    return overruns;
}

bool gs_rounds_admit(gs_rounds *rounds, gs_turn *turn) {
    bool is_new = turn->ticket == 0;
    if (!is_new && rounds->round == GS_ROUND_SLICE && !fits_the_slice(rounds, turn)) {
        return false;
    }
    if (is_new || rounds->round != GS_ROUND_NONE) {
        turn->ticket = ++rounds->tickets;
    }
    return true;
}

double gs_rounds_spend(gs_rounds *rounds, double seconds, bool is_fixed) {
    rounds->has_work = true;
    rounds->fixed_seconds += is_fixed ? seconds : 0;
    if (!rounds->is_past_first_checks) {
        rounds->first_seconds += seconds;
        return 0;
    }
    return seconds * rounds->sharers;
}
