/* Keeping an earlier run's report from standing for this one, however this one ends. */
#ifndef GS_CLI_STALE_H
#define GS_CLI_STALE_H

#include "cli.h"

/* Marks the reports at the command's output paths as stale, but none that is also an input. If the
 * command line was not `understood`, any other word of it counts as an input. */
void gs_cli_mark_stale(const gs_cli *cli, bool understood);

#endif
