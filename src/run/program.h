/* Looking for a program by its name. */
#ifndef GS_RUN_PROGRAM_H
#define GS_RUN_PROGRAM_H

#include <limits.h>
#include <stdbool.h>

/* Finds a program as the shell would. Links stay, since an environment is known by its link. */
bool gs_find_program(const char *name, char path[PATH_MAX]);

#endif
