/* The files as a guarded run sees them: the real ones, with its own changes on top.
 *
 * The *store* is a private folder that mirrors the root. What the run makes at /a/b lies at
 * STORE/a/b, and is its *own*. An entry of the store may instead have an *origin*, the real file
 * that shows in its place. A folder with an origin is *merged*: it lists the real entries too, less
 * those that the run has removed. Any other entry with one is a placeholder for a file that was
 * renamed, so that renaming copies nothing.
 *
 * The functions of this folder that return int return 0 or an errno value, unless they say
 * otherwise. */
#ifndef GS_RUN_OVERLAY_H
#define GS_RUN_OVERLAY_H

#include "base/error.h"
#include "run/paths.h"
#include "run/table.h"

enum { GS_LINKLESS_SLOTS = 4096 };

typedef struct gs_origin {
    gs_table hidden; /* names for which the real folder no longer answers */
    bool has_own_times, has_own_mode;
    char real[];
} gs_origin;

typedef struct gs_overlay {
    char store[PATH_MAX];
    char copies[PATH_MAX]; /* of real files that have several names, by device and inode */
    char shared_memory[PATH_MAX], temporary[PATH_MAX]; /* the real folders for those */
    gs_table origins;                                  /* by the paths that the run sees */
    gs_table writable;       /* paths at and below which writes are real */
    gs_table writable_stems; /* the same, for paths that start so */
    gs_table shared; /* real files that the run made for others to see, and that end with it */
    bool has_moved_files, has_linked_copies;
    /* Hashes of real paths that were found to hold no link. Python asks about the same few folders
     * some 20,000 times as it imports PyTorch. */
    uint64_t *linkless;
    int64_t copy_budget;         /* in bytes */
    char last_written[PATH_MAX]; /* for the message when the disk runs low */
    gradsan_error failure;       /* if it has a status, the run must stop */
} gs_overlay;

/* Makes the store in `folder`. NULL on failure. */
gs_overlay *gs_overlay_new(const char *folder, gradsan_error *error);

/* Also removes the store and the shared files. */
void gs_overlay_free(gs_overlay *overlay);

/* Whether writes are real from this very path on. */
bool gs_overlay_passes(const gs_overlay *overlay, const char *path);

/* The path at which the run sees a file whose true path is `file`. `path` may be `file`. */
int gs_overlay_path_of(const gs_overlay *overlay, const char *file, char path[PATH_MAX]);

gs_origin *gs_origin_at(const gs_overlay *overlay, const char *path); /* or NULL */
int gs_origin_add(gs_overlay *overlay, const char *path, const char *real);
void gs_origin_forget(gs_overlay *overlay, const char *path);

/* The origins at and below each of two paths go to the other. */
int gs_origins_exchange(gs_overlay *overlay, const char *a, const char *b, bool has_folders);

#endif
