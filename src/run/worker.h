/* Supervising a Python worker: a whole command for the executable, or a task for an experiment.
 *
 * python/gradsan/worker/job.py is the other side. It is given `COMMAND FOLDER OPTION...`, each
 * option as `name:type[=value]`, and keeps four files in FOLDER, which outlast its crash:
 *
 *     progress   "compiled" or "eager", a newline, and what is being done
 *     run        which run has begun and how many are left, a newline, and what it is for
 *     report     the JSON report so far
 *     outcome    "done", "usage", "missing" or "bug", a newline, and a message
 *
 * The caller prepares a worker, starts its process, tells gs_worker_begin, and then asks
 * gs_worker_has_ended many times a second. Nothing here waits. */
#ifndef GS_RUN_WORKER_H
#define GS_RUN_WORKER_H

#include "run/child.h"

#include <limits.h>

/* A file whose first line is a kind, and whose rest is a message. */
typedef struct gs_note {
    gs_text content;
    const char *kind, *message; /* both "" if there is no such file */
} gs_note;

bool gs_note_is(const gs_note *note, const char *kind);

typedef enum gs_stop {
    GS_STOP_NONE,
    GS_STOP_OVER, /* it has exited, or lingers after its outcome */
    GS_STOP_TIMEOUT,
    GS_STOP_INTERRUPTION
} gs_stop;

typedef struct gs_worker {
    char folder[PATH_MAX];
    gs_child process;
    bool leads_group;                 /* if so, the whole group is stopped, and waited for */
    double seconds;                   /* that it may take, or 0 for no limit */
    double began, last_busy, stopped; /* on the monotonic clock */
    gs_stop stop;
    gs_note progress, run, outcome; /* as they stood before anything was done to stop it */
} gs_worker;

/* Makes its folder below `parent`. It can be freed even if this fails. */
bool gs_worker_prepare(gs_worker *worker, const char *parent, double seconds, gradsan_error *error);
void gs_worker_begin(gs_worker *worker, pid_t id);
void gs_worker_free(gs_worker *worker);

/* Reads the notes again, and stops a worker whose time is up. */
bool gs_worker_has_ended(gs_worker *worker);
void gs_worker_interrupt(gs_worker *worker);

/* What it is doing, as a phrase such as "compiling the model". */
const char *gs_worker_activity(const gs_worker *worker);

/* The latest report. NULL if there is none. */
gs_json *gs_worker_report(gs_json_doc *doc, const gs_worker *worker, gradsan_error *error);

typedef enum gs_worker_outcome {
    GS_WORKER_DONE,
    GS_WORKER_USAGE,   /* the input is to blame */
    GS_WORKER_MISSING, /* it has no usable PyTorch */
    GS_WORKER_BUG,
    GS_WORKER_DIED /* or was stopped, before it had an outcome */
} gs_worker_outcome;

gs_worker_outcome gs_worker_outcome_of(const gs_worker *worker);

/* Why a worker that has ended is not done; NULL if it is. `limit` is its time limit in words. */
const char *gs_worker_failure(gs_json_doc *doc, const gs_worker *worker, const char *limit);

#endif
