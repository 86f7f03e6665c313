/* Making users' text safe to show in a terminal, in HTML or XML, in a shell command and in Python.
 */
#ifndef GS_RENDER_ESCAPE_H
#define GS_RENDER_ESCAPE_H

#include "json/json.h"

/* Appends valid UTF-8 in which control characters, bidirectional and other invisible controls, and
 * stray bytes are spelled out, as \x1b or \u202e. The ASCII characters in `kept` pass as they are.
 */
void gs_add_visible(gs_text *out, const char *text, const char *kept);

/* The same, fit for the content or a quoted attribute of an HTML or XML element. */
void gs_add_markup(gs_text *out, const char *text, const char *kept);

/* Appends lines in which a CI runner finds no command. GitHub's obeys a line that starts with `::`
 * or holds `##[`, so the first character of either is spelled out. The runner may be reading even
 * where the environment does not tell of it, as outside a container. */
void gs_add_for_log(gs_text *out, const char *text);

/* Appends one argument, quoted if need be, so that a shell reads back exactly `word`. */
void gs_add_shell_word(gs_text *out, const char *word);

/* The same for each string of an array, with spaces between. */
void gs_add_shell_words(gs_text *out, const gs_json *words);

/* Appends a literal, on one line, that Python reads back as it would decode a file's name. */
void gs_add_python_string(gs_text *out, const char *text);

/* The terminal columns that the first `length` bytes of visible text take. */
size_t gs_columns(const char *text, size_t length);

#endif
