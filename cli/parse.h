/* Reading the command line. */
#ifndef GS_CLI_PARSE_H
#define GS_CLI_PARSE_H

#include "cli.h"

typedef enum gs_request {
    GS_REQUEST_INVALID,
    GS_REQUEST_COMMAND,
    GS_REQUEST_HELP, /* on `cli->command`, if that is not NULL */
    GS_REQUEST_VERSION
} gs_request;

/* Fills in the command and the options from the words after the program's name, which end with
 * NULL. `cli->options` must have room for one option for each word. */
gs_request gs_cli_parse(gs_cli *cli, char **words, gradsan_error *error);

#endif
