/* What one launch of a script leaves in its folder.
 *
 *     plan          JSON: how to run; python/gradsan/worker/launches.py has the keys
 *     stopped       every process has taken its steps, and may end
 *     PID.who       JSON `{key, rank, ...}`. `key` names the process in every launch
 *     PID.events    one line of JSON for each call of an optimizer and each loss:
 *                   `{name, source, step, optimizer_step, draws, tensors}`. `name` is the same in
 *                   every launch. `source` is the optimizer, or what stands in for one, and `step`
 *                   counts its calls. `optimizer_step` counts the script's steps, from 0. `draws`
 *                   changes whenever PyTorch's generators do
 *     PID.values    the tensors' sketches, as doubles
 *     PID.steps     grows by a byte with each step
 *     refusal       why the file guard could not go on
 *     PID.done      it has taken its steps
 *
 * `tensors` maps a key to `{name, kind, dtype, shape, elements, offset, count, site}`. A gradient
 * that is absent has a `count` of 0. A sketch is the tensor itself if that is small, and otherwise
 * a fixed random projection of all its elements, which keeps distances. */
#ifndef GS_TWINS_RECORD_H
#define GS_TWINS_RECORD_H

#include "json/json.h"

enum { GS_SKETCH_LENGTH = 2008 };

/* An object from each process's key to its `who`, with `events` by name and the path `values`. A
 * line that was cut short is left out. */
gs_json *gs_twin_load(gs_json_doc *doc, const char *folder);

/* One tensor of one process. Either may be NULL. */
typedef struct gs_sketch {
    const gs_json *process, *tensor;
} gs_sketch;

/* The statistics that the whole tensors have, as far as sketches tell. One that is absent counts as
 * zeros. False if both are, if their sizes differ, or if one cannot be read. */
bool gs_sketch_compare(gs_sketch value, gs_sketch reference, gradsan_stats *stats);

#endif
