/* Checking and encoding UTF-8. */
#ifndef GS_BASE_UTF8_H
#define GS_BASE_UTF8_H

#include "base/text.h"

#define GS_UTF8_REPLACEMENT 0xFFFDU

/* The number of bytes in the character that starts at `bytes`, or 0 if it is not valid. */
size_t gs_utf8_length(const char *bytes, size_t available);

/* Appends a character. NUL and surrogates, which a C string of UTF-8 cannot hold, become U+FFFD. */
void gs_utf8_append(gs_text *text, uint32_t code_point);

#endif
