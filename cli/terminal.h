/* Writing to the standard streams, each of which may be a terminal, a file or a closed pipe. */
#ifndef GS_CLI_TERMINAL_H
#define GS_CLI_TERMINAL_H

#include "base/text.h"

/* Whether the descriptor is a terminal that can do more than print lines. */
bool gs_is_terminal(int descriptor);

bool gs_wants_colour(int descriptor);

/* $COLUMNS, else the terminal's width, else 100. */
int gs_terminal_width(int descriptor);

/* Writes all the bytes. False, with errno set, if it could not. */
bool gs_write_all(int descriptor, const char *bytes, size_t length);

/* Appends the text with each control character, but for newline and tab, replaced by '?'. */
void gs_add_harmless(gs_text *out, const char *text);

/* Prints "gradsan: " and the message on stderr. */
void gs_complain(const char *message);

#endif
