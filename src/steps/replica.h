/* One rank's replica of a DistributedDataParallel: its comparisons with its neighbours, and the
 * verdict on a drift. Nobody waits for another rank, so a comparison stays open until the
 * neighbour's digests are there. */
#ifndef GS_STEPS_REPLICA_H
#define GS_STEPS_REPLICA_H

#include "steps/digests.h"
#include "steps/rules.h"

typedef struct gs_replica gs_replica;

/* NULL if memory ran out. */
gs_replica *gs_replica_new(void);
void gs_replica_free(gs_replica *replica);

/* Hears of a backward pass through the model. False on failure. */
bool gs_replica_on_pass(gs_replica *replica, const char *site, bool is_no_sync, bool has_hook,
                        gradsan_error *error);

/* Opens a comparison with each of `peers`, an array of ranks. `ours` are this rank's digests of
 * `tensors`, and `key` is where the store has those of a step. False on failure. */
bool gs_replica_open(gs_replica *replica, const char *key, int64_t step, int32_t rank,
                     const char *peers, const char *ours, const char *tensors,
                     gradsan_error *error);

/* An array with [key, peer] for each open comparison, earliest first. Those that get no answer
 * before the next call are dropped. */
char *gs_replica_questions(gs_replica *replica, gradsan_error *error);

/* Answers one, by its index. `theirs` is NULL if the peer has not come so far, and `is_current` if
 * it is sure to be of this attempt of the job. Returns an array of facts. */
char *gs_replica_answer(gs_replica *replica, size_t index, const char *theirs, bool is_current,
                        gradsan_error *error);

/* Whether the gradients are known to have differed; and whether a comparison waits for digests
 * that may be an earlier attempt's. */
bool gs_replica_differs(const gs_replica *replica);
bool gs_replica_is_waiting(const gs_replica *replica);

/* Whether a drift may begin now. It is watched from then: a rank that is ahead sees no other. It
 * also adds what it knows to the signs. */
bool gs_replica_may_drift(const gs_replica *replica, bool has_gradients, gs_drift *signs);

/* Adds what it knows to the signs, and says whether a drift that has been watched for so many steps
 * can be judged. */
bool gs_replica_can_judge(const gs_replica *replica, gs_drift *signs, int64_t steps);

/* Ends that watch. Returns an array of facts. */
char *gs_replica_judge(gs_replica *replica, const gs_drift *signs, gradsan_error *error);

#endif
