/* The places where a guarded run's writes are real. */
#ifndef GS_RUN_WRITABLE_H
#define GS_RUN_WRITABLE_H

#include "run/overlay.h"

/* Adds the kernel's own folders, the caches of compilers and model hubs as the environment places
 * them, and the NULL-ended `folders`, which need not exist. */
bool gs_add_writable(gs_overlay *overlay, char *const *folders, gradsan_error *error);

#endif
