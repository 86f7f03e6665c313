/* Writing to the standard streams, each of which may be a terminal, a file or a closed pipe. */
#ifndef GS_CLI_TERMINAL_H
#define GS_CLI_TERMINAL_H

#include "render/render.h"

/* Prints "gradsan: " and the message on stderr. */
void gs_complain(const char *message);

#endif
