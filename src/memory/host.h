/* What the host has left for this process. */
#ifndef GS_MEMORY_HOST_H
#define GS_MEMORY_HOST_H

#include "gradsan.h"

/* What the host can still give this process, within the limits of its control group and of each
 * group above it, in either version of cgroups. It is shared evenly among the ranks of a job on
 * this machine. */
int64_t gs_host_available(void);

/* The same, reading /proc and /sys below `root`, and for one process. */
int64_t gs_host_available_below(const char *root);

/* How many ranks of the job a launcher has started on this machine, or 0 if none tells. */
int64_t gs_host_ranks(void);

/* How many processors this process can keep busy, within its container's quota. */
int64_t gs_host_processors_below(const char *root);

#endif
