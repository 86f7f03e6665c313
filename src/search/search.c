/* Both searches look for the smallest number that holds. For subsets that number is the length of a
 * prefix: the last item of the shortest prefix that holds is needed, so it is kept, and the search
 * starts again on the items before it. Every later candidate then has a gap below a kept item where
 * the earlier ones had none, which is why none repeats. */
#include "search/search.h"

#include "base/clock.h"

#include <stdlib.h>

struct gs_search {
    int64_t start;   /* where galloping starts */
    int64_t lowest;  /* the smallest number that is not ruled out */
    int64_t holding; /* the smallest number that is known to hold */
    int64_t probes_left;
    double deadline;
    bool of_subsets;
    int64_t kept_count;
    int64_t kept[]; /* descending */
};

static gs_search *new_search(int64_t room, int64_t probes, double seconds, gradsan_error *error) {
    if (probes < 0 || !(seconds >= 0)) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT,
                "a search needs a budget of 0 or more, not %lld probes and %g seconds",
                (long long)probes, seconds);
        return NULL;
    }
    gs_search *search = calloc(1, sizeof *search + (size_t)room * sizeof(int64_t));
    if (!search) {
        gs_no_memory(error);
        return NULL;
    }
    search->probes_left = probes;
    search->deadline = gs_monotonic_seconds() + seconds;
    return search;
}

gs_search *gs_search_subsets(int64_t count, int64_t probes, double seconds, gradsan_error *error) {
    if (count < 0 || count > INT32_MAX) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "cannot search among %lld items", (long long)count);
        return NULL;
    }
    gs_search *search = new_search(count, probes, seconds, error);
    if (search) {
        search->of_subsets = true;
        search->start = 1;
        search->holding = count;
    }
    return search;
}

gs_search *gs_search_sizes(int64_t low, int64_t high, int64_t probes, double seconds,
                           gradsan_error *error) {
    if (low < 0 || low > high) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "cannot search the sizes from %lld to %lld",
                (long long)low, (long long)high);
        return NULL;
    }
    gs_search *search = new_search(0, probes, seconds, error);
    if (search) {
        search->start = low;
        search->lowest = low;
        search->holding = high;
    }
    return search;
}

void gs_search_free(gs_search *search) {
    free(search);
}

bool gs_search_finished(const gs_search *search) {
    return search->lowest == search->holding;
}

static int64_t middle(const gs_search *search) {
    return search->lowest + (search->holding - search->lowest) / 2;
}

/* Doubles the distance from the start, until bisection takes the shorter step. */
static int64_t gallop(const gs_search *search) {
    if (search->lowest <= search->start) {
        return search->start < search->holding ? search->start : search->lowest;
    }
    int64_t stride = search->lowest - search->start - 1;
    return stride < middle(search) - search->lowest ? search->lowest + stride : middle(search);
}

/* Whether the last two items kept, and the end of the prefix, are neighbours. */
static bool in_run(const gs_search *search) {
    return search->kept_count >= 2 && search->kept[search->kept_count - 2] == search->holding + 1;
}

static int64_t next_number(const gs_search *search) {
    if (search->kept_count == 0) {
        return gallop(search);
    }
    /* A run of needed items tends to go on, and testing that takes one probe for each. */
    if (in_run(search)) {
        return search->holding - 1;
    }
    /* Often the kept items are enough without any prefix. */
    return search->lowest == 0 ? 0 : middle(search);
}

static int64_t write_candidate(const gs_search *search, int64_t number, int64_t *values) {
    if (!search->of_subsets) {
        values[0] = number;
        return 1;
    }
    for (int64_t i = 0; i < number; i++) {
        values[i] = i;
    }
    for (int64_t i = 0; i < search->kept_count; i++) {
        values[number + i] = search->kept[search->kept_count - 1 - i];
    }
    return number + search->kept_count;
}

int64_t gs_search_next(const gs_search *search, int64_t *values) {
    if (gs_search_finished(search) || search->probes_left <= 0 ||
        gs_monotonic_seconds() >= search->deadline) {
        return -1;
    }
    return write_candidate(search, next_number(search), values);
}

void gs_search_answer(gs_search *search, bool holds) {
    if (gs_search_finished(search)) {
        return;
    }
    int64_t number = next_number(search);
    search->probes_left--;
    if (holds) {
        search->holding = number;
    } else {
        search->lowest = number + 1;
    }
    if (search->of_subsets && search->lowest == search->holding && search->holding > 0) {
        search->kept[search->kept_count++] = --search->holding;
        search->lowest = 0;
    }
}

int64_t gs_search_best(const gs_search *search, int64_t *values) {
    return write_candidate(search, search->holding, values);
}
