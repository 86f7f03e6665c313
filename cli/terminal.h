/* Writing to the standard streams, each of which may be a terminal, a file or a closed pipe. */
#ifndef GS_CLI_TERMINAL_H
#define GS_CLI_TERMINAL_H

#include "render/render.h"

/* Prints "gradsan: " and the message on stderr, with what looks like a secret masked. */
void gs_complain(const char *message);

/* A script's error may repeat a secret of these words, which end with NULL and must stay valid. */
void gs_complain_without_secrets_of(char *const *words);

#endif
