/* The system calls that reach a file by its name: the filter that catches them, and their handlers.
 */
#ifndef GS_RUN_CALLS_H
#define GS_RUN_CALLS_H

#include "run/request.h"

/* From now on, those of the calling thread and of all that it starts wait for an answer. Returns
 * the descriptor on which they arrive, or a negated errno value. Once that is closed, they fail. */
int gs_catch_calls(void);

/* Answers the one that `request->caller` has received. */
void gs_serve_call(gs_request *request);

#endif
