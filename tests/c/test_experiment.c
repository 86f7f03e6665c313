#include "check.h"

#include "experiment/experiment.h"

#include <stdlib.h>

static int released;

static void release(void *resource) {
    released++;
    free(resource);
}

static gs_json *add_two_answers(gs_experiment *experiment, const gs_json *options) {
    gs_defer(experiment, release, malloc(1));
    double sum = gs_json_get_number(options, "start", 0);
    for (int i = 0; i < 2; i++) {
        sum += gs_json_as_number(gs_ask(experiment, "number", NULL), 100);
    }
    if (sum < 0) {
        gs_refuse_input(experiment, "too small");
    }
    return gs_json_number(gs_doc(experiment), sum);
}

static bool asks(gs_experiment *experiment, const char *expected) {
    char *request = gs_experiment_next(experiment, NULL);
    bool same = request && strcmp(request, expected) == 0;
    free(request);
    return same;
}

static void test_whole(const char *options, const char *last) {
    gs_experiment *experiment = gs_experiment_start(add_two_answers, options, NULL);
    CHECK(asks(experiment, "{\"ask\":\"number\"}"));
    CHECK(gs_experiment_feed(experiment, "2", NULL));
    CHECK(asks(experiment, "{\"ask\":\"number\"}"));
    CHECK(asks(experiment, last)); /* An earlier answer does not stand in for a missing one. */
    gs_experiment_free(experiment);
}

static void test_freeing_after_any_request(void) {
    for (int requests = 0; requests <= 4; requests++) {
        released = 0;
        gs_experiment *experiment = gs_experiment_start(add_two_answers, "{}", NULL);
        for (int i = 0; i < requests; i++) {
            free(gs_experiment_next(experiment, NULL));
        }
        gs_experiment_free(experiment);
        CHECK(released == (requests > 0));
    }
}

int main(void) {
    test_whole("{\"start\":1}", "{\"result\":103,\"ask\":\"finish\"}");
    test_whole("{\"start\":-200}", "{\"message\":\"too small\",\"ask\":\"refuse\"}");
    test_freeing_after_any_request();
    gradsan_error error;
    CHECK(!gs_experiment_start(add_two_answers, "{", &error) && error.status == GRADSAN_BAD_FORMAT);
    return check_result();
}
