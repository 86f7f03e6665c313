/* Finding what looks like a secret in a text, and masking it.
 *
 * A secret is a token of a known form, a private key, the password of a URL, a long random word, or
 * the value that is given to a name such as `password` or `HF_TOKEN`. A name that models use too,
 * such as `key` or `pad_token`, counts only if its value looks random. All of this is thread-safe.
 */
#ifndef GS_BASE_SECRET_H
#define GS_BASE_SECRET_H

#include "base/text.h"

#define GS_MASK "***"

typedef enum gs_syntax {
    GS_SYNTAX_PLAIN, /* messages, command lines and settings, where a value needs no quotes */
    GS_SYNTAX_PYTHON /* source, which stays valid: only its literals and comments change */
} gs_syntax;

/* Finds the secrets of one text in turn. Start from `{.text = text, .syntax = syntax}`. */
typedef struct gs_secret_scan {
    const char *text;
    gs_syntax syntax;
    const char *start, *end; /* of the latest secret */
    char inside;             /* in Python: the quote that is open, '#' in a comment, or 0 */
    bool triple;
} gs_secret_scan;

/* False once there are no more. */
bool gs_secret_next(gs_secret_scan *scan);

/* Appends the text with GS_MASK for each secret. Masking it again changes nothing. */
void gs_add_masked(gs_text *out, const char *text, gs_syntax syntax);

/* The same as a string. Free it with gs_free. */
char *gs_masked(const char *text, gs_syntax syntax, gradsan_error *error);

/* Whether a flag, a setting or a file of this name holds a secret, whatever its value looks like.
 */
bool gs_names_secret(const char *name, size_t length);

/* Whether the text has a stretch that no person would choose as a word. */
bool gs_looks_random(const char *text, size_t length);

/* Whether binary data holds a token of a known form, or a private key. */
bool gs_holds_token(const char *bytes, size_t length);

#endif
