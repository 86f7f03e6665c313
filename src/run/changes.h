/* Changing the overlay. These are the only functions that say where a write may go: each leaves in
 * the place's `file` a path that is the run's own, or writable. They refuse what the real files'
 * permissions would refuse. */
#ifndef GS_RUN_CHANGES_H
#define GS_RUN_CHANGES_H

#include "run/lookup.h"

/* For a place that is missing, and is about to be made. */
int gs_prepare_new(gs_overlay *overlay, gs_place *place);

/* For a regular file whose content is about to change. Its `data` are kept if they are needed. */
int gs_prepare_write(gs_overlay *overlay, gs_place *place, bool data);

/* For a regular file or a folder whose mode, owner, times or attributes are about to change. */
int gs_prepare_attributes(gs_overlay *overlay, gs_place *place);

/* For a folder whose entries are about to change. */
int gs_prepare_folder(gs_overlay *overlay, gs_place *folder);

/* Makes a missing place writable until the run ends, if it lies directly in that real folder. */
void gs_share_if_in(gs_overlay *overlay, gs_place *place, const char *folder);

/* As unlink or rmdir, renameat2 and link do. */
int gs_remove(gs_overlay *overlay, const gs_place *place, bool as_folder);
int gs_rename(gs_overlay *overlay, gs_place *from, gs_place *to, unsigned flags);
int gs_link(gs_overlay *overlay, gs_place *from, gs_place *to, int flags);

#endif
