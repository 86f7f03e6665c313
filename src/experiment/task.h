/* Running a module of python/gradsan/commands/tasks as a worker of its own.
 *
 * A task stays in this process's group and writes below its scratch folder, so the executable ends
 * it and removes its files whatever happens here. An experiment with tasks has the options of its
 * command, and these, which are spelled as gs_spelled_path reads them:
 *
 *     scratch      a temporary folder
 *     executable   the driver's own Python
 *     boot         the package's _boot.py
 *     words        the command's options, as its worker was given them
 *
 * Its driver, python/gradsan/worker/tasks.py, also knows this request:
 *
 *     fork   {command, folder, words}: runs the task in a fork, and answers with the process's id
 * or with why it could not. The folder is spelled */
#ifndef GS_EXPERIMENT_TASK_H
#define GS_EXPERIMENT_TASK_H

#include "experiment/experiment.h"
#include "run/worker.h"

typedef struct gs_task {
    const char *module;
    const gs_json *words;     /* its options */
    const char *python;       /* NULL for a fork of the driver */
    const gs_json *variables; /* changes to the environment of `python` */
    double seconds;           /* after which it is stopped, or 0 */

    gs_worker *worker; /* once it has been started */
    bool has_ended;
    const gs_json *result; /* its last one, even if it did not finish. May be NULL */
    const char *failure;   /* why it did not finish, or NULL */
    bool is_refused;       /* the input is to blame, rather than the interpreter or the compiler */
} gs_task;

/* Those of the command's own words whose options have one of these names, which end with NULL. */
gs_json *gs_task_words(gs_json_doc *doc, const gs_json *options, const char *const *names);

/* One that cannot be started has ended, with that failure. */
void gs_task_start(gs_experiment *experiment, const gs_json *options, gs_task *task);

/* Does not wait, and takes nothing of the document while the task runs. */
bool gs_task_has_ended(gs_experiment *experiment, gs_task *task);

#endif
