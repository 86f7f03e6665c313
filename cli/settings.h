/* The settings of a `gradsan run`, as src/job/gather.h describes them. */
#ifndef GS_CLI_SETTINGS_H
#define GS_CLI_SETTINGS_H

#include "cli.h"

/* Makes them from the options, whose paths become absolute and, under a launcher, this rank's. */
gs_json *gs_run_settings(gs_cli *cli, bool is_script, gradsan_error *error);

#endif
