#include "check.h"
#include "memory/host.h"
#include "memory/room.h"

#include <stdlib.h>

#define GIB ((int64_t)1 << 30)

static void test_a_budget_stays_near_the_jobs_peak_and_under_its_cap(void) {
    gs_usage usage = {80 * GIB, 68 * GIB, 11 * GIB, .allocated = 6 * GIB, .peak = 10 * GIB};
    gs_room room;
    gs_device_room(&usage, &room);
    CHECK(room.budget > 4 * GIB && room.budget < 5 * GIB && room.limit > 40 * GIB);
    CHECK(!gs_should_release(&usage, GIB) && gs_should_release(&usage, 2 * GIB));

    usage.cap = usage.reserved;
    gs_device_room(&usage, &room);
    CHECK(room.budget == room.limit && room.limit >= 3 * GIB && room.limit <= 4 * GIB);
    CHECK(gs_should_release(&usage, 1) && !gs_should_release(&usage, 0));

    usage.out_of_reach = 4 * GIB;
    gs_device_room(&usage, &room);
    CHECK(room.limit < GIB);

    /* Another process has taken what the cap would allow. */
    usage = (gs_usage){80 * GIB, 0, 11 * GIB, .allocated = 11 * GIB, .peak = 11 * GIB};
    gs_device_room(&usage, &room);
    CHECK(room.limit > 0 && room.limit < GIB / 100);
}

static gs_trace_place place_of(gs_graph_size size, int64_t parking, int64_t beside) {
    int64_t needed = 0;
    gs_trace_place place = gs_place_trace(&size, GIB, parking, beside, &needed);
    CHECK((place == GS_TRACE_NOWHERE) ==
          (needed > (place < GS_TRACE_BESIDE || !beside ? GIB : beside)));
    return place;
}

static void test_trace_parks_or_leaves_only_if_it_must(void) {
    gs_graph_size small = {.inputs = 1000, .saved = 1000, .largest = 10}, deep = small,
                  wide = small;
    deep.saved = GIB / 10;
    wide.inputs = GIB;
    CHECK(place_of(small, GIB, 64 * GIB) == GS_TRACE_IN_PLACE);
    CHECK(place_of(deep, 32 * GIB, 64 * GIB) == GS_TRACE_PARKED);
    CHECK(place_of(deep, 0, 64 * GIB) == GS_TRACE_BESIDE);
    CHECK(place_of(deep, 0, 0) == GS_TRACE_NOWHERE);
    CHECK(place_of(wide, 32 * GIB, 64 * GIB) == GS_TRACE_BESIDE);
    CHECK(place_of(wide, 32 * GIB, 8 * GIB) == GS_TRACE_NOWHERE);
}

static void test_the_host_keeps_only_the_scores_that_have_dropout(void) {
    gs_graph_size size = {.scores = GIB, .largest_scores = GIB / 4};
    CHECK(place_of(size, 0, GIB) == GS_TRACE_BESIDE);
    size.dropped_scores = GIB;
    CHECK(place_of(size, 0, GIB) == GS_TRACE_NOWHERE);
}

static void test_ranks_share_half_of_the_host(void) {
    gs_share alone, told, untold;
    CHECK(unsetenv("LOCAL_WORLD_SIZE") == 0);
    gs_host_share(1, &alone);
    gs_host_share(8, &untold);
    CHECK(setenv("LOCAL_WORLD_SIZE", "8", 1) == 0);
    gs_host_share(64, &told);
    CHECK(alone.bytes < gs_host_available_below("") * 3 / 4);
    CHECK(untold.bytes < alone.bytes / 5 && untold.bytes > alone.bytes / 12);
    CHECK(told.bytes < alone.bytes / 5 && told.bytes > alone.bytes / 12 && told.threads >= 1);
}

int main(void) {
    test_a_budget_stays_near_the_jobs_peak_and_under_its_cap();
    test_trace_parks_or_leaves_only_if_it_must();
    test_the_host_keeps_only_the_scores_that_have_dropout();
    test_ranks_share_half_of_the_host();
    return check_result();
}
