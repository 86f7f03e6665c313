#include "judge/replicas.h"
#include "judge/steps.h"
#include "report/query.h"
#include "report_support.h"

static void test_the_schedule(void) {
    int due = 0;
    for (int step = 0; step < 4096; step++) {
        due += gs_step_is_due(step, 0);
    }
    CHECK(due == 10 && gs_step_is_due(2, 0) && gs_step_is_due(3072, 0));
    CHECK(gs_step_is_due(1, 7) && gs_step_is_due(14, 7) && !gs_step_is_due(16, 7));
    CHECK(gs_checks_can_afford(1, 0) && !gs_checks_can_afford(60, 600));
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

static void test_starvation(void) {
    CHECK(gs_judge_starvation(&(gs_starvation){.has_orphans = true}) == GS_REACH_IDLE);
    CHECK(gs_judge_starvation(&(gs_starvation){.is_stray = true}) == GS_REACH_IDLE);
    CHECK(gs_judge_starvation(&(gs_starvation){.is_used = true}) == GS_REACH_CUT_OFF);
    CHECK(gs_judge_starvation(&(gs_starvation){false, true, true}) == GS_REACH_STALE);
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
    test_starvation();
    test_replicas();
    test_shards();
    test_drift();
    gs_json_doc_free(doc);
    return check_result();
}
