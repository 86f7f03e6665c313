/* Has a thread make its system call again, with another path.
 *
 * Some calls cannot be made on a thread's behalf: chdir, execve, bind. For the moment of such a
 * call the thread is traced, its argument points at a new path on its stack, and is put back. */
#ifndef GS_RUN_REDIRECT_H
#define GS_RUN_REDIRECT_H

#include "run/caller.h"

#include <sys/types.h>

/* Those that are under way. Start from `{0}`. */
typedef struct gs_redirects {
    struct gs_redirect *first;
} gs_redirects;

/* Argument number `pointer` is to point at a copy of the bytes, at most PATH_MAX of them, and
 * number `size`, unless that is -1, to count them. Returns 0, and has then answered the caller, or
 * an errno value. */
int gs_redirect(gs_redirects *redirects, const gs_caller *caller, int pointer, int size,
                const void *bytes, size_t length);

/* Whether the thread's call is one that it makes again, and so may go through. */
bool gs_is_redirected(const gs_redirects *redirects, pid_t thread);

/* Must hear of all that waitpid reports. */
void gs_redirects_hear(gs_redirects *redirects, pid_t thread, int wait_status);

void gs_redirects_free(gs_redirects *redirects);

#endif
