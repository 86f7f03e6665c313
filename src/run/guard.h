/* The file guard: runs a program that sees the real files with its own writes on top, while the
 * real files never change. docs/internals/architecture.md gives the reasons for its design.
 *
 * The guard is no defence against a program that means harm. It protects files from one that does
 * what training scripts do. */
#ifndef GS_RUN_GUARD_H
#define GS_RUN_GUARD_H

#include "base/error.h"

/* Names the guard's folder to all that it starts. A process that has it, and to which GS_GUARD_MARK
 * does not exist, has been started outside the guard on the run's behalf. */
#define GS_GUARD_VARIABLE "GRADSAN_GUARDED"

typedef struct gs_guard {
    const char *folder;    /* a private one, which holds the run's writes until it ends */
    char *const *writable; /* NULL-ended: the folders below which writes are real */
    /* Runs in a guarded child, and returns its exit status. If NULL, the guard is only tried out.
     */
    int (*start)(void *context);
    void *context;
} gs_guard;

/* Returns once the child has ended, and all that it started has been killed. False, with a message
 * that says what to do, if the guard could not be set up or had to stop the run.
 *
 * Call it in a process that has no other thread or child. It passes on the signals that ask for an
 * end. If that process is killed, what is left of the run can no longer open a file. */
bool gs_guard_run(const gs_guard *guard, int *wait_status, gradsan_error *error);

#endif
