#include "check.h"
#include "model/random.h"
#include "search/search.h"

enum { ITEMS = 60, PLENTY = 1000 };

/* Subsets are bit masks here. */
typedef struct outcome {
    uint64_t best;
    int probes;
    bool finished;
} outcome;

static uint64_t mask_of(const int64_t *items, int64_t length) {
    uint64_t mask = 0;
    for (int64_t i = 0; i < length; i++) {
        CHECK(i == 0 || items[i - 1] < items[i]);
        mask |= UINT64_C(1) << items[i];
    }
    return mask;
}

/* The property is "has every needed item", or a coin toss if there is a `coin`. Checks what must be
 * true of any answers: no repeats, and a best that was seen to hold. */
static outcome minimise(int count, uint64_t needed, uint64_t *coin, int budget) {
    gs_search *search = gs_search_subsets(count, budget, INFINITY, NULL);
    uint64_t seen[PLENTY + 1] = {(UINT64_C(1) << count) - 1};
    uint64_t last_holding = seen[0];
    int64_t items[ITEMS] = {0};
    outcome result = {0};
    for (int64_t length = 0; (length = gs_search_next(search, items)) >= 0;) {
        uint64_t mask = mask_of(items, length);
        for (int i = 0; i <= result.probes; i++) {
            CHECK(seen[i] != mask);
        }
        seen[++result.probes] = mask;
        bool holds = coin ? gs_random_uniform(coin) < 0.3 : (mask & needed) == needed;
        last_holding = holds ? mask : last_holding;
        gs_search_answer(search, holds);
    }
    result.best = mask_of(items, gs_search_best(search, items));
    result.finished = gs_search_finished(search);
    CHECK(result.best == last_holding);
    gs_search_free(search);
    return result;
}

static void test_every_small_subset_is_found(void) {
    for (int count = 0; count <= 9; count++) {
        for (uint64_t needed = 0; needed < UINT64_C(1) << count; needed++) {
            outcome result = minimise(count, needed, NULL, PLENTY);
            CHECK(result.finished && result.best == needed);
        }
    }
}

static void test_probes_are_few(void) {
    CHECK(minimise(ITEMS, 1, NULL, 1).best == 1);
    CHECK(minimise(ITEMS, 1, NULL, PLENTY).probes == 2);
    CHECK(minimise(ITEMS, 2, NULL, PLENTY).probes == 3);
    CHECK(minimise(ITEMS, (UINT64_C(1) << ITEMS) - 1, NULL, PLENTY).probes <= ITEMS + 20);
    uint64_t random = 1;
    for (int trial = 0; trial < 500; trial++) {
        int count = 1 + trial % 5;
        uint64_t needed = 0;
        for (int i = 0; i < count; i++) {
            needed |= UINT64_C(1) << (int)(ITEMS * gs_random_uniform(&random));
        }
        outcome result = minimise(ITEMS, needed, NULL, PLENTY);
        CHECK(result.best == needed && result.probes <= 6 + 8 * count);
    }
}

static void test_any_answers_and_budgets(void) {
    uint64_t coin = 2;
    for (int trial = 0; trial < 500; trial++) {
        CHECK(minimise(trial % ITEMS, 0, &coin, PLENTY).finished);
    }
    for (int budget = 0; budget < 12; budget++) {
        outcome result = minimise(ITEMS, 0x10010010, NULL, budget);
        CHECK(result.probes == budget && !result.finished);
    }
    int64_t size = 0;
    gs_search *search = gs_search_sizes(1, 9, PLENTY, 0, NULL);
    CHECK(gs_search_next(search, &size) == -1 && !gs_search_finished(search));
    CHECK(gs_search_best(search, &size) == 1 && size == 9);
    gs_search_free(search);
}

static void check_size(int64_t low, int64_t high, int64_t answer) {
    int64_t budget = 2 + 2 * (int64_t)log2((double)(answer - low) + 1);
    gs_search *search = gs_search_sizes(low, high, budget, INFINITY, NULL);
    int64_t size = 0;
    while (gs_search_next(search, &size) == 1) {
        CHECK(size >= low && size < high);
        gs_search_answer(search, size >= answer);
    }
    CHECK(gs_search_finished(search) && gs_search_best(search, &size) == 1 && size == answer);
    gs_search_free(search);
}

static void test_sizes(void) {
    for (int64_t high = 3; high < 70; high++) {
        for (int64_t answer = 3; answer <= high; answer++) {
            check_size(3, high, answer);
        }
    }
    check_size(0, INT64_MAX, 0);
    check_size(0, INT64_MAX, INT64_MAX);
}

static void test_bad_arguments(void) {
    gradsan_error error = {0};
    CHECK(!gs_search_subsets(-1, 1, 1, &error) && strstr(error.message, "-1 items"));
    CHECK(!gs_search_subsets(1, 1, NAN, &error) && strstr(error.message, "budget"));
    CHECK(!gs_search_sizes(5, 4, 1, 1, &error) && strstr(error.message, "from 5 to 4"));
}

int main(void) {
    test_every_small_subset_is_found();
    test_probes_are_few();
    test_any_answers_and_budgets();
    test_sizes();
    test_bad_arguments();
    return check_result();
}
