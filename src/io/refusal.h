/* Errors about a user's file. */
#ifndef GS_IO_REFUSAL_H
#define GS_IO_REFUSAL_H

#include "base/error.h"

/* The most bytes of a header, an index or a zip directory. The safetensors format sets it. */
#define GS_HEADER_LIMIT 100000000

/* Fails with GRADSAN_BAD_FORMAT. */
#define gs_refuse(error, ...) (gs_fail(error, GRADSAN_BAD_FORMAT, __VA_ARGS__), false)

/* Fails with the text for `errno`. */
bool gs_system_failure(gradsan_error *error);

/* Puts "`place`: " before the message, and replaces control characters, which a name in a file
 * could otherwise send to the terminal. Returns false. */
bool gs_blame(gradsan_error *error, const char *place);

#endif
