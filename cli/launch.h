/* The worker's command line, in the form that src/run/worker.h describes. */
#ifndef GS_CLI_LAUNCH_H
#define GS_CLI_LAUNCH_H

#include "cli.h"

/* The words that start `command` in the worker, ended by NULL. `folder` is where a supervised
 * worker keeps its files, or NULL. One `free` releases the result. */
char **gs_worker_arguments(const gs_cli *cli, const char *command, const char *folder,
                           const gs_option *options, size_t count, gradsan_error *error);

#endif
