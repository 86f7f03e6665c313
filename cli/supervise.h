/* Running the worker, and outliving whatever happens to it. */
#ifndef GS_CLI_SUPERVISE_H
#define GS_CLI_SUPERVISE_H

#include "notes.h"

/* How the worker ended. Start from `{0}`, and free both notes. */
typedef struct gs_ending {
    enum { GS_ENDED_BY_ITSELF, GS_ENDED_BY_TIMEOUT, GS_ENDED_BY_INTERRUPTION } cause;
    int wait_status;
    gs_note progress, outcome; /* as they stood before anything was done to stop it */
} gs_ending;

/* Runs the worker in a process group of its own, with its stdout sent to stderr, and returns once
 * that whole group is gone. `timeout` is in seconds, or 0 for none. False if it could not start. */
bool gs_supervise(char *const *arguments, const char *folder, double timeout, gs_ending *ending,
                  gradsan_error *error);

#endif
