/* Lets the executable link until diff.c is there. */
#include "cli.h"

__attribute__((weak)) gs_json *gs_cli_diff(gs_cli *cli, gradsan_error *error) {
    (void)cli;
    gs_fail(error, GRADSAN_UNAVAILABLE, "this build has no diff");
    return NULL;
}
