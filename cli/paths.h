/* Refusing bad paths before the long work starts. */
#ifndef GS_CLI_PATHS_H
#define GS_CLI_PATHS_H

#include "cli.h"

/* Whether each input can be read, and each output written without destroying an input or another
 * output. Changes nothing. */
bool gs_cli_probe_paths(const gs_cli *cli, gradsan_error *error);

/* Whether the path names what stdout is connected to. */
bool gs_is_stdout(const char *path);

#endif
