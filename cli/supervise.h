/* Running the worker, and outliving whatever happens to it. */
#ifndef GS_CLI_SUPERVISE_H
#define GS_CLI_SUPERVISE_H

#include "run/worker.h"

/* Runs the worker in a process group of its own, with its stdout sent to stderr, and returns once
 * that whole group is gone. False if it could not start. */
bool gs_supervise(gs_worker *worker, char *const *arguments, gradsan_error *error);

#endif
