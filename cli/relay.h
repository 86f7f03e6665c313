/* Running a command as a child, so that it gets the signals that it would get in our place. */
#ifndef GS_CLI_RELAY_H
#define GS_CLI_RELAY_H

#include "cli.h"

/* Returns once the command has ended, with its status, or its signal negated. It keeps the
 * process group and the terminal, and is killed if we are. We let go of stdin and, unless we need
 * it, of stdout. Signals stay blocked afterwards. */
bool gs_relay(const gs_cli *cli, const char *program, char *const *arguments, bool needs_stdout,
              int *status, gradsan_error *error);

/* Waits a moment. False if a signal asks us to end. */
bool gs_relay_pause(int milliseconds);

/* Exits with the status, or dies of the signal. */
_Noreturn void gs_relay_leave(int status);

#endif
