/* Following a path through the overlay, as the kernel follows one through the real files. */
#ifndef GS_RUN_LOOKUP_H
#define GS_RUN_LOOKUP_H

#include "run/overlay.h"

#include <sys/stat.h>

/* Where a path leads. */
typedef struct gs_place {
    char path[PATH_MAX]; /* as the run sees it, without links or dots */
    char file[PATH_MAX]; /* where it truly lies, if it exists or is writable */
    struct stat status;  /* of that */
    gs_origin *origin;
    bool exists;
    bool is_stored;   /* the store has an entry at its path */
    bool is_own;      /* `file` is not a real one */
    bool is_writable; /* it is real, and may be changed */
    bool differs;     /* left to itself, the kernel may not come to `file` */
    bool has_slash;   /* the path ended in one */
    int dots;         /* 1 or 2 if it ended in "." or ".." */
} gs_place;

/* How to treat the last name of a path, and what is wanted. */
enum {
    GS_FOLLOW = 1,    /* a symbolic link */
    GS_AS_ENTRY = 2,  /* not even with a slash after it, as when it is made, removed or renamed */
    GS_ONLY_READS = 4 /* so unless it `differs`, nothing else of the place need be filled in */
};

/* Looks up an absolute path, for that thread. A last name that is missing is no error. After an
 * error, only `differs` and `has_slash` are valid. */
int gs_look_up(const gs_overlay *overlay, pid_t thread, const char *path, int how, gs_place *place);

/* The folder that holds a place. */
int gs_look_up_parent(const gs_overlay *overlay, const gs_place *place, gs_place *parent);

/* Where the run's copy of a real file with several names lies, if it has made one. */
void gs_linked_copy_path(const gs_overlay *overlay, const struct stat *real, char path[PATH_MAX]);

#endif
