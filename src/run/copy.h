/* Copying one regular file, within the room that a run may take. */
#ifndef GS_RUN_COPY_H
#define GS_RUN_COPY_H

#include "run/lookup.h"

/* Puts a copy at `target`, whole or not at all, with the file's mode and times. Without its `data`
 * the copy is empty. A file that exceeds what is left of the budget stops the run. */
int gs_copy_file(gs_overlay *overlay, const gs_place *source, const char *target, bool data);

#endif
