/* Absolute paths as text. The functions that return int return 0 or an errno value. */
#ifndef GS_RUN_PATHS_H
#define GS_RUN_PATHS_H

#include <limits.h>
#include <stdbool.h>

/* `out` may be `folder`. A `rest` that is empty gives the folder itself. */
int gs_path_join(char out[PATH_MAX], const char *folder, const char *rest);

void gs_path_copy(char out[PATH_MAX], const char *path);
void gs_path_parent(char out[PATH_MAX], const char *path);

/* What follows the folder in the path: "" if they are the same, and NULL if it lies elsewhere. */
const char *gs_path_below(const char *path, const char *folder);

/* As realpath, for a path whose end need not exist. */
int gs_path_resolve(char out[PATH_MAX], const char *path);

int gs_path_read_link(char out[PATH_MAX], const char *link);

#endif
