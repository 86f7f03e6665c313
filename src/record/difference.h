/* How one run differs from another, tensor by tensor. That is all that the comparer sees of them.
 *
 * A case runs in the driver's own process, which measures this exactly. For a script it comes from
 * the sketches in two records. */
#ifndef GS_RECORD_DIFFERENCE_H
#define GS_RECORD_DIFFERENCE_H

#include "record/record.h"

typedef struct gs_tensor_difference {
    const char *key; /* names it in every run */
    gradsan_dtype dtype;
    bool is_gradient, is_measured;
    gradsan_stats stats;  /* in which a tensor that one side lacks counts as zeros */
    const char *mismatch; /* a fault that needs no figures, such as another shape; or NULL */
    const char *quirk;    /* a difference in kind that leaves the values right; or NULL */
    const gs_json *label; /* its entry in a record */
} gs_tensor_difference;

/* One step of a case, or one event of a script. */
typedef struct gs_event_difference {
    const char *process, *name, *source;
    int64_t step, optimizer_step, rank;
    bool is_in_both; /* Otherwise it has no tensors. */
    bool is_aligned; /* The random generators were in the same state. */
    bool has_gradients;
    int32_t count;
    const gs_tensor_difference *tensors;
} gs_event_difference;

/* The events of each process are together, and in the reference's order. */
typedef struct gs_difference {
    const gs_event_difference *events;
    int32_t count;
    bool has_failed; /* A run could not be made, or did not finish. */
} gs_difference;

/* As far as sketches tell. It belongs to `doc`. */
gs_difference gs_difference_of(gs_json_doc *doc, const gs_record *value,
                               const gs_record *reference);

/* The same event, or tensor, of another difference; NULL if there is none. `place` is where it is
 * likely to be. */
const gs_event_difference *gs_same_event(const gs_difference *other,
                                         const gs_event_difference *event, int32_t place);
const gs_tensor_difference *gs_same_tensor(const gs_event_difference *other, const char *key,
                                           int32_t place);

#endif
