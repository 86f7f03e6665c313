#include "steps/replica.h"

#include <math.h>
#include <string.h>

#include "base/array.h"

enum { MOST_EARLY = 8 };

static const char NO_SYNC[] =
    "The last backward pass of each step must run outside no_sync, and its forward pass too.";
static const char BYPASS[] =
    "Call the DistributedDataParallel itself and not its .module, leave no_sync before the last "
    "forward pass, and wrap the model only once each trained parameter requires a gradient.";
static const char HOOK[] =
    " If it is the communication hook that leaves them different, average the weights.";

/* Where a drift began tells what it is, so a comparison for which the peer was late is kept too. */
typedef enum state { DROPPED, WAITING, EARLY } state;

/* Of this rank's digests at one step with a neighbour's. */
typedef struct comparison {
    gs_json_doc *doc;
    const char *key;
    const gs_json *ours, *tensors;
    int64_t step;
    int32_t rank, peer;
    bool has_moved; /* whether this rank's weights have changed since its previous digests */
    state state;
} comparison;

struct gs_replica {
    comparison *comparisons; /* earliest first */
    size_t count, capacity;
    gs_json_doc *doc;
    gs_json *weights; /* the latest digest of each optimizer's, by the name of the first */
    char *site;
    bool is_no_sync, has_hook;
    /* The first difference, which is a finding unless the weights prove to be averaged. */
    gs_json *violation;
    int64_t differed_at;
    int32_t differed_from;
    bool is_sharded, met_again;
};

gs_replica *gs_replica_new(void) {
    gs_replica *replica = calloc(1, sizeof *replica);
    if (replica) {
        replica->doc = gs_json_doc_new();
        replica->weights = gs_json_object(replica->doc);
    }
    return replica;
}

void gs_replica_free(gs_replica *replica) {
    if (replica) {
        for (size_t i = 0; i < replica->count; i++) {
            gs_json_doc_free(replica->comparisons[i].doc);
        }
        gs_json_doc_free(replica->doc);
        free(replica->comparisons);
        free(replica->site);
        free(replica);
    }
}

bool gs_replica_on_pass(gs_replica *replica, const char *site, bool is_no_sync, bool has_hook,
                        gradsan_error *error) {
    free(replica->site);
    replica->site = site ? strdup(site) : NULL;
    replica->is_no_sync = is_no_sync;
    replica->has_hook = has_hook;
    return replica->site || !site || gs_no_memory(error);
}

/* Whether the digest of the weights is another than last time. NaN always is. */
static bool on_weights(gs_replica *replica, const gs_json *ours, const gs_json *tensors) {
    const char *first = gs_json_count(tensors) ? gs_json_key_at(tensors, 0) : "";
    const gs_json *now = gs_json_get(ours, "weights");
    const gs_json *before = gs_json_get(replica->weights, first);
    bool has_moved = !before;
    for (size_t i = 0; i < gs_json_count(now); i++) {
        has_moved = has_moved || gs_json_as_number(gs_json_at(now, i), NAN) !=
                                     gs_json_as_number(gs_json_at(before, i), NAN);
    }
    /* A document never frees a value that was replaced, so the live ones move to a new one. */
    gs_json_doc *doc = gs_json_doc_new();
    replica->weights = gs_json_copy(doc, replica->weights);
    replica->violation = replica->violation ? gs_json_copy(doc, replica->violation) : NULL;
    gs_json_set(doc, replica->weights, first, gs_json_copy(doc, now));
    gs_json_doc_free(replica->doc);
    replica->doc = doc;
    return has_moved;
}

bool gs_replica_open(gs_replica *replica, const char *key, int64_t step, int32_t rank,
                     const char *peers, const char *ours, const char *tensors,
                     gradsan_error *error) {
    gs_json_doc *scratch = gs_json_doc_new();
    const gs_json *ranks = gs_json_argument(scratch, peers);
    const gs_json *digests = gs_json_argument(scratch, ours);
    const gs_json *named = gs_json_argument(scratch, tensors);
    bool has_moved = on_weights(replica, digests, named);
    comparison *all = gs_reserve(replica->comparisons, &replica->capacity,
                                 replica->count + gs_json_count(ranks), sizeof *all);
    replica->comparisons = all ? all : replica->comparisons;
    bool is_whole = all && !gs_json_failed(scratch) && !gs_json_failed(replica->doc);
    for (size_t i = 0; is_whole && i < gs_json_count(ranks); i++) {
        gs_json_doc *doc = gs_json_doc_new();
        comparison one = {.doc = doc,
                          .key = gs_json_keep(doc, key, strlen(key)),
                          .ours = gs_json_copy(doc, digests),
                          .tensors = gs_json_copy(doc, named),
                          .step = step,
                          .rank = rank,
                          .peer = (int32_t)gs_json_as_number(gs_json_at(ranks, i), -1),
                          .has_moved = has_moved};
        is_whole = !gs_json_failed(doc);
        one.state = is_whole ? WAITING : DROPPED;
        all[replica->count++] = one;
    }
    gs_json_doc_free(scratch);
    return is_whole || gs_no_memory(error);
}

static size_t count_in(const gs_replica *replica, state wanted) {
    size_t count = 0;
    for (size_t i = 0; i < replica->count; i++) {
        count += replica->comparisons[i].state == wanted;
    }
    return count;
}

char *gs_replica_questions(gs_replica *replica, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *questions = gs_json_array(doc);
    size_t early = count_in(replica, EARLY), count = 0;
    for (size_t i = 0; i < replica->count; i++) {
        comparison one = replica->comparisons[i];
        if (one.state == DROPPED || (one.state == EARLY && early-- > MOST_EARLY)) {
            gs_json_doc_free(one.doc);
            continue;
        }
        one.state = DROPPED;
        replica->comparisons[count++] = one;
        gs_json *question = gs_json_push(doc, questions, gs_json_array(doc));
        gs_json_push(doc, question, gs_json_string(doc, one.key));
        gs_json_push(doc, question, gs_json_integer(doc, one.peer));
    }
    replica->count = count;
    return gs_json_result(doc, questions, error);
}

static gs_json *cause_of(const gs_replica *replica, const comparison *one) {
    gs_json_doc *doc = replica->doc;
    gs_json *words = gs_json_object(doc), *ranks = gs_json_array(doc);
    bool is_low = one->rank < one->peer;
    gs_json_push(doc, ranks, gs_json_integer(doc, is_low ? one->rank : one->peer));
    gs_json_push(doc, ranks, gs_json_integer(doc, is_low ? one->peer : one->rank));
    gs_json_set(doc, words, "low", gs_json_at(ranks, 0));
    gs_json_set(doc, words, "high", gs_json_at(ranks, 1));
    gs_json_set_string(doc, words, "harm",
                       replica->is_sharded ? "each shard of the weights learns from one rank's data"
                                           : "the replicas drift apart");
    gs_json_set_string(doc, words, "advice", replica->is_no_sync ? NO_SYNC : BYPASS);
    gs_json_set_string(doc, words, "hook", replica->has_hook && !replica->is_no_sync ? HOOK : "");
    gs_json *cause = gs_rule_cause(doc, GS_RULE_UNSYNCED, gs_json_argument(doc, replica->site),
                                   NULL, words, NULL);
    gs_json_set(doc, cause, "ranks", ranks);
    return cause;
}

static void on_difference(gs_replica *replica, const comparison *one, const gs_json *result) {
    gs_json_doc *doc = replica->doc;
    const gs_json *differing = gs_json_get(result, "differing");
    gs_json *tensors = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(differing); i++) {
        const char *name = gs_json_key_at(differing, i);
        gs_json_set(doc, tensors, name, gs_json_copy(doc, gs_json_get(one->tensors, name)));
    }
    replica->is_sharded = gs_json_get_bool(result, "sharded", false);
    replica->differed_at = one->step;
    replica->differed_from = one->peer;
    replica->violation =
        gs_violation(doc, GS_RULE_UNSYNCED, one->step, cause_of(replica, one), tensors);
    for (size_t i = 0; i < gs_json_count(differing); i++) {
        const gs_json *figures = gs_json_at(differing, i);
        double norm = gs_json_as_number(gs_json_at(figures, 0), NAN);
        gs_violation_measure(doc, replica->violation, i, norm, norm,
                             gs_json_as_number(gs_json_at(figures, 1), NAN));
    }
}

static void weigh(gs_replica *replica, const comparison *one, const gs_json *result) {
    /* Under a learning rate of 0, equal weights prove neither the same step nor an averaging. */
    if (!one->has_moved) {
        return;
    }
    if (!replica->violation && gs_json_count(gs_json_get(result, "differing"))) {
        on_difference(replica, one, result);
    } else if (replica->violation && one->step > replica->differed_at &&
               one->peer == replica->differed_from) {
        replica->met_again = replica->met_again || gs_json_get_bool(result, "same_weights", false);
    }
}

char *gs_replica_answer(gs_replica *replica, size_t index, const char *theirs, bool is_current,
                        gradsan_error *error) {
    if (index >= replica->count) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "no comparison has the index %zu", index);
        return NULL;
    }
    comparison *one = &replica->comparisons[index];
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *facts = gs_json_array(doc);
    if (theirs && is_current) {
        const gs_json *result = gs_replicas_compare(doc, one->ours, gs_json_argument(doc, theirs));
        if (!gs_json_get_bool(result, "aligned", false)) {
            gs_add_undecided(doc, facts, "whether ranks that may be at different steps agree");
        }
        weigh(replica, one, result);
    } else {
        one->state = theirs ? WAITING : EARLY;
    }
    if (gs_json_failed(replica->doc)) {
        gs_json_doc_free(doc);
        gs_no_memory(error);
        return NULL;
    }
    return gs_json_result(doc, facts, error);
}

bool gs_replica_differs(const gs_replica *replica) {
    return replica->violation != NULL;
}

bool gs_replica_is_waiting(const gs_replica *replica) {
    return count_in(replica, WAITING) > 0;
}

bool gs_replica_may_drift(const gs_replica *replica, bool has_gradients, gs_drift *signs) {
    signs->may_be_local = signs->may_be_local || replica->is_no_sync || replica->has_hook;
    return replica->violation || gs_replica_is_waiting(replica) ||
           (replica->is_no_sync && has_gradients);
}

bool gs_replica_can_judge(const gs_replica *replica, gs_drift *signs, int64_t steps) {
    signs->is_sharded = replica->is_sharded;
    signs->met_again = replica->met_again;
    bool is_cleared =
        !replica->violation && !gs_replica_is_waiting(replica) && !replica->is_no_sync;
    return is_cleared || steps >= gs_drift_patience(signs);
}

char *gs_replica_judge(gs_replica *replica, const gs_drift *signs, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *facts = gs_json_array(doc);
    gs_drift_outcome outcome = replica->violation ? gs_judge_drift(signs) : GS_DRIFT_AVERAGED;
    if (!replica->violation && gs_replica_is_waiting(replica)) {
        gs_add_undecided(doc, facts, "whether another rank's checksums date from before a restart");
    } else if (outcome == GS_DRIFT_FAULT) {
        gs_json_push(doc, facts, gs_json_copy(doc, replica->violation));
    } else if (outcome == GS_DRIFT_MAY_BE_AVERAGED) {
        gs_add_undecided(doc, facts, "whether replicas whose gradients differ are being averaged");
    } else if (outcome == GS_DRIFT_CUT_SHORT) {
        gs_add_undecided(doc, facts,
                         "whether replicas whose gradients differ would have been averaged");
    }
    replica->violation = NULL;
    for (size_t i = 0; i < replica->count; i++) {
        if (replica->comparisons[i].state == WAITING) {
            replica->comparisons[i].state = DROPPED;
        }
    }
    return gs_json_result(doc, facts, error);
}
