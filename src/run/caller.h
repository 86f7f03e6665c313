/* A thread that waits in a system call: its memory, its open files, and the answer that it gets. */
#ifndef GS_RUN_CALLER_H
#define GS_RUN_CALLER_H

#include "run/linux.h"

#include "run/paths.h"

typedef struct gs_caller {
    int listener;
    gs_notification call;
} gs_caller;

/* These return 0 or an errno value. */
int gs_read_memory(pid_t thread, uint64_t address, void *bytes, size_t length);
int gs_write_memory(pid_t thread, uint64_t address, const void *bytes, size_t length);
int gs_read_string(pid_t thread, uint64_t address, char text[PATH_MAX]);

/* The link in /proc to an open file, or with AT_FDCWD to the working folder. */
void gs_descriptor_link(pid_t thread, int descriptor, char link[PATH_MAX]);

/* An open file's position and flags. */
int gs_descriptor_state(pid_t thread, int descriptor, int64_t *position, int *flags);

/* Takes on the thread's umask, so that what is made for it gets the mode that it would give. */
void gs_adopt_umask(pid_t thread);

/* Gives the caller an open file, at `number` or with -1 at a free one. Returns that, or a negated
 * errno value. Of the flags, O_CLOEXEC counts. */
int gs_hand_over(const gs_caller *caller, int descriptor, int number, int flags);

/* Ends the call with a result, or a negated errno value. */
void gs_answer(const gs_caller *caller, int64_t result);

/* Lets the kernel carry the call out as it is. */
void gs_let_through(const gs_caller *caller);

#endif
