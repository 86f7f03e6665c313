#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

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

static void put(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void test_a_limit_on_any_control_group_counts(void) {
    static const char *const FOLDERS[] = {"proc",
                                          "proc/self",
                                          "sys",
                                          "sys/fs",
                                          "sys/fs/cgroup",
                                          "sys/fs/cgroup/job",
                                          "sys/fs/cgroup/job/task"};
    char root[] = "room-XXXXXX";
    CHECK(mkdtemp(root) && chdir(root) == 0);
    CHECK(gs_host_available_below(".") > 0);
    for (size_t i = 0; i < sizeof FOLDERS / sizeof *FOLDERS; i++) {
        CHECK(mkdir(FOLDERS[i], 0700) == 0);
    }
    put("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
    put("proc/self/cgroup", "0::/job/task\n");
    put("sys/fs/cgroup/job/task/memory.max", "max\n");
    put("sys/fs/cgroup/job/task/memory.current", "100\n");
    CHECK(gs_host_available_below(".") == 8000 * 1024);
    put("sys/fs/cgroup/job/memory.max", "5000\n");
    put("sys/fs/cgroup/job/memory.current", "4000\n");
    put("sys/fs/cgroup/job/memory.stat", "anon 3000\ninactive_file 500\n");
    CHECK(gs_host_available_below(".") == 1500);
}

int main(void) {
    test_a_budget_stays_near_the_jobs_peak_and_under_its_cap();
    test_trace_parks_only_if_it_must();
    test_a_limit_on_any_control_group_counts();
    return check_result();
}
