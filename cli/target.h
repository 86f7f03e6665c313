/* What the first word after `gradsan run` names: a Python script, or any other command. */
#ifndef GS_CLI_TARGET_H
#define GS_CLI_TARGET_H

#include "json/json.h"

/* Sets `*start` to the words that take this one's place in a command, or to NULL for a script that
 * gradsan's own interpreter is to run. False if it is neither. */
bool gs_find_target(gs_json_doc *doc, const char *word, gs_json **start, gradsan_error *error);

#endif
