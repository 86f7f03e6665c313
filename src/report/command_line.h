/* A user's command line as it may be printed or stored. */
#ifndef GS_REPORT_COMMAND_LINE_H
#define GS_REPORT_COMMAND_LINE_H

#include "json/json.h"

#define GS_OMITTED "<omitted>"

/* What is done to command lines, and what has been taken out of them so far. */
typedef struct gs_redaction {
    gs_json_doc *doc; /* owns all results */
    /* If false, only what looks like a secret is masked. If true, all is left out but the script,
     * launchers, the names of flags, numbers, and paths that exist. */
    bool stores;
    const char *directory;      /* where relative paths start; NULL for the working directory */
    gs_json *secrets, *omitted; /* objects whose keys are the values, or NULL */
} gs_redaction;

/* A redacted copy of an array of words. They begin with a program or a script, or with the options
 * of `gradsan run` that come before it. */
gs_json *gs_redact_words(gs_redaction *redaction, const gs_json *words);

/* Appends a message with its secrets masked, and without the values that were taken out of the
 * command lines. As `--mode compiled` must not spoil gradsan's own sentences, a value that is no
 * secret is left out only from `quotation` on, which points into the message or is NULL. */
void gs_add_redacted(gs_text *out, const gs_redaction *redaction, const char *message,
                     const char *quotation);

#endif
