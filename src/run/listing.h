/* The entries of a merged folder: first those that only the store has, and then the real ones.
 *
 * A listing keeps no state. How far it has come is the position of an open folder, the store's or
 * the real one, so it also goes on from where the kernel had come before the folder was merged. */
#ifndef GS_RUN_LISTING_H
#define GS_RUN_LISTING_H

#include "run/lookup.h"

typedef struct gs_listing {
    bool in_store;    /* which of the two folders `position` is of */
    int64_t position; /* 0 is the start of both */
    char *records;    /* as getdents64 gives them */
    size_t capacity, length;
    int folder; /* open at the new position, for the caller to close; or -1 */
} gs_listing;

/* Fills in `records` from that position on. There are none at the end. */
int gs_list_folder(const gs_overlay *overlay, const gs_place *folder, gs_listing *listing);

/* ENOTEMPTY if the run sees an entry in the folder, which need not be merged. */
int gs_require_empty(const gs_overlay *overlay, const gs_place *folder);

#endif
