/* The system calls that change no file. Each goes through unless the run's own changes matter. */
#ifndef GS_RUN_READS_H
#define GS_RUN_READS_H

#include "run/request.h"

/* A path that exists for guarded processes alone, by which a Python knows that it is one. */
#define GS_GUARD_MARK "/proc/gradsan-guard"

gs_call_handler gs_on_stat, gs_on_access, gs_on_readlink, gs_on_getcwd, gs_on_getdents,
    gs_on_execute;
gs_call_handler gs_on_query; /* any other that asks about a file */
gs_call_handler gs_on_use;   /* one that only the caller can make, such as chdir */

#endif
