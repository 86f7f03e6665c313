#include "ledger/facts.h"
#include "ledger/ledger.h"
#include "report/query.h"
#include "report_support.h"
#include "steps/clipping.h"
#include "steps/counter.h"
#include "steps/nonfinite.h"
#include "steps/reach.h"
#include "steps/replica.h"

#define SITE(line) "{\"file\": \"train.py\", \"line\": " #line "}"
#define TENSOR(name, shape) "{\"" name "\": [1, " shape "]}"

/* Frees the text. */
static gs_json *parse(char *text) {
    gs_json *value = gs_json_argument(doc, text);
    CHECK(value);
    free(text);
    return value;
}

static const char *message_of(const gs_json *fact) {
    return gs_words(gs_json_get(fact, "cause"), "message");
}

static double line_of(const gs_json *fact) {
    return gs_figure(gs_json_get(fact, "cause"), "line");
}

/* The report of a ledger that has had only this fact. */
static gs_json *report_after(gs_json *fact) {
    gs_ledger *ledger = gs_ledger_new("run", "train.py", NULL);
    gs_json_set_string(doc, fact, "check", "step");
    char *json = gs_json_dump(doc, fact, NULL);
    parse(gs_ledger_enter_fact(ledger, json, NULL));
    free(json);
    gs_json *report = parse(gs_ledger_report(ledger, NULL));
    gs_ledger_free(ledger);
    return report;
}

static void test_the_schedule(void) {
    int due = 0;
    for (int step = 0; step < 4096; step++) {
        due += gs_step_is_due(step, 0);
    }
    CHECK(due == 10 && gs_step_is_due(2, 0) && gs_step_is_due(3072, 0));
    CHECK(gs_step_is_due(1, 7) && gs_step_is_due(14, 7) && !gs_step_is_due(16, 7));
}

static void test_counting(void) {
    gs_step_counter counter = {.is_due = true, .rules = GS_RULE_STALE | GS_RULE_CLEARED};
    gs_optimizer_history history = {0};
    CHECK(!gs_steps_begin_pass(&counter, false, true) &&
          !gs_steps_begin_pass(&counter, true, true));
    CHECK(gs_steps_seen(&counter) == 1 && !gs_steps_on_update(&counter, &history, true));
    gs_steps_end_step(&counter, true);
    const gs_json *seen = gs_json_at(parse(gs_steps_checked(&counter, NULL)), 0);
    CHECK_HAS(gs_json_as_string(gs_json_at(gs_list(seen, "rules"), 1), ""), "stale-optimizer");
    CHECK(gs_steps_current(&counter) == 1 && counter.was_due);
    /* One more step with no pass is no sign of passes that go unheard, and two are. */
    CHECK(!gs_steps_on_update(&counter, &history, true) && !counter.passes);
    CHECK(gs_steps_on_update(&counter, &history, true) && counter.passes == 1);
    CHECK(gs_count_true(parse(gs_steps_miss_passes(&counter, NULL)), "blocks_pass") == 1);
    CHECK(!gs_steps_on_update(&counter, &history, true));
    CHECK(gs_steps_begin_pass(&counter, false, false));
    gs_steps_end_step(&counter, true);
    CHECK(!counter.was_due);
    CHECK(!gs_json_count(parse(gs_steps_conclude(&counter, NULL))));
    gs_step_counter unheard = {.steps = 2, .has_optimizer = true};
    CHECK(gs_json_count(parse(gs_steps_conclude(&unheard, NULL))) == 2);
}

static void test_a_violation_becomes_a_finding(void) {
    const char *tensors = "{\"a\": [1, [2]], \"b\": [1, []], \"c\": [1, []], \"d\": [1, []]}";
    gs_json *fact = parse(gs_violation_json(GS_RULE_FROZEN, 7, SITE(3), tensors, NULL, NULL));
    CHECK_HAS(message_of(fact), "a, b, c and 1 more no longer requires");
    const gs_json *report = report_after(fact);
    const gs_json *finding = gs_json_at(gs_list(report, "findings"), 0);
    CHECK(gs_is(report, "verdict", "warn") && gs_figure(finding, "optimizer_step") == 7);
    CHECK(gs_count_equal(gs_list(report, "tensors"), "kind", "state") == 4);
    CHECK(gs_count_equal(gs_list(report, "tensors"), "against", gs_check_named("step")->against));

    gs_ledger *ledger = gs_ledger_new("run", "train.py", NULL);
    gradsan_error error = {0};
    CHECK(!gs_ledger_enter_fact(ledger, "{\"fact\": \"Rumour\"}", &error));
    CHECK_HAS(error.message, "Rumour");
    CHECK(!gs_ledger_enter_fact(ledger, "{\"fact\": \"Unfinished\"}", NULL));
    gs_ledger_free(ledger);
}

static void test_clipping(void) {
    CHECK_NEAR(gs_share_left_by_clipping(4096, 1, 1024), 1.0 / 1024, 1e-12);
    CHECK_NEAR(gs_share_left_by_clipping(8, 2, 1024), 0.25, 1e-12);
    CHECK(gs_share_left_by_clipping(4096, 0.3, 65536) < 1);
    CHECK(gs_share_left_by_clipping(0.5, 1, 1024) == 1);
    CHECK(gs_share_left_by_clipping(INFINITY, 1, 1024) == 1);
    CHECK(gs_share_left_by_clipping(4096, 1, 1) == 1);
    CHECK(gs_share_left_by_clipping(4096, 512, 1024) == 1);
    CHECK(gs_share_left_by_clipping(4096, 0.001 * 65536, 65536) == 1);
    CHECK(gs_share_left_by_clipping(4096, 10, 1000) == 1);
}

static void test_clipping_while_scaled_is_a_fault(void) {
    gs_json *fact =
        parse(gs_clipping_violation(4096, 0.5, 65536, 0, NULL, TENSOR("w", "[4]"), NULL));
    CHECK_HAS(message_of(fact), "clipped to 0.5 while they carry the loss scale of 65536,");
    CHECK(gs_is(report_after(fact), "verdict", "fault"));
    fact = parse(gs_clipping_violation(0.25, 0.5, 65536, 0, NULL, TENSOR("w", "[4]"), NULL));
    CHECK(!gs_json_count(gs_list(report_after(fact), "findings")));
}

static bool is_clipped(double a, double b, double norm) {
    return gs_is_clipped((double[]){a, b, norm}, (double[]){3, -4, 5}, 3, GRADSAN_FLOAT32);
}

static void test_a_gradient_that_was_clipped_is_known_again(void) {
    CHECK(is_clipped(3, -4, 5) && is_clipped(0.6, -0.8, 1) && is_clipped(1, -1, 1.4));
    CHECK(!is_clipped(6, -8, 10) && !is_clipped(0.8, -0.6, 1) && !is_clipped(0, 0, 5));
    CHECK(!is_clipped(NAN, -4, 5) && !is_clipped(3, -4, NAN));
}

static bool turns(gs_weights *weights, int64_t step, bool is_after, double magnitude) {
    return gs_weights_read(weights, step, is_after, (int32_t[]){0}, &magnitude, 1);
}

/* The fact of a weight that is finite before step 2, and NaN after the update of `step`. */
static gs_json *nan_after(int64_t step, int64_t known, int64_t finite) {
    gs_weights *weights = gs_weights_new();
    CHECK(gs_weights_add(weights, TENSOR("w", "[4]"), NULL) == 0);
    CHECK(!turns(weights, 0, true, NAN)); /* It has never been finite. */
    CHECK(!turns(weights, 1, true, 1) && !turns(weights, 2, false, INFINITY));
    CHECK(!turns(weights, 2, false, 1) && turns(weights, step, true, NAN));
    CHECK(gs_weights_has_turned(weights, 0) && !gs_weights_has_turned(weights, -1));
    gs_json *fact = parse(gs_weights_violation(weights, known, finite, SITE(1), SITE(2), NULL));
    CHECK(!turns(weights, step + 1, true, NAN) && !gs_weights_has_turned(weights, 0));
    gs_weights_free(weights);
    return fact;
}

static void test_non_finite_weights(void) {
    CHECK_HAS(message_of(nan_after(2, 1, 0)), "Step 2 turns w into NaN, since this backward pass");
    CHECK_HAS(message_of(nan_after(2, 1, 1)), "although the gradient is finite");
    CHECK_HAS(message_of(nan_after(2, 0, 0)), "Step 2 turns w into NaN. ");
    CHECK_HAS(message_of(nan_after(9, 1, 1)), "Between steps 2 and 9, w turned into NaN.");
    CHECK(line_of(nan_after(2, 1, 0)) == 1 && line_of(nan_after(2, 1, 1)) == 2);
    CHECK(gs_is(report_after(nan_after(2, 0, 0)), "verdict", "fault"));
}

static const int64_t TRAINED = 1, STARVED = 2, ORPHAN = 3;

static gs_reach *with_a_starved_parameter(bool is_stray) {
    gs_reach *reach = gs_reach_new();
    gs_reach_mark(reach, GS_REACH_HELD, (int64_t[]){TRAINED, STARVED}, 2);
    CHECK(gs_reach_on_leaves(reach, &(gs_leaf){TRAINED, 0, true, true}, 1));
    CHECK(!gs_reach_on_leaves(reach, &(gs_leaf){TRAINED, 1, true, true}, 1));
    gs_reach_on_gradients(reach, true, &TRAINED, 1);
    gs_reach_add_starved(reach, STARVED, TENSOR("old", "[4, 8]"), SITE(1), is_stray, false);
    return reach;
}

/* The last fact at the job's end, or NULL. It frees the table. */
static gs_json *conclusion(gs_reach *reach) {
    const gs_json *facts = parse(gs_reach_conclude(reach, 5, true, NULL));
    gs_reach_free(reach);
    return gs_json_at(facts, gs_json_count(facts) - 1);
}

static void test_starved_parameters(void) {
    CHECK_HAS(gs_words(conclusion(with_a_starved_parameter(false)), "reason"), "idle on purpose");

    gs_reach *reach = with_a_starved_parameter(false);
    CHECK(gs_reach_wants_calls(reach));
    gs_reach_mark(reach, GS_REACH_USED, &STARVED, 1);
    gs_reach_on_cut(reach, SITE(2), false, &STARVED, 1);
    gs_reach_on_cut(reach, SITE(3), false, &STARVED, 1);
    CHECK(!gs_reach_wants_calls(reach));
    CHECK(!gs_json_count(parse(gs_reach_conclude(reach, 5, false, NULL))));
    const gs_json *fact = conclusion(reach);
    CHECK_HAS(message_of(fact),
              "uses old, but in 5 steps no gradient came back. Look for a detach");
    CHECK(line_of(fact) == 2);

    reach = with_a_starved_parameter(false);
    gs_reach_on_cut(reach, SITE(4), true, &STARVED, 1);
    CHECK(gs_json_count(parse(gs_reach_conclude(reach, 5, false, NULL))) == 1);
    gs_reach_on_gradients(reach, false, &STARVED, 1);
    CHECK(!gs_reach_has_suspects(reach) && !conclusion(reach));
}

static gs_reach *with_an_orphan(const char *tensors) {
    gs_reach *reach = with_a_starved_parameter(true);
    CHECK(gs_reach_on_leaves(reach, &(gs_leaf){ORPHAN, 0, true, true}, 1));
    CHECK(gs_reach_any(reach, GS_REACH_NEW_ORPHAN, &ORPHAN, 1));
    gs_reach_add_orphan(reach, ORPHAN, tensors, true);
    return reach;
}

static void test_orphans(void) {
    CHECK_HAS(message_of(conclusion(with_an_orphan(TENSOR("new", "[2, 8]")))),
              "No optimizer holds new, so its gradient is lost");
    CHECK_HAS(gs_words(conclusion(with_an_orphan(TENSOR("new", "[8]"))), "text"),
              "No optimizer holds new. If that is meant");
    gs_reach *reach = with_an_orphan(TENSOR("new", "[2, 8]"));
    gs_reach_on_leaves(reach, &(gs_leaf){ORPHAN, 1, true, true}, 1); /* updated by hand */
    CHECK(gs_is(conclusion(reach), "fact", "Undecided"));
}

#define DIGESTS(gradient, weights)                                                                 \
    "{\"passed\": {\"w\": [" #gradient "]}, \"given\": {\"w\": [" #gradient                        \
    "]}, \"weights\": [" #weights "]}"

/* Returns how many comparisons are open then. */
static size_t open_step(gs_replica *replica, int64_t step, const char *ours) {
    CHECK(gs_replica_open(replica, "key", step, 1, "[0]", ours, TENSOR("w", "[4]"), NULL));
    return gs_json_count(parse(gs_replica_questions(replica, NULL)));
}

static void test_a_replica(void) {
    for (int meets_again = 0; meets_again < 2; meets_again++) {
        gs_replica *replica = gs_replica_new();
        gs_drift signs = {0};
        CHECK(gs_replica_on_pass(replica, SITE(1), false, false, NULL));
        CHECK(open_step(replica, 0, DIGESTS(1, 5)) == 1);
        parse(gs_replica_answer(replica, 0, NULL, false, NULL)); /* The peer is late. */
        CHECK(!gs_replica_may_drift(replica, true, &signs));
        CHECK(open_step(replica, 1, DIGESTS(1, 6)) == 2);
        parse(gs_replica_answer(replica, 0, DIGESTS(2, 5), true, NULL));
        parse(
            gs_replica_answer(replica, 1, meets_again ? DIGESTS(2, 6) : DIGESTS(2, 7), true, NULL));
        CHECK(!gs_replica_answer(replica, 2, NULL, false, NULL));
        CHECK(gs_replica_differs(replica) && open_step(replica, 2, DIGESTS(1, 7)) == 1);
        CHECK(!gs_replica_can_judge(replica, &signs, 2) &&
              gs_replica_can_judge(replica, &signs, 64));
        gs_json *fact = gs_json_at(parse(gs_replica_judge(replica, &signs, NULL)), 0);
        if (CHECK((fact == NULL) == meets_again) && fact) {
            CHECK_HAS(message_of(fact), "Ranks 0 and 1 give their optimizers different gradients");
            CHECK(gs_is(report_after(fact), "verdict", "fault"));
        }
        gs_replica_free(replica);
    }
}

static void test_digests_of_an_earlier_attempt_accuse_nobody(void) {
    gs_replica *replica = gs_replica_new();
    open_step(replica, 0, DIGESTS(1, 5));
    parse(gs_replica_answer(replica, 0, DIGESTS(2, 5), false, NULL));
    CHECK(gs_replica_is_waiting(replica) && !gs_replica_differs(replica));
    const gs_json *facts = parse(gs_replica_judge(replica, &(gs_drift){0}, NULL));
    CHECK_HAS(gs_words(gs_json_at(facts, 0), "reason"), "before a restart");
    gs_replica_free(replica);
}

static size_t differing(const char *ours, const char *theirs) {
    const gs_json *a = report_with("run", "pass", ours), *b = report_with("run", "pass", theirs);
    return gs_json_count(gs_json_get(gs_replicas_compare(doc, a, b), "differing"));
}

static void test_replicas(void) {
    const char *ours = "{'passed':{'w':[1,2]},'given':{'w':[1,2]},'weights':[5]}";
    CHECK(differing(ours, "{'passed':{'w':[2,1]},'given':{'w':[2,1]},'weights':[5]}") == 1);
    CHECK(!differing(ours, "{'passed':{'w':[1,2]},'given':{'w':[2,1]},'weights':[5]}"));
    CHECK(!differing(ours, "{'passed':{'w':[2,1]},'given':{'w':[1,2]},'weights':[5]}"));
    CHECK(!differing(ours, "{'passed':{'w':[2,1]},'given':{'w':[2,1]},'weights':[6]}"));
    CHECK(!differing(ours, "{'passed':{'w':[null,1]},'given':{'w':[null,1]},'weights':[5]}"));
    CHECK(differing("{'given':{'w':[1]},'weights':[5]}", "{'given':{'w':[2]},'weights':[6]}") == 1);
}

static bool sharded(const char *our_shard, const char *their_shard) {
    char ours[128], theirs[128];
    snprintf(ours, sizeof ours, "{'given':{'w':[1]},'weights':[5],'shard':%s}", our_shard);
    snprintf(theirs, sizeof theirs, "{'given':{'w':[2]},'weights':[5],'shard':%s}", their_shard);
    const gs_json *a = report_with("run", "pass", ours), *b = report_with("run", "pass", theirs);
    return gs_json_as_bool(gs_json_get(gs_replicas_compare(doc, a, b), "sharded"), false);
}

static void test_shards(void) {
    CHECK(sharded("{'w':true}", "{}") && !sharded("{}", "{'w':true}"));
    CHECK(!sharded("{'w':true}", "{'w':true}") && !sharded("{'w':true}", "null"));
}

static void test_drift(void) {
    CHECK(gs_judge_drift(&(gs_drift){.was_stopped = true}) == GS_DRIFT_FAULT);
    CHECK(gs_judge_drift(&(gs_drift){.may_be_local = true}) == GS_DRIFT_FAULT);
    CHECK(gs_judge_drift(&(gs_drift){.met_again = true, .is_sharded = true}) == GS_DRIFT_FAULT);
    CHECK(gs_judge_drift(&(gs_drift){.met_again = true, .was_edited = true}) == GS_DRIFT_AVERAGED);
    CHECK(gs_judge_drift(&(gs_drift){.step_communicates = true}) == GS_DRIFT_MAY_BE_AVERAGED);
    gs_drift local = {.may_be_local = true, .was_stopped = true};
    CHECK(gs_judge_drift(&local) == GS_DRIFT_CUT_SHORT);
    CHECK(gs_drift_patience(&local) > gs_drift_patience(&(gs_drift){0}));
}

int main(void) {
    doc = gs_json_doc_new();
    test_the_schedule();
    test_clipping();
    test_counting();
    test_a_violation_becomes_a_finding();
    test_clipping_while_scaled_is_a_fault();
    test_a_gradient_that_was_clipped_is_known_again();
    test_non_finite_weights();
    test_starved_parameters();
    test_orphans();
    test_a_replica();
    test_digests_of_an_earlier_attempt_accuse_nobody();
    test_replicas();
    test_shards();
    test_drift();
    gs_json_doc_free(doc);
    return check_result();
}
