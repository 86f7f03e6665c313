#include "check.h"
#include "memory/room.h"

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

static void test_trace_parks_only_if_it_must(void) {
    bool parks = true;
    CHECK(gs_place_trace(1000, 1000, 10, GIB, GIB, &parks) == 0 && !parks);
    CHECK(gs_place_trace(1000, GIB / 10, 10, GIB, 64 * GIB, &parks) == 0 && parks);
    CHECK(gs_place_trace(1000, GIB / 10, 10, GIB, 0, &parks) > 2 * GIB && !parks);
    CHECK(gs_place_trace(GIB, 1000, 10, GIB, 64 * GIB, &parks) > 20 * GIB);
}

int main(void) {
    test_a_budget_stays_near_the_jobs_peak_and_under_its_cap();
    test_trace_parks_only_if_it_must();
    return check_result();
}
