/* A process that gradsan starts and waits for. It stays in the caller's process group. */
#ifndef GS_RUN_CHILD_H
#define GS_RUN_CHILD_H

#include "json/json.h"

#include <sys/types.h>

typedef struct gs_child {
    pid_t id;
    bool has_ended;
    int status; /* once it has: its exit status, or the negated signal that ended it */
} gs_child;

/* `words` is an array of strings, the first of which is looked for in PATH. `variables` is an
 * object of changes to the environment, in which null unsets. The child reads nothing, and writes
 * both streams to the file `output`. It inherits no other file. Returns 0 or an errno value. */
int gs_child_start(gs_child *child, const gs_json *words, const gs_json *variables,
                   const char *output);

/* Does not wait. */
bool gs_child_has_ended(gs_child *child);

/* Does nothing once it has ended. */
void gs_child_signal(gs_child *child, int number);

/* What a child wrote to the file `output` of the folder, with its secrets masked. */
const char *gs_read_output(gs_json_doc *doc, const char *folder);

#endif
