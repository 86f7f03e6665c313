#include "experiment/sides/equal_sums.h"

#define PRIME INT64_C(2147483647)

enum { BUCKETS = GS_KEYED_BUCKETS - GS_FIRST_HASHED_BUCKET, WIDTH = 2 * BUCKETS + 1 };

/* Modulo the prime. A row is a sum of fingerprints, and then how much of each `open` one it has. */
typedef struct basis {
    int64_t rows[BUCKETS + 1][WIDTH];
    int pivots[BUCKETS + 1];
    gs_summand *open[BUCKETS + 1];
    int count;
} basis;

static double signed_count(const gs_summand *one, int bucket) {
    return one->fingerprint->keyed[GS_FIRST_HASHED_BUCKET + bucket] * (one->side ? -1 : 1);
}

static int64_t inverse(int64_t number) {
    int64_t result = 1;
    for (int64_t power = PRIME - 2; power; power /= 2, number = number * number % PRIME) {
        result = power % 2 ? result * number % PRIME : result;
    }
    return result;
}

/* Returns false if it depends on the open ones. The row after the last then says how. */
static bool extend(basis *self, gs_summand *one) {
    int64_t *row = self->rows[self->count];
    for (int i = 0; i < WIDTH; i++) {
        row[i] = i < BUCKETS ? ((int64_t)signed_count(one, i) % PRIME + PRIME) % PRIME
                             : i == BUCKETS + self->count;
    }
    self->open[self->count] = one;
    for (int k = 0; k < self->count; k++) {
        int64_t factor = (PRIME - row[self->pivots[k]]) % PRIME;
        for (int i = 0; factor && i <= BUCKETS + k; i++) {
            row[i] = (row[i] + factor * self->rows[k][i]) % PRIME;
        }
    }
    int pivot = 0;
    while (pivot < BUCKETS && !row[pivot]) {
        pivot++;
    }
    if (pivot == BUCKETS) {
        return false;
    }
    int64_t factor = inverse(row[pivot]);
    for (int i = 0; i < WIDTH; i++) {
        row[i] = row[i] * factor % PRIME;
    }
    self->pivots[self->count++] = pivot;
    return true;
}

/* Whether the dependence takes each of its members once, from both sides. */
static bool is_set(const basis *self) {
    const int64_t *shares = self->rows[self->count] + BUCKETS;
    bool has_side[2] = {false, false};
    for (int k = 0; k <= self->count; k++) {
        if (shares[k] > 1) {
            return false;
        }
        has_side[self->open[k]->side] |= shares[k] == 1;
    }
    return has_side[0] && has_side[1];
}

static void close_set(basis *self, size_t number) {
    int count = self->count;
    for (int k = 0; k <= count; k++) {
        self->open[k]->set = self->rows[count][BUCKETS + k] ? number : 0;
    }
    self->count = 0;
    for (int k = 0; k < count; k++) {
        if (!self->open[k]->set) {
            (void)extend(self, self->open[k]);
        }
    }
}

/* Of layers that start equal, a later one depends on an earlier one, and waits for the next round.
 */
size_t gs_find_equal_sums(gs_experiment *experiment, gs_summand *summands, size_t count) {
    basis *self = gs_allocate(experiment, 1, sizeof *self);
    size_t sets = 0;
    for (size_t before = SIZE_MAX; before != sets;) {
        before = sets;
        self->count = 0;
        for (gs_summand *one = summands; one < summands + count; one++) {
            if (!one->set && !extend(self, one) && is_set(self)) {
                close_set(self, ++sets);
            }
        }
    }
    return sets;
}
