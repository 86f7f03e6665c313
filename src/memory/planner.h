/* What the files of the planner share. */
#ifndef GS_MEMORY_PLANNER_H
#define GS_MEMORY_PLANNER_H

#include "memory/plan.h"

/* A byte that crosses to or from the host costs this many that stay on the device, and so does one
 * that the host computes with. Starting an operator, on one track, costs as much as
 * GS_LAUNCH_BYTES. */
#define GS_HOST_COST 60.0
#define GS_LAUNCH_BYTES 4e7

/* The share of the budget that values may take, and still be put together on the device. */
#define GS_KEPT_WHOLE 0.5

/* A value that takes more operators than the first from held ones is held itself. No more values
 * than the second are made together. */
enum { GS_DEEPEST_RECIPE = 64, GS_MOST_TARGETS = 6 };

typedef struct gs_slot {
    bool root, large, needed_whole;
    bool streamed; /* never held: each user computes the pieces that it needs */
    bool on_device, on_host;
    int32_t readers;
    int32_t siblings; /* that follow it in the order */
    int32_t kinship;  /* while those are sought */
    double kept;      /* bytes of the held values that it is made from, if it is streamed */
    int32_t depth;    /* operators that a piece of it takes, if it is streamed */
    int32_t last;     /* the position in the order of its last use */
    int32_t holder;   /* the node whose memory it views; itself if it has its own */
    int32_t sharers, busy_at;
    int64_t held;  /* bytes of its own on the device */
    int32_t place; /* in the recipe, or GS_NONE */
} gs_slot;

/* A target, a streamed value, or one that those are made from, in the making of one piece. */
typedef struct gs_ingredient {
    int32_t node;
    int32_t target; /* its number among them, or GS_NONE */
    int32_t last;   /* the place of its last user */
    bool needed;
    gs_box box;
    double bytes;
    int32_t holder, sharers; /* the place whose memory it views, and how many view its own */
} gs_ingredient;

typedef struct gs_planner {
    const gs_graph *graph;
    const gs_demand *demand;
    gs_slot *slots;
    int32_t *order, length; /* in which the values are made */
    gs_ingredient *recipe;  /* by the numbers of the nodes */
    int32_t recipe_count;
    gs_plan plan;
    size_t step_capacity, box_capacity;
    double most_work; /* Planning stops once the plan costs more. */
    bool failed;
} gs_planner;

/* ---- streams.c ---- */

typedef struct gs_strategy {
    double large;       /* the share of the budget above which a value counts as large */
    int32_t held_depth; /* one with several readers is held if it takes so many operators */
    bool shares;        /* whether siblings are sought */
} gs_strategy;

/* Says which values are streamed, and how long the others live. Siblings, which read one streamed
 * value and not each other, come to follow each other in the order. */
void gs_choose_streams(gs_planner *planner, const gs_strategy *how, double budget);

/* Whether it is a root that may be yielded in pieces, and need not be held. */
bool gs_is_only_judged(const gs_planner *planner, int32_t node);

/* ---- walk.c ---- */

/* Returns the planner with the plan of this strategy. `schedule` has `length` nodes. */
gs_planner gs_walk(const gs_planner *start, const int32_t *schedule, const gs_strategy *how);

/* ---- pieces.c ---- */

/* A value that is wanted, and what to do with each piece. */
typedef struct gs_target {
    int32_t node;
    gs_action finish; /* GS_DO_YIELD_PIECE, GS_DO_WRITE or GS_DO_WRITE_TO_HOST */
} gs_target;

typedef struct gs_cutting {
    gs_target targets[GS_MOST_TARGETS];
    int32_t count;
    double budget;
    bool emit; /* whether to add the steps to the plan, or only to work out the figures */
    double peak, work;
} gs_cutting;

/* Cuts the recipe's targets in two, again and again, until each piece fits the budget or no cut
 * makes it smaller. Several targets are given up at the first piece that does not fit. */
void gs_cut_into_pieces(gs_planner *planner, gs_cutting *cutting);

/* ---- steps.c ---- */

void gs_emit(gs_planner *planner, gs_action action, int32_t node);
void gs_emit_box(gs_planner *planner, const gs_box *box);

bool gs_is_given(const gs_planner *planner, int32_t node);
bool gs_is_computed(const gs_planner *planner, int32_t node);
bool gs_is_cuttable(const gs_planner *planner, int32_t node);

/* Whether the node's value is a view of its first input. */
bool gs_is_alias(const gs_node *node);

/* Bytes of the value in wide floats; of the value on one track; of the value as the replay holds
 * it; and of what an operator that reads it may have to convert. */
double gs_widened_bytes(const gs_planner *planner, int32_t node);
double gs_copy_bytes(const gs_planner *planner, int32_t node);
double gs_held_bytes(const gs_planner *planner, int32_t node);
double gs_converted_bytes(const gs_planner *planner, int32_t reader, int32_t node);

/* The node's operator may need this many copies of its result while it runs. */
double gs_scratch_copies(const gs_planner *planner, int32_t node);

/* ---- boxes.c ---- */

gs_box gs_whole_box(const gs_value *value);

/* The share of the value's elements that lie in the box. */
double gs_box_share(const gs_value *value, const gs_box *box);

/* What a piece of `value` in `box` reads of `input`. The box grows to what the operator can make.
 */
gs_box gs_box_read(const gs_value *value, gs_box *box, const gs_value *input,
                   const gs_reading *reading, bool first_input);

/* Widens `hull` to hold `box`, of which at least one element is taken on each axis. */
void gs_box_join(const gs_value *value, gs_box *hull, bool empty, const gs_box *box);

#endif
