/* Keeps the job's allocations out of the small holes that a check leaves in the heap.
 *
 * Listening to operators makes and frees thousands of small objects among others that stay. The
 * job's own would then be scattered over those holes, which slows a job that waits for the host by
 * a tenth. So the holes are held until the next check, which can use them again. */
#ifndef GS_MEMORY_HOLES_H
#define GS_MEMORY_HOLES_H

#include "gradsan.h"

typedef struct gs_holes gs_holes;

/* Those of this thread's heap, up to a few megabytes. NULL if it has none. */
gs_holes *gs_holes_fill(void);

void gs_holes_release(gs_holes *holes);

#endif
