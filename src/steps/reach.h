/* Whether each trained parameter gets a gradient, and each gradient reaches an optimizer.
 *
 * A parameter is *starved* while an optimizer holds it and it has had no gradient. An *orphan* gets
 * gradients, and no optimizer holds it. Tensors go by their Python ids, so that a model which the
 * job lets go of is freed. If memory runs out, gs_reach_conclude fails. */
#ifndef GS_STEPS_REACH_H
#define GS_STEPS_REACH_H

#include "steps/rules.h"

typedef struct gs_reach gs_reach;

/* What is known of a tensor. */
typedef enum gs_reach_flag {
    GS_REACH_FED = 1,      /* it has had a gradient */
    GS_REACH_HELD = 2,     /* by an optimizer */
    GS_REACH_IN_GRAPH = 4, /* a compiled graph takes it, and so links to it, gradient or none */
    GS_REACH_STARVED = 8,
    GS_REACH_USED = 16,      /* by the forward pass, with gradients on, while it is starved */
    GS_REACH_NEW_ORPHAN = 32 /* as of the latest pass that it was a leaf of, unless it is held */
} gs_reach_flag;

/* A leaf of a backward pass that has ended. The Python package mirrors this. */
typedef struct gs_leaf {
    int64_t id, version;
    bool is_parameter, has_gradient;
} gs_leaf;

/* NULL if memory ran out. */
gs_reach *gs_reach_new(void);
void gs_reach_free(gs_reach *reach);

/* Gives each of the tensors the mark HELD, IN_GRAPH or USED; and tells whether any has a mark. */
void gs_reach_mark(gs_reach *reach, gs_reach_flag mark, const int64_t *ids, size_t count);
bool gs_reach_any(const gs_reach *reach, gs_reach_flag mark, const int64_t *ids, size_t count);

/* Returns whether to look for optimizers that may hold some of them. */
bool gs_reach_on_leaves(gs_reach *reach, const gs_leaf *leaves, size_t count);

/* Hears which of an optimizer's parameters have a gradient, at a step that may be checked. */
void gs_reach_on_gradients(gs_reach *reach, bool is_checked, const int64_t *ids, size_t count);

/* A weight that an update moves has had a gradient, by whatever way. */
void gs_reach_on_move(gs_reach *reach, int64_t id);

/* These tensors are cut off from their gradients at the site: by a detach or the like, or by a
 * reentrant checkpoint that no gradient can enter. */
void gs_reach_on_cut(gs_reach *reach, const char *site, bool by_checkpoint, const int64_t *ids,
                     size_t count);

/* Each enters the only one of `tensors`. An orphan `is_among_trained` if an optimizer trains its
 * model. A starved one `is_stray` if it belongs to no model that trains, and `is_all_idle` if all
 * that its optimizer holds is starved. `site` is of that optimizer's step. */
void gs_reach_add_orphan(gs_reach *reach, int64_t id, const char *tensors, bool is_among_trained);
void gs_reach_add_starved(gs_reach *reach, int64_t id, const char *tensors, const char *site,
                          bool is_stray, bool is_all_idle);

/* Whether there is something to learn at steps that are not checked; and from the modules that the
 * forward pass calls. */
bool gs_reach_has_suspects(const gs_reach *reach);
bool gs_reach_wants_calls(const gs_reach *reach);

/* An array of facts, after so many steps. Until the job has ended, a loss may yet be switched on.
 */
char *gs_reach_conclude(const gs_reach *reach, int64_t steps, bool has_ended, gradsan_error *error);

#endif
