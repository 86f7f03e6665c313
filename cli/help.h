/* The text of --help. */
#ifndef GS_CLI_HELP_H
#define GS_CLI_HELP_H

#include "cli.h"

/* Appends the help on `command`, or on the whole program if that is NULL, in `width` columns. */
void gs_help(gs_text *out, const gs_command *command, int width);

#endif
