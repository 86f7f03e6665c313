/* Leaving nothing behind, however the executable ends.
 *
 * The first use of gs_cli_scratch forks a janitor: a process that waits for a pipe to close, then
 * kills the worker's process group and removes the folder. That works after `kill -9` too, and
 * leaves a signal handler nothing to do but close the pipe and wait. */
#ifndef GS_CLI_CLEANUP_H
#define GS_CLI_CLEANUP_H

#include "base/error.h"

#include <limits.h>
#include <sys/types.h>

/* Makes a private folder, which the caller removes, and gives its absolute path. */
bool gs_make_temporary_folder(char folder[PATH_MAX], gradsan_error *error);

/* Names the process group to kill, or 0 for none. While there is one, a signal that would end the
 * executable is only noted, for the supervisor to act on. */
void gs_cleanup_watch_group(pid_t group);

/* The signal that was noted, or 0. */
int gs_cleanup_interruption(void);

/* Waits until all is clean. If a signal was noted, the process then dies of it. */
void gs_cleanup_finish(void);

#endif
