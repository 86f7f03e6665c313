/* The process that looks after the folder of a `gradsan run`.
 *
 * It is nobody's child and holds none of the job's streams, so the job cannot notice it. It keeps
 * the report's files up to date, looks out for processes that are not watched, and removes the
 * folder if the top process dies without doing so. */
#ifndef GS_CLI_MONITOR_H
#define GS_CLI_MONITOR_H

#include "base/error.h"

/* Starts one, for the job whose top process is the caller. */
bool gs_monitor_start(const char *folder, gradsan_error *error);

#endif
