/* What one run of a script leaves in its folder.
 *
 *     plan          JSON: how to run; src/experiment/script/launch.h has the keys
 *     output        all that the script printed
 *     report.json   the report of a run that was watched
 *     stopped       every process has taken its steps, and may end
 *     refusal       why the file guard could not go on
 *     PID.busy      that process trains, so the script is not stopped before it is done
 *     PID.who       JSON `{key, rank, ...}`. `key` names the process in every run
 *     PID.events    one line of JSON for each call of an optimizer, each loss and each time:
 *                   `{name, source, step, optimizer_step, draws, tensors}`. `name` is the same in
 *                   every run. `source` is the optimizer, or what stands in for one, and `step`
 *                   counts its calls. `optimizer_step` counts the script's steps, from 0. `draws`
 *                   has a word for each of PyTorch's generators, which changes when that does
 *     PID.values    the tensors' sketches, as doubles
 *     PID.calls, PID.sketches   in their place, for a side of `compare`: see record/sketched.h
 *     PID.reached   for such a side, a byte for each step so far, with those of earlier processes
 *     PID.steps     grows by a byte with each step
 *     PID.done      it has taken its steps
 *     PID.facts     JSON: what it has learnt, as in gs_run_facts
 *     TIME.error    the exception that ended a process at that nanosecond
 *
 * `tensors` maps a key to `{name, kind, dtype, shape, elements, offset, count, site}`. A gradient
 * that is absent has a `count` of 0. A sketch is the tensor itself if that is small, and otherwise
 * a fixed random projection of all its elements, which keeps distances. */
#ifndef GS_RECORD_RECORD_H
#define GS_RECORD_RECORD_H

#include "json/json.h"

enum { GS_SKETCH_LENGTH = 2008 };

typedef struct gs_event {
    const char *name, *source, *draws;
    int64_t step, optimizer_step;
    double loss;                /* of the source "loss"; NaN if it was not finite */
    double seconds, peak_bytes; /* of the source "time" */
    bool has_compiled;          /* in that time */
    const gs_json *tensors;
} gs_event;

typedef struct gs_process {
    const char *key, *values; /* the path of its sketches */
    int64_t rank;             /* -1 if it has none */
    gs_event *events;
    size_t count;
    const gs_json *suspects, *settings, *hooks; /* if the plan has asked for them */
} gs_process;

/* Over all processes: the largest number, and whether any says so. */
typedef struct gs_run_facts {
    int64_t steps, graphs, cache_hits;
    double compile_seconds;
    bool has_caches, may_draw, has_rerun, asks_if_compiling;
    /* Of the process that rounds most: the coarsest dtype, and the rounding that it computes in. */
    gradsan_dtype precision;
    double epsilon;
    bool rounds_on_purpose;
} gs_run_facts;

typedef struct gs_record {
    gs_process *processes;
    size_t count;
    gs_run_facts facts;
} gs_record;

/* All of it belongs to `doc`. A line that was cut short is left out. The tensors' labels take 180
 * MB for a thousand parameters on 16 ranks, so only a comparison should ask for them. */
gs_record gs_record_load(gs_json_doc *doc, const char *folder, bool with_tensors);

/* A file of the folder that holds one JSON value; NULL if there is none. */
gs_json *gs_record_file(gs_json_doc *doc, const char *folder, const char *name);

/* NULL if there is none. `place` is where it is likely to be. */
const gs_process *gs_process_named(const gs_record *record, const char *key);
const gs_event *gs_event_named(const gs_process *process, const char *name, size_t place);

#endif
