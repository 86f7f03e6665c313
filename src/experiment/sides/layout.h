/* Matched parameters, and how each side lays them out. */
#ifndef GS_EXPERIMENT_SIDES_LAYOUT_H
#define GS_EXPERIMENT_SIDES_LAYOUT_H

#include "experiment/sides/parameters.h"

enum { GS_SIDES = 2 };

typedef struct gs_members {
    gs_model_parameter **at;
    size_t count;
} gs_members;

/* What of a sketch can be compared. */
typedef enum gs_sketch_part {
    GS_PART_KEYED,
    GS_PART_FOLDED, /* where there are few keys, and both sides lay the elements out alike */
    GS_PART_TOTAL   /* where they may not: only the sum and the norm */
} gs_sketch_part;

/* Some parameters of each side that hold the same weights. */
typedef struct gs_match {
    gs_members sides[GS_SIDES];
    gs_sketch_part part;
    bool is_edited[GS_SIDES]; /* between two steps */
    bool is_padded;           /* One side has further zeros. */
    /* If not NULL, one side holds a second time the weights of that match, and the other does not.
     */
    const struct gs_match *tied_to;
} gs_match;

typedef struct gs_matching {
    gs_model models[GS_SIDES];
    gs_match **matches; /* in order from the loss */
    size_t count;
    gs_members unmatched[GS_SIDES];
    bool edits_differ; /* Only one side edits some weight, so they part after the first step. */
    bool moved_zeros_differ; /* Weights that start at 0 may have been moved in two ways. */
    /* The first step of a process that resumes from weights that were edited, and so have other
     * keys; or INT64_MAX. */
    int64_t rekeyed_at;
} gs_matching;

/* Of all the members together. */
gs_sketch gs_fingerprint_of(gs_members members);

typedef struct gs_replica_sketch {
    gs_sketch sketch;
    const gs_piece *piece; /* one of its pieces; NULL if no optimizer had it at that step */
    bool is_whole;
    bool is_absent;  /* The gradient of some piece is None. */
    bool lacks_edit; /* It is a process's last step, so what the script then does is not known. */
} gs_replica_sketch;

gs_replica_sketch gs_replica_of(gs_members members, gs_quantity_kind kind, int64_t step,
                                int32_t copy);

/* For matches that have their members: sets the rest, and puts them in order. */
void gs_lay_out_matches(gs_experiment *experiment, gs_matching *matching);

/* Whether the two sides fuse, split or shard it in different ways. */
bool gs_is_cut_otherwise(const gs_match *match);

/* "q.weight + k.weight + v.weight", or the first few of many. */
const char *gs_members_name(gs_json_doc *doc, gs_members members);

/* Appends their names to an array. */
void gs_list_members(gs_json_doc *doc, gs_json *names, gs_members members);

#endif
