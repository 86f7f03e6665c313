/* The commands and their parameters, as data. Parsing, help, the probing of paths and the worker's
 * options are all driven by these tables. */
#ifndef GS_CLI_COMMANDS_H
#define GS_CLI_COMMANDS_H

#include "cli.h"

typedef enum gs_value_kind {
    GS_VALUE_NONE,
    GS_VALUE_TEXT,
    GS_VALUE_WHOLE,    /* an integer from 0 */
    GS_VALUE_POSITIVE, /* an integer from 1 */
    GS_VALUE_SECONDS,
    GS_VALUE_SOURCE, /* a file that is read */
    GS_VALUE_INPUT,  /* a file or a folder that is read */
    GS_VALUE_WORD,   /* of the user's command line, which may name a file that it reads */
    GS_VALUE_OUTPUT, /* a file that is written */
    GS_VALUE_RECORD, /* a record that is written */
    GS_VALUE_FOLDER  /* a folder that is made and filled */
} gs_value_kind;

/* An operand or a flag. */
typedef struct gs_parameter {
    const char *name;
    const char *placeholder; /* stands for the value in the help */
    gs_value_kind kind;
    const char *help;   /* NULL for an operand that only follows a `last` flag */
    const char *unless; /* a flag that stands in for a required operand, or NULL */
    char letter;        /* the flag's short form, or 0 */
    bool operand, required, repeats;
    bool last; /* every word after its value belongs to the user's script */
} gs_parameter;

#define GS_MAX_PARAMETERS 20

struct gs_command {
    const char *name;
    gs_handler *handler;
    const char *usage, *summary, *description, *example;
    const gs_parameter *parameters[GS_MAX_PARAMETERS]; /* ended by NULL */
    bool accepts;                                      /* findings, by --baseline */
    bool exits_by_verdict; /* rather than by the rule of the command named in the report */
};

extern const gs_command gs_commands[]; /* ended by one with no name */

/* Both return NULL if there is none. */
const gs_command *gs_command_named(const char *name);
const gs_parameter *gs_parameter_named(const gs_command *command, const char *name);

#endif
