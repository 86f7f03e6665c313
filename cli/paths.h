/* Refusing bad paths before the long work starts. */
#ifndef GS_CLI_PATHS_H
#define GS_CLI_PATHS_H

#include "cli.h"

/* Whether each input can be read, and each output written without destroying an input, another
 * output, or a file that gradsan did not write. Changes nothing. */
bool gs_cli_probe_paths(const gs_cli *cli, gradsan_error *error);

/* Whether two paths name standard output, or one regular file, which need not exist yet. */
bool gs_same_file(const char *a, const char *b);

/* Whether the path names what stdout is connected to. */
bool gs_is_stdout(const char *path);

#endif
