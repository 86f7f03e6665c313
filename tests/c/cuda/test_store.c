/* The store, with the emulator whose path is the argument to pin its memory. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check.h"
#include "base/clock.h"
#include "memory/store.h"

#define MIB ((int64_t)1 << 20)
#define PLENTY (4096 * MIB)

static gs_store_sizes sizes_of(gs_store *store) {
    gs_store_sizes sizes;
    gs_store_measure(store, &sizes);
    return sizes;
}

static void test_pinned_memory_is_reused_and_given_back(gs_store *store) {
    char *first = gs_store_take(store, 40 * MIB, 0, PLENTY, NULL);
    char *small = gs_store_take(store, 1, 0, PLENTY, NULL);
    CHECK(small == first + 40 * MIB);
    gs_store_give(store, first);
    CHECK(sizes_of(store).in_use > 0);
    gs_store_give(store, small);
    gs_store_trim(store, PLENTY, gs_monotonic_seconds());
    CHECK(sizes_of(store).in_use == 0 && gs_store_take(store, 39 * MIB, 0, PLENTY, NULL) == first);
    gs_store_give(store, first);

    /* Ever larger calls do not pile up. */
    for (int64_t size = 50 * MIB; size <= 100 * MIB; size += 10 * MIB) {
        gs_store_give(store, gs_store_take(store, size, 0, PLENTY, NULL));
    }
    CHECK(sizes_of(store).mapped < 130 * MIB);
    gs_store_trim(store, 100 * MIB, gs_monotonic_seconds());
    CHECK(sizes_of(store).mapped == 0);
}

static void test_memory_that_is_long_idle_goes_back(gs_store *store) {
    char *used = gs_store_take(store, 20 * MIB, 0, PLENTY, NULL);
    gs_store_give(store, gs_store_take(store, 20 * MIB, 0, PLENTY, NULL));
    gs_store_trim(store, PLENTY, gs_monotonic_seconds() + 10);
    CHECK(sizes_of(store).mapped == 2 * sizes_of(store).in_use);
    gs_store_trim(store, PLENTY, gs_monotonic_seconds() + 600);
    CHECK(sizes_of(store).in_use > 0 && sizes_of(store).mapped == sizes_of(store).in_use);
    gs_store_give(store, used);
    gs_store_trim(store, 0, 0);
}

static void test_other_memory_goes_back_at_once(gs_store *store) {
    char *block = gs_store_take(store, 3 * MIB, -1, PLENTY, NULL);
    memset(block, 1, 3 * MIB);
    pid_t child = fork();
    if (child == 0) {
        gs_store_give(store, block);
        _exit(gs_store_take(store, 1, -1, PLENTY, NULL) != NULL);
    }
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    gs_store_give(store, block);
    CHECK(sizes_of(store).mapped == 0);
}

static void test_what_the_host_cannot_spare_goes_to_a_file(gs_store *store) {
    setenv("TMPDIR", ".", 1);
    char *block = gs_store_take(store, 3 * MIB, -1, 4 * MIB, NULL);
    memset(block, 1, 3 * MIB);
    CHECK(sizes_of(store).in_files == 3 * MIB);
    gs_store_give(store, block);

    gradsan_error error = {0};
    setenv("TMPDIR", "/no/such/folder", 1);
    CHECK(!gs_store_take(store, 3 * MIB, -1, 4 * MIB, &error) && sizes_of(store).mapped == 0);
    CHECK_HAS(error.message, "/no/such/folder");
}

int main(int count, char **arguments) {
    if (CHECK(count == 2 && dlopen(arguments[1], RTLD_NOW))) {
        static gs_store *volatile store; /* so that it does not count as a leak */
        store = gs_store_new();
        test_pinned_memory_is_reused_and_given_back(store);
        test_memory_that_is_long_idle_goes_back(store);
        test_other_memory_goes_back_at_once(store);
        test_what_the_host_cannot_spare_goes_to_a_file(store);
    }
    return check_result();
}
