/* Writing to the standard streams, each of which may be a terminal, a file or a closed pipe. */
#ifndef GS_CLI_TERMINAL_H
#define GS_CLI_TERMINAL_H

#include "base/text.h"

/* Whether the descriptor is a terminal that can do more than print lines. */
bool gs_is_terminal(int descriptor);

bool gs_wants_colour(int descriptor);

/* $COLUMNS, else the terminal's width, else 100. */
int gs_terminal_width(int descriptor);

/* Prints "gradsan: " and the message on stderr. */
void gs_complain(const char *message);

#endif
