/* Assertions for the C tests. Each test_*.c is one program whose main returns check_result(). */
#ifndef GS_TESTS_CHECK_H
#define GS_TESTS_CHECK_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static int check_failures;

static inline bool check_that(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
        check_failures++;
    }
    return holds;
}

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)
#define CHECK_NEAR(value, expected, tolerance) CHECK(fabs((value) - (expected)) <= (tolerance))
#define CHECK_HAS(text, part) CHECK((text) && strstr((text), (part)))

static inline int check_result(void) {
    return check_failures != 0;
}

#endif
